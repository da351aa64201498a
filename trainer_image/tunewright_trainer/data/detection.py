"""Finds a file's layout from its columns, or says what to add to the manifest."""

import json
from collections.abc import Collection
from difflib import get_close_matches

from tunewright_api.spec.data import Columns, Data
from tunewright_trainer.data.layout import Format, Layout
from tunewright_trainer.data.reading.rows import Cells, fold
from tunewright_trainer.data.turns import is_conversation
from tunewright_trainer.errors import JobError

_ANSWERS = ("completion", "output", "response")
# In order of preference: Alpaca's own data set has a text column too.
_KNOWN: dict[Format, list[tuple[str, ...]]] = {
    "chat": [("messages",), ("conversations",), ("conversation",)],
    "alpaca": [("instruction", answer, "input", "context") for answer in ("output", "response")],
    "completion": [("prompt", "completion"), ("prompt", "response"), ("input", "output")],
    "text": [("text",)],
}
_LIKELY_PROMPTS = ("question", "query", "prompt", "instruction", "input", "problem", "source")
_LIKELY_ANSWERS = ("answer", "reply", *_ANSWERS, "target", "solution", "summary", "label")
_MOST_LISTED = 30


class Detector:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._candidates = [
            Layout(
                format=name,
                columns=columns,
                system_prompt=data.system_prompt,
                prompt_template=data.prompt_template,
            )
            for name, spellings in _spellings(data).items()
            for columns in spellings
        ]

    def wanted(self, names: Collection[str]) -> int:
        return len(layout.required) if (layout := self._fitting(names)) else 0

    def detect(self, top: list[Cells], uri: str) -> Layout:
        """By several rows: in JSON, one may leave out what it has no value for."""
        cells: Cells = {}
        for name, value in (cell for row in top for cell in row.items()):
            cells.setdefault(name, value)
        self._refuse_preferences(cells, uri)
        layout = self._fitting(cells)
        if layout is None or self._would_lose_instructions(layout, cells):
            names = [name[:60] for name in list(cells)[:_MOST_LISTED]]
            listed = json.dumps(names, ensure_ascii=False)
            raise JobError("DataInvalid", f"{uri} has the columns {listed}. {self._advice(cells)}")
        if layout.format == "text" and self._data.system_prompt:
            message = f"{uri} is plain text, which has no prompt. Remove data.systemPrompt."
            raise JobError("DataInvalid", message)
        return layout

    def _fitting(self, names: Collection[str]) -> Layout | None:
        there = set(map(fold, names))
        return next((c for c in self._candidates if there.issuperset(map(fold, c.required))), None)

    def _would_lose_instructions(self, layout: Layout, cells: Cells) -> bool:
        """Alpaca's columns with the first misspelt would pass for input and output."""
        guessed = self._data.named_format == "auto" and layout.columns == ("input", "output")
        return guessed and bool(get_close_matches("instruction", list(map(fold, cells))))

    def _refuse_preferences(self, cells: Cells, uri: str) -> None:
        named = {fold(name): value for name, value in cells.items()}
        rated = "completion" in named and str(named.get("label")).lower() in ("true", "false")
        if self._data.named_format == "auto" and (rated or {"chosen", "rejected"} <= named.keys()):
            raise JobError(
                "DataInvalid",
                f"{uri} holds preference data (chosen and rejected, or labelled completions), "
                "which is not supported. To train on good answers alone, keep only those and name "
                "them with data.columns.",
            )

    def _advice(self, cells: Cells) -> str:
        data, names = self._data, list(cells)
        if data.columns or data.prompt_template:
            folded = {fold(name): name for name in names}
            misses = (
                [c for c in each.required if fold(c) not in folded] for each in self._candidates
            )
            missing = min(misses, key=len)[0]
            if data.prompt_template and f"{{{missing}}}" in data.prompt_template:
                asker = "data.promptTemplate (where a brace that is text is written twice)"
            elif data.columns and missing in data.columns.to_json().values():
                asker = "data.columns"
            else:
                return _suggestion(cells, data)
            close = [folded[name] for name in get_close_matches(fold(missing), folded, n=1)]
            hint = f"did you mean {close[0]}?" if close else "name one that is there."
            if names == ["text"]:
                hint = "if this is a table and not plain text, set the source's fileType to csv."
            return f"{asker} names {missing}; {hint}"
        usual = {each.format: " and ".join(each.required) for each in reversed(self._candidates)}
        needs = "; ".join(f"{name} needs {columns}" for name, columns in reversed(usual.items()))
        apart = " If that is several columns, set the source's csv.delimiter." * (len(names) == 1)
        return f"The format {needs}.{apart} {_suggestion(cells, data)}"


def _spellings(data: Data) -> dict[Format, list[tuple[str, ...]]]:
    named = data.columns or Columns.model_construct()
    if column := named.messages or named.text:
        return {named.format: [(column,)]}
    answers = [named.completion] if named.completion else _ANSWERS
    if data.prompt_template:
        return {"completion": [(answer,) for answer in answers]}
    if data.columns:
        return {"completion": [(named.prompt or "prompt", answer) for answer in answers]}
    only = "text" if data.concatenate else data.format
    return _KNOWN if only == "auto" else {only: _KNOWN[only]}


def _suggestion(cells: Cells, data: Data) -> str:
    """YAML with the columns that look most likely."""
    lists = [name for name, value in cells.items() if is_conversation(value)]
    chats = [name for name in lists if cells[name][0].keys() & {"role", "from"}]
    names = [name for name, value in cells.items() if not isinstance(value, list | dict)]
    if lists and not chats and len(names) < 2:
        return f"If the rows are in {lists[0]}, lift them out, as `jq '.{lists[0]}'` does."
    # Without a telling name, the longest cells are likelier than an id or a date.
    longest = sorted(names, key=lambda name: -len(str(cells[name])))
    if chats:
        columns = {"messages": chats[0]}
    elif len(names) == 1 or (names and (data.format == "text" or data.concatenate)):
        columns = {"text": longest[0]}
    elif names:
        rest = [name for name in names if name in longest[:2]]
        answer = _likely(names, _LIKELY_ANSWERS) or rest[1]
        others = [name for name in [*rest, *longest] if name != answer]
        prompt = _likely(others, _LIKELY_PROMPTS) or others[0]
        columns = {} if data.prompt_template else {"prompt": prompt}
        columns["completion"] = answer
    else:
        return "Write each prompt and answer as a string."
    fields = ", ".join(
        f"{key}: {json.dumps(n[:60], ensure_ascii=False)}" for key, n in columns.items()
    )
    return (
        "If those are cells, add a header row. Otherwise name the columns under spec.data, "
        f"for example:\n  columns: {{{fields}}}"
    )


def _likely(names: list[str], words: tuple[str, ...]) -> str | None:
    return next((name for word in words for name in names if word in fold(name)), None)
