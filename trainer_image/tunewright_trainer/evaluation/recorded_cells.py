"""Finds the answer in a cell of `baseline.column`, however a log or an export has wrapped it.

A wrapping that was scored as the answer would be wrong in each row, and so a gain of the new model.
"""

import json
import re
from contextlib import suppress
from typing import Any

from tunewright_api.base import Json
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.json_values import is_list_of_objects, nested
from tunewright_trainer.data.formats.providers import logs
from tunewright_trainer.data.parsing.literals import whole_value
from tunewright_trainer.data.readers.rows import MAX_DEPTH
from tunewright_trainer.inference.output.turns import turn_of_cell
from tunewright_trainer.metrics.built_in import Turn

_PRINTED_OBJECT = re.compile(r"\[?[A-Z]\w+\(\w+=.*\)\]?", re.DOTALL)
_FAILURE = re.compile(
    r"""\W*(?:
      (?:http\W*)?(?:[45]\d\d\W+)?(?:
        (?-i:[\w.]*(?:Error|Exception))
        | (?:(?:the|an?|api|http|call|request|connection|network|internal|server|gateway|read)\ )*
          (?:error(?:\ code)?|exception|timeout|timed\ out|failed|overloaded)
        | too\ many\ requests | service\ unavailable | bad\ (?:gateway|request) | unauthorized
      )\ *(?:[:.!(\]>]|-\ |\d{3}\b|$)
      | an?\ (?:\w+\ )?error\ (?:has\ )?occurred | traceback\ \(most\ recent
      | rate.?limit.(?:exceeded|reached) | you\ exceeded\ your | this\ model's\ maximum\ context
    )""",
    re.IGNORECASE | re.VERBOSE,
)
"""How clients and providers word one. Only at a cell's start, since an answer may speak of one."""


def recorded_turn(cell: Any, reference: Turn, column: str, *, may_be_json: bool) -> Turn:
    """Raises if there is none. An answer `may_be_json` although its reference is not."""
    found, wanted = structure(cell), structure(reference.text)
    if not _logged(wanted) and (logged := _logged(found)):
        if '"type": "refusal"' in json.dumps(logged, default=str):
            raise UnusableRowError("the logged response is a refusal")
        return turn_of_cell(logged, column, is_strict=True)
    is_structure = isinstance(found, dict | list)
    if is_structure and (calling := turn_of_cell(found, column)).calls:
        return calling
    if type(cell) is float and _is_written_as(cell, reference.text):
        return reference  # the cell has lost its spelling, such as 1.50
    turn = turn_of_cell(cell, column)
    if turn.text == reference.text:
        return turn
    if isinstance(found, dict) and found.keys() == {"error"}:
        raise UnusableRowError("the logged response is an error")
    if _is_printed(turn.text) and not _is_printed(reference.text):
        raise UnusableRowError(f"{column} is a printed Python value; save it as text or as JSON")
    if is_structure and not (may_be_json or isinstance(wanted, dict | list)):
        raise UnusableRowError(f"{column} is JSON with no message in it; save the answer's text")
    return turn


def reports_a_failure(turn: Turn, reference: Turn) -> bool:
    """In prose, which a script has stored in place of the answer."""
    return bool(not turn.calls and _FAILURE.match(turn.text) and not _FAILURE.match(reference.text))


def structure(cell: Any) -> Any:
    """What its text spells in JSON, or in Python, as pandas writes a nested cell."""
    if isinstance(found := nested(cell), str) and found.startswith(("[", "{")):
        with suppress(ValueError):
            return whole_value(found)
    return found


def _logged(value: Any, depth: int = MAX_DEPTH) -> list[Json] | None:
    """The model's messages, from any depth. Raises for a response that failed or is unfinished."""
    match value:
        case {"tool_calls": _} if "role" not in value:
            value = {"role": "assistant", **value}
        case [{"type": "text" | "output_text", "text": _}, *_]:
            value = {"role": "assistant", "content": value}
    with suppress(RecursionError):
        logs.ensure_answered(value)
        if found := logs.read_response(value):
            return found
    if isinstance(value, dict):
        inner = [*reversed(value.values())]  # a response follows its request
    else:
        inner = value[-1:] if is_list_of_objects(value) else []
    return next(filter(None, (_logged(each, depth - 1) for each in inner if depth)), None)


def _is_printed(text: str) -> bool:
    return bool(_PRINTED_OBJECT.fullmatch(text.strip())) or structure(text) != nested(text)


def _is_written_as(number: float, text: str) -> bool:
    try:
        return float(text) == number
    except ValueError:
        return False
