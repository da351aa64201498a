"""What to tell someone whose file fits no format."""

import json
from collections.abc import Collection
from difflib import get_close_matches

from tunewright_api.spec.data import Data
from tunewright_trainer.data.layout import Layout
from tunewright_trainer.data.reading.rows import Cells, fold
from tunewright_trainer.data.turns import is_conversation
from tunewright_trainer.errors import JobError

_PROMPTS = ("instruc", "question", "query", "prompt", "input", "problem", "source")
_ANSWERS = ("answer", "reply", "completion", "output", "response", "target", "solution", "label")
_EXTRAS = ("input", "context")
_MOST_LISTED = 30


def refusal(uri: str, names: Collection[str], problem: str) -> JobError:
    listed = json.dumps([name[:60] for name in list(names)[:_MOST_LISTED]], ensure_ascii=False)
    return JobError("DataInvalid", f"{uri} has the columns {listed}. {problem}")


def for_a_misspelling(missing: str, names: Collection[str]) -> str:
    folded = {fold(name): name for name in names}
    close = get_close_matches(fold(missing), folded, n=1)
    return f"did you mean {folded[close[0]]}?" if close else "name one that is there."


def for_shape(cells: Cells, layout: Layout | None, *, only_row: bool) -> str | None:
    """For JSON whose objects are not the rows."""
    if only_row and cells and all(isinstance(value, dict) for value in cells.values()):
        return "It is one object, not rows. With pandas, write it with orient='records'."
    if layout:
        return None
    if {"role", "content"} <= cells.keys() or {"from", "value"} <= cells.keys():
        return 'Its rows are single messages. Write each conversation as {"messages": [...]}.'
    lists = [name for name, value in cells.items() if is_conversation(value)]
    if only_row and lists and not _chats(cells):
        return f"If the rows are in {lists[0]}, lift them out, as `jq '.{lists[0]}'` does."
    return None


def for_columns(cells: Cells, data: Data, candidates: list[Layout]) -> str:
    if data.columns or data.prompt_template:
        return _for_a_missing_one(cells, data, candidates)
    usual = {each.format: " and ".join(each.required) for each in reversed(candidates)}
    needs = "; ".join(f"{name} needs {columns}" for name, columns in reversed(usual.items()))
    if len(cells) == 1:
        needs += ". If that is several columns, set the source's csv.delimiter"
    return f"The format {needs}. If those are cells, add a header row. {suggestion(cells, data)}"


def suggestion(cells: Cells, data: Data) -> str:
    """YAML with the columns that look most likely."""
    names = [name for name, value in cells.items() if not isinstance(value, list | dict)]
    # Without a telling name, the longest cells are likelier than an id or a date.
    longest = sorted(names, key=lambda name: -len(str(cells[name])))
    template = ""
    if chats := _chats(cells):
        columns = {"messages": chats[0]}
    elif len(names) == 1 or (names and (data.format == "text" or data.concatenate)):
        columns = {"text": longest[0]}
    elif names:
        two = [name for name in names if name in longest[:2]]
        answer = _likely(names, _ANSWERS) or two[1]
        others = [name for name in [*two, *longest] if name != answer]
        prompt = _likely(others, _PROMPTS) or others[0]
        parts = [prompt, *(name for name in names if fold(name) in _EXTRAS and name != prompt)]
        columns = {"completion": answer}
        if not data.prompt_template and len(parts) > 1:
            joined = "\n\n".join(f"{{{name}}}" for name in parts)
            template = f"\n  promptTemplate: {_quoted(joined)}"
        elif not data.prompt_template:
            columns = {"prompt": prompt, **columns}
    else:
        return "Write each prompt and answer as a string."
    fields = ", ".join(f"{key}: {_quoted(name)}" for key, name in columns.items())
    return f"Name the columns under spec.data, for example:{template}\n  columns: {{{fields}}}"


def _for_a_missing_one(cells: Cells, data: Data, candidates: list[Layout]) -> str:
    there = set(map(fold, cells))
    misses = ([name for name in each.required if fold(name) not in there] for each in candidates)
    missing = min(misses, key=len)[0]
    if data.prompt_template and f"{{{missing}}}" in data.prompt_template:
        asker = "data.promptTemplate (where a brace that is text is written twice)"
    elif data.columns and missing in data.columns.to_json().values():
        asker = "data.columns"
    else:
        return suggestion(cells, data)
    if list(cells) == ["text"]:
        hint = "if this is a table and not plain text, set the source's fileType to csv."
    else:
        hint = for_a_misspelling(missing, cells)
    return f"{asker} names {missing}; {hint}"


def _chats(cells: Cells) -> list[str]:
    return [
        name
        for name, value in cells.items()
        if is_conversation(value) and value[0].keys() & {"role", "from"}
    ]


def _likely(names: list[str], words: tuple[str, ...]) -> str | None:
    return next((name for word in words for name in names if word in fold(name)), None)


def _quoted(text: str) -> str:
    return json.dumps(text[:200], ensure_ascii=False)
