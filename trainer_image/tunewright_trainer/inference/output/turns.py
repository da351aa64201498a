"""A BatchInference's rows and answers in the form that metrics take."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tunewright_api.base import Json
from tunewright_trainer.data.formats import tools, turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, as_text
from tunewright_trainer.data.formats.conversation import ChatMessage
from tunewright_trainer.data.formats.json_values import parsed_list
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.providers import logs
from tunewright_trainer.data.formats.providers.images import IMAGE_COLUMNS, labelled
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.inference import cells
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.staging import StagedRows
from tunewright_trainer.metrics.built_in import Turn
from tunewright_trainer.metrics.cut_answers import CutAnswer
from tunewright_trainer.metrics.scoring import Question, Scorable

_LONGEST_PATHS = 1024


def scorable(answer: Answer) -> Scorable:
    if answer.prediction is None:
        return None
    text = answer.prediction if answer.content is None else answer.content
    if answer.finish_reason == "length":
        return cut_answer(text)
    calls = None if answer.error else [call["function"] for call in answer.tool_calls or ()]
    return Turn(_without_reasoning(text), calls)


def cut_answer(text: str) -> CutAnswer:
    """One that was cut within its reasoning has no text yet."""
    text = _without_reasoning(text)
    return CutAnswer("" if text.lstrip().startswith("<think>") else text)


def turn_of_text(text: str) -> Turn:
    return Turn(_without_reasoning(text))


def turn_of_message(message: ChatMessage) -> Turn:
    calls = [dict(call["function"]) for call in message.get("tool_calls", ())]
    return Turn(_without_reasoning(message["content"]), calls)


def plain_cells(row: dict[str, Any]) -> Json:
    """As `json.loads` would give them."""
    return dict(json.loads(cells.storable(cells.as_json(cells.finite(row)))))


def without_files(row: Json, layout: Layout, labels: Sequence[str] = ()) -> Json:
    """Without the images that it holds itself. Their paths stay, and in messages the `labels`
    take their places, since a baseline's prompt is made of those."""

    def with_labels(cell: Any) -> Any:
        left = iter(labels)
        return labelled(cell, lambda _: next(left, "[image]"))

    columns = {fold(layout.images)} if layout.images else IMAGE_COLUMNS
    large = (name for name, cell in row.items() if len(str(cell)) > _LONGEST_PATHS)
    return row | {n: None if fold(n) in columns else with_labels(row[n]) for n in large}


def questions(rows: StagedRows, layout: Layout, column: str | None) -> Iterator[Question]:
    """`column` has the references. A row whose own is unusable has an empty one."""
    is_chat = layout.format == "chat" and fold(layout.columns[0]) == fold(column or "")
    for index, row in zip(rows.indices, rows.objects(), strict=True):
        reference = Turn("")
        with suppress(UnusableRowError):
            if column and (cell := Cells(row).get(column)) is not None:
                reference = _last_turn(cell, column) if is_chat else turn_of_cell(cell, column)
        yield Question(f"row_index {index}", reference, plain_cells(row))


def _last_turn(cell: Any, column: str) -> Turn:
    last = turns.read_turns(labelled(cell, lambda _: "[image]"), column)[-1]
    return turn_of_message(last) if last["role"] == "assistant" else Turn("")


def turn_of_cell(cell: Any, column: str, *, is_strict: bool = False) -> Turn:
    """If it `is_strict`, a logged response that is unfinished or empty raises."""
    if is_strict and (logged := logs.read_response(parsed_list(cell))):
        return _last_turn(logged, column)
    with suppress(UnusableRowError):  # a completion may be a logged response, or messages
        if logged := logs.read_response(parsed_list(cell)):
            return _last_turn(logged, column)
        if isinstance(cell, list) and cell and any(last := _last_turn(cell, column)):
            return last
    text = cells.as_json(cell) if isinstance(cell, dict | list) else as_text(cell, column)
    calls = []
    with suppress(UnusableRowError):  # an object that merely has a name is no call
        calls = tools.read_calls(cell) if '"arguments"' in text else []
    return Turn(_without_reasoning(text), [dict(call["function"]) for call in calls])


def with_opened_reasoning(text: str) -> str:
    """Some chat templates write the opening tag themselves, so a server's answer lacks it."""
    before, closer, _ = text.partition("</think>")
    return f"<think>{text}" if closer and "<think>" not in before else text


def _without_reasoning(text: str) -> str:
    found = turns.INLINE_REASONING.fullmatch(text)
    return found[2] if found else text
