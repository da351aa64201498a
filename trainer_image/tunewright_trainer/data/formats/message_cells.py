"""Finds the messages in a cell of preference data, which may also be just text."""

import re
from typing import Any

from tunewright_trainer.data.formats import turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.json_values import is_list_of_objects, parsed, parsed_list
from tunewright_trainer.data.readers.rows import RowValues, fold

_SPEAKER = re.compile(r"(?:^\s*|\n\n)(Human|Assistant):(?: |$)")
_ROLE = f"""["'](role|from)["']: ?["']({"|".join(turns.ROLES)})["']"""
_LOOKS_LIKE_MESSAGES = re.compile(
    r"""\s*(\[\s*\{["']content["']:|(\[\s*)?\{.*""" + _ROLE + ")",
    re.DOTALL,
)


def messages_in(row: Cells, column: str) -> list[RowValues] | None:
    """As objects, as JSON, or as a transcript in the style of HH-RLHF. None for other text."""
    cell = row.get(column)
    found: Any = parsed_list(cell)
    found = [found] if isinstance(found, dict) else found
    if not isinstance(cell, str):
        return found if is_list_of_objects(found) else None
    if is_list_of_objects(found):
        return found if any(map(_is_message, found)) else None
    if _LOOKS_LIKE_MESSAGES.match(cell):
        raise UnusableRowError(f"{column} is not valid JSON; write the whole cell with json.dumps")
    if not (cell.lstrip().startswith("Human: ") and "\n\nAssistant:" in cell):
        return None
    _, *parts = _SPEAKER.split(cell)
    said = [
        {"role": who, "content": t.strip()} for who, t in zip(parts[::2], parts[1::2], strict=True)
    ]
    return said if said[-1]["content"] else said[:-1]  # a prompt ends with the next speaker


def with_messages(values: RowValues, column: str) -> RowValues:
    """That cell as a list, if it holds messages. OpenAI's `input` holds the tools too."""
    request = parsed(Cells(values).get(column))
    if isinstance(request, dict) and isinstance(request.get("messages"), list):
        return replaced(values | request, column, request["messages"])
    found = messages_in(Cells(values), column)
    return replaced(values, column, found) if found else values


def replaced(values: RowValues, column: str, cell: object) -> RowValues:
    others = {name: each for name, each in values.items() if fold(name) != fold(column)}
    return others | {column: cell}


def _is_message(found: RowValues) -> bool:
    """As opposed to an answer that is itself JSON."""
    speaker = str(found.get("role") or found.get("from")).strip().lower()
    return speaker in turns.ROLES and bool(found.keys() & {"content", "value", "tool_calls"})
