"""Finds which columns make a row's prompt, and makes of them the sample that training would.

A layout here has a stand-in for its answer's column. So the very code of training builds the
conversation, whether the input has answers or not, and no real answer gets near it.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tunewright_api.spec.questions import Questions
from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats import advice, turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, missing
from tunewright_trainer.data.formats.conversation import Conversation, Sample
from tunewright_trainer.data.formats.detection import holds_messages, left_out
from tunewright_trainer.data.formats.inspection.unused_columns import unused_columns
from tunewright_trainer.data.formats.json_values import parsed_list
from tunewright_trainer.data.formats.layout import CHATS, Layout
from tunewright_trainer.data.formats.providers import logs
from tunewright_trainer.data.formats.row_images import RowImages
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.inference import batch_requests

_NO_ANSWER = "\0"
_PLACEHOLDER = {"role": "assistant", "content": "."}
_USUAL = (
    *(Layout(format="chat", columns=(n,)) for n in CHATS),
    Layout(format="alpaca", columns=("instruction", _NO_ANSWER, "input", "context")),
    *(Layout(format="completion", columns=(name, _NO_ANSWER)) for name in ("prompt", "input")),
    Layout(format="text", columns=("text",)),
    Layout(format="completion", columns=("query", _NO_ANSWER)),
    Layout(format="chat", columns=("contents",)),
)
_FIX = "Name the prompt's column as data.columns.prompt, or set data.promptTemplate."


class InputRow(NamedTuple):
    """A row to predict: its sample or its error, and its reference."""

    sample: Sample | None
    error: str | None
    reference: str | None

    def dumps(self) -> str:
        if not isinstance(chat := self.sample, Conversation):
            return json.dumps(self)
        more = [chat.tools, chat.template_args] if chat.tools or chat.template_args else []
        return json.dumps([chat.messages, self.error, self.reference, *more])

    @classmethod
    def loads(cls, text: str) -> "InputRow":
        sample, error, reference, *more = json.loads(text)
        return cls(
            Conversation(sample, *more) if type(sample) is list else sample, error, reference
        )


class PromptBuilder:
    """Builds each row's prompt from its columns."""

    image_column: str | None = None
    """The one that the model was trained on."""

    def __init__(self, data: Questions, trained: Layout | None, *, encoder_decoder: bool) -> None:
        self._reference = data.columns.reference
        self._hidden = fold(self._reference or _NO_ANSWER)
        self.image_column = trained.images if trained else None
        self._ignored = set(map(fold, data.ignore_columns))
        self._own = bool(data.prompt_template or data.prompt_column)
        self._trained = None if self._own or trained is None else _unanswered(trained)
        inherited = trained.system_prompt if trained else None
        system = inherited if data.system_prompt is None else data.system_prompt or None
        layouts = [_named(data)] if self._own else _like(self._trained)
        # An encoder continues no text, and plain text has no place for a system message.
        as_prompt = encoder_decoder or data.system_prompt
        self._system = system
        self._candidates = [
            (_prompt_in(each.columns[0]) if each.format == "text" and as_prompt else each).replace(
                system_prompt=system,
                system_and_history=not trained or trained.system_and_history,
                messages_in_text=bool(trained and trained.messages_in_text),
                function_and_instructions=not trained or trained.function_and_instructions,
            )
            for each in layouts
        ]

    @property
    def preferred(self) -> Layout:
        """That of the job, or else of training."""
        return self._candidates[0]

    def wanted(self, names: Collection[str]) -> int:
        layout = self._fitting(names)
        return len(prompt_columns(layout)) + self._has_reference(names) if layout else 0

    def layout_of(self, names: Collection[str], uri: str) -> Layout:
        """If `names` is a row, its cells settle what the names leave open."""
        layout, reference = self._fitting(names), self._reference
        cells = names if isinstance(names, dict) else dict.fromkeys(names)
        if layout and not (self._own or layout == self.preferred):
            layout = _by_values(layout, cells)
        if layout is None:
            problem = self._advice(names)
        elif reference and not self._has_reference(names):
            hint = advice.for_a_misspelling(reference, names)
            problem = f"data.columns.reference names {reference}; {hint}"
        elif (
            reference
            and layout.format != "chat"
            and fold(reference) in map(fold, prompt_columns(layout))
        ):
            problem = (
                f"{reference} is both the reference and in the prompt, which would show the model "
                "the answer. Change data.columns or data.promptTemplate."
            )
        elif other := self._overlooked(layout, cells):
            problem = f"Reading input alone would leave out {other}. {_FIX}"
        else:
            return layout
        raise advice.refusal(uri, names, problem)

    def ensure_paths(self, layout: Layout, top: list[dict[str, Any]], uri: str) -> None:
        advice.ensure_paths(uri, top, [*prompt_columns(layout), *filter(None, [self._reference])])

    def build(
        self, layout: Layout, values: dict[str, Any], images: RowImages | None = None
    ) -> InputRow:
        reference = self._reference_in(values)

        def make(values: dict[str, Any]) -> Sample:
            nonlocal reference
            shown = self._shown(values)
            if layout.format == "chat":
                [column] = layout.columns
                if batch_requests.is_request(layout, values):
                    values = shown = batch_requests.unwrapped(layout, values)
                shown = layout.prepared(shown | {column: Cells(values).get(column)})
                reference = None if (is_scored := fold(column) == self._hidden) else reference
                messages = turns.read_turns(shown[column], column)
                last = messages.pop()["content"] if messages[-1]["role"] == "assistant" else None
                reference = last if is_scored else reference
                shown[column] = [*messages, _PLACEHOLDER]
            return layout.sample(shown | {_NO_ANSWER: "."})

        try:
            sample = images.sample(values, make)[0] if images else make(values)
            return InputRow(sample, None, reference)
        except UnusableRowError as error:
            return InputRow(None, str(error), reference)

    def unused(
        self, layout: Layout, values: dict[str, Any], sample: Sample
    ) -> Iterator[JobWarning]:
        """Warns of columns that look like part of the prompt, and are not."""
        if batch_requests.is_request(layout, values):
            return batch_requests.ignored_settings(layout, values)
        shown, is_chosen = self._shown(values), self._own or self._trained is not None
        return unused_columns(layout, shown, sample, answers_too=False, is_chosen=is_chosen)

    def _overlooked(self, layout: Layout, cells: dict[str, Any]) -> str | None:
        """A column named input is often but a part of the prompt."""
        is_chosen = self._own or (self._trained and prompt_columns(self._trained) == ["input"])
        if is_chosen or prompt_columns(layout) != ["input"]:
            return None
        return left_out(layout, self._shown(cells))

    def _shown(self, cells: dict[str, Any]) -> dict[str, Any]:
        hidden = {self._hidden, *self._ignored}
        return {name: cell for name, cell in cells.items() if fold(name) not in hidden}

    def _reference_in(self, values: dict[str, Any]) -> str | None:
        """One that is not text leaves its row unscored, and not unanswered."""
        with suppress(UnusableRowError):
            row, column = Cells(values), self._reference or _NO_ANSWER
            if logged := logs.read_response(parsed_list(row.get(column))):
                return turns.read_turns(logged, column)[-1]["content"] or None
            return row.required(column)
        return None

    def _has_reference(self, names: Collection[str]) -> bool:
        return self._reference is not None and not missing([self._reference], names)

    def _fitting(self, names: Collection[str]) -> Layout | None:
        names = [name for name in names if fold(name) not in self._ignored]
        batch = None if self._own else batch_requests.layout_for(names)
        return next(
            (c for c in self._candidates if not missing(prompt_columns(c), names)),
            batch and batch.replace(system_prompt=self._system),
        )

    def _advice(self, names: Collection[str]) -> str:
        if not (self._own or self._trained):
            return f"None of {', '.join(each.columns[0] for each in _USUAL)} is among them. {_FIX}"
        absent, *_ = missing(prompt_columns(self._candidates[0]), names)
        if self._own:
            return f"The prompt needs {absent}; {advice.for_a_misspelling(absent, names)}"
        template = self._candidates[0].prompt_template
        how = f" in the template {json.dumps(template[:200])}" if template else ""
        return f"The model was trained on {absent}{how}, which is not among them. {_FIX}"


def prompt_columns(layout: Layout) -> list[str]:
    return [name for name in layout.required if name != _NO_ANSWER]


def _by_values(layout: Layout, cells: dict[str, Any]) -> Layout | None:
    """Columns of these names are as often plain text."""
    if (column := layout.columns[0]) not in ("contents", "request"):
        return layout
    own = [cell for name, cell in cells.items() if fold(name) == column and cell is not None]
    return layout if all(map(holds_messages, own)) else None


def _named(data: Questions) -> Layout:
    named = data.columns
    if named.messages:
        return Layout(format="chat", columns=(named.messages,))
    if named.text:
        return Layout(format="text", columns=(named.text,))
    if named.prompt:
        return _prompt_in(named.prompt)
    return Layout(format="completion", columns=(_NO_ANSWER,), prompt_template=data.prompt_template)


def _like(trained: Layout | None) -> list[Layout]:
    """As in training, conversations may be spelt in any way, but are not mixed with plain text."""
    if trained is None:
        return list(_USUAL)
    if trained.prompt_template:
        return [trained]
    return [trained, *(u for u in _USUAL if (u.format == "text") == (trained.format == "text"))]


def _prompt_in(column: str) -> Layout:
    return Layout(format="completion", columns=(column, _NO_ANSWER))


def _unanswered(layout: Layout) -> Layout:
    layout = layout.replace(images=None)
    if layout.format in ("chat", "text"):
        return layout
    prompt = () if layout.prompt_template else layout.columns[:1]
    return layout.replace(
        columns=(*prompt, _NO_ANSWER, *layout.columns[2:]), completion_template=None
    )
