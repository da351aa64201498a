"""Reads a conversation, in the spelling of `messages` or of ShareGPT.

What cannot be rendered rightly is refused by name, never flattened into a plain row.
"""

import json
from typing import Any, NotRequired, TypedDict

from tunewright_trainer.data.cells import Cells, UnusableRowError, as_text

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


class Message(TypedDict):
    role: str
    content: str
    learn: NotRequired[bool]
    """False for an answer that is only context."""


def is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(turn) is dict for turn in value)


def read_turns(value: Any, column: str) -> list[Message]:
    value = _parsed(value)
    if isinstance(value, str) and value.startswith("["):
        raise UnusableRowError(f"{column} is not valid JSON; write the cell with json.dumps")
    if not is_conversation(value):
        raise UnusableRowError(f"{column} is not a list of objects with role and content")
    return [_message(turn) for turn in value]


def read_history(value: Any) -> list[Message]:
    """Alpaca's earlier turns, as pairs of question and answer."""
    pairs = _parsed(value) or []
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


def up_to_last_answer(messages: list[Message]) -> list[Message]:
    """Nothing is learnt from what follows it."""
    while messages and not (
        messages[-1]["role"] == "assistant" and messages[-1].get("learn", True)
    ):
        messages.pop()
    if not messages:
        raise UnusableRowError("there is no assistant message to learn")
    if messages[0]["role"] == "assistant":
        raise UnusableRowError("no message comes before the first answer")
    return messages


def _parsed(value: Any) -> Any:
    """A table can hold a list only as JSON text."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return value.strip()


def _message(turn: dict[str, Any]) -> Message:
    cells = Cells(turn)
    written = cells.text("role") or cells.text("from")
    name = written.strip().lower()
    if name in _TOOL_ROLES or turn.get("tool_calls") or turn.get("function_call"):
        raise UnusableRowError("tool calls are not supported")
    if (role := _ROLES.get(name)) is None:
        raise UnusableRowError(f"the role {json.dumps(written)} is not system, user or assistant")
    if field := next(filter(turn.get, _REASONING), None):
        raise UnusableRowError(f"{field} is not supported; write it into the content")
    content = cells.get("content")
    text = _joined(cells.get("value") if content is None else content)
    if role != "system" and not text.strip():
        raise UnusableRowError(f"a message of the {role} is empty")
    match as_text(turn.get("weight"), "weight"):
        case "" | "1" | "1.0":
            return Message(role=role, content=text)
        case "0" | "0.0":
            return Message(role=role, content=text, learn=False)
    raise UnusableRowError("a weight other than 0 or 1 is not supported")


def _joined(content: Any) -> str:
    if not isinstance(content, list):
        return as_text(content, "content")
    if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        raise UnusableRowError("content other than text, such as an image, is not supported")
    return "".join(as_text(part.get("text"), "content") for part in content)
