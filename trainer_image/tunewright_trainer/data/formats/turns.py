"""Reads a conversation, in the spelling of `messages` or of ShareGPT.

What cannot be rendered rightly is refused by name, never flattened into a plain row.
"""

import json
import math
from contextlib import suppress
from itertools import takewhile
from typing import Any, NotRequired, TypedDict

from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, as_text
from tunewright_trainer.data.readers.rows import fold

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
}
_TOOL_ROLES = ("tool", "function", "function_call", "observation", "ipython")
_REASONING = ("reasoning_content", "reasoning", "thinking")
_FLAGS = ("weight", "loss", "loss_weight")
_FLAG_VALUES = {"true": True, "false": False}
_EMPTY: tuple[object, ...] = (None, "", [], {})
_PART_KEYS = ("type", "text", "value")
_TEXT_KEYS = frozenset({"role", "from", "content", "value"})


class ChatMessage(TypedDict):
    """One turn of a conversation."""

    role: str
    content: str
    learn: NotRequired[bool]
    """False for an answer that is only context."""
    flagged: NotRequired[bool]
    """For an answer that is only context because a key of its turn says so."""
    optional: NotRequired[bool]
    """For a greeting or a system column. It is left out, and counted, if the template refuses."""
    ignored: NotRequired[list[str]]
    """The turn's keys that have a value and no effect."""


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(turn) is dict for turn in value)


def read_turns(value: Any, column: str) -> list[ChatMessage]:
    value = _parsed(value)
    if isinstance(value, str) and value.startswith("["):
        raise UnusableRowError(f"{column} is not valid JSON; write the cell with json.dumps")
    if not is_conversation(value):
        raise UnusableRowError(f"{column} is not a list of objects with role and content")
    return [_message(turn) for turn in value]


def read_history(value: Any) -> list[ChatMessage]:
    """Earlier turns, as Alpaca's pairs of question and answer, or as messages."""
    if is_conversation(pairs := _parsed(value) or []):
        return read_turns(pairs, "history")
    if not isinstance(pairs, list) or not all(type(p) is list and len(p) == 2 for p in pairs):
        raise UnusableRowError("history is not a list of [question, answer] pairs; rename it")
    return [
        _message({"role": role, "content": text})
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def refuse_tools(row: Cells) -> None:
    """Only a list of objects defines tools. Any other column of that name is the user's own."""
    if any(is_conversation(_parsed(row.get(column))) for column in ("tools", "functions")):
        raise UnusableRowError("tool calls are not supported")


def up_to_last_answer(messages: list[ChatMessage]) -> list[ChatMessage]:
    """Nothing is learnt from what follows it."""
    while messages and not (
        messages[-1]["role"] == "assistant" and messages[-1].get("learn", True)
    ):
        messages.pop()
    if not messages:
        raise UnusableRowError("there is no assistant message to train on")
    if all(message["role"] == "assistant" for message in messages):
        raise UnusableRowError("no message comes before the first answer")
    for greeting in takewhile(lambda message: message["role"] != "user", messages[:-1]):
        if greeting["role"] == "assistant":
            greeting["optional"] = True
            if messages[0]["role"] == "assistant":  # there is no prompt to learn it from
                greeting["learn"] = False
    return messages


def _parsed(value: Any) -> Any:
    """A table can hold a list only as JSON text."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return value.strip()


def _message(turn: dict[str, Any]) -> ChatMessage:
    cells = Cells(turn)
    written = cells.text("role") or cells.text("from")
    name = written.strip().lower()
    if name in _TOOL_ROLES or turn.get("tool_calls") or turn.get("function_call"):
        raise UnusableRowError("tool calls are not supported")
    if (role := _ROLES.get(name)) is None:
        raise UnusableRowError(f"the role {json.dumps(written)} is not system, user or assistant")
    if field := next(filter(turn.get, _REASONING), None):
        raise UnusableRowError(f"{field} is not supported; remove it to learn the answer alone")
    content = cells.get("content")
    text = _joined(content := cells.get("value") if content is None else content)
    if role != "system" and not text.strip():
        raise UnusableRowError(f"a message of the {role} is empty")
    message = ChatMessage(role=role, content=text)
    for part in content if isinstance(content, list) else ():
        for key in (key for key in part if key not in _PART_KEYS and part[key] not in _EMPTY):
            message.setdefault("ignored", []).append(key)
    return message if turn.keys() <= _TEXT_KEYS else _with_flags(message, turn)


def _with_flags(message: ChatMessage, turn: dict[str, Any]) -> ChatMessage:
    for key, value in turn.items():
        if (name := fold(key)) in _TEXT_KEYS or value in _EMPTY:
            continue
        flag = _flag(value) if name in _FLAGS else None
        if name == "weight" and flag is None:
            raise UnusableRowError("a weight other than 0 or 1 is not supported")
        if flag is False:
            message["learn"] = False
            if message["role"] == "assistant":
                message["flagged"] = True
        elif flag is None or (name != "weight" and message["role"] != "assistant"):
            message.setdefault("ignored", []).append(key)
    return message


def _flag(value: object) -> bool | None:
    """None for anything but true, false, 0 and 1, however a file spells them."""
    if isinstance(value, float) and math.isnan(value):  # what pandas writes for none
        return True
    text = str(value).strip().lower()
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(text))
    return _FLAG_VALUES.get(text)


def _joined(content: Any) -> str:
    if not isinstance(content, list):
        return as_text(content, "content")
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        raise UnusableRowError("content other than text, such as an image, is not supported")
    texts = (part.get("value") if part.get("text") is None else part["text"] for part in content)
    return "".join(as_text(text, "content") for text in texts)
