"""Turns a row of any format into a conversation that ends with an answer."""

import json
from typing import Any, Literal, TypedDict

from tunewright_api.base import Record
from tunewright_api.spec.data import Data
from tunewright_trainer.errors import JobError

Format = Literal["alpaca", "completion", "chat"]

# For each format, the sets of column names that it is known by. Two are required.
_KNOWN: dict[Format, list[tuple[str, ...]]] = {
    "chat": [("messages",)],
    "alpaca": [("instruction", answer, "input", "context") for answer in ("output", "response")],
    "completion": [("prompt", "completion")],
}


class Message(TypedDict):
    role: str
    content: str


class UnusableRowError(Exception):
    """The row is dropped, counted and listed with this reason."""


class Layout(Record):
    format: Format
    columns: tuple[str, ...]
    system_prompt: str | None = None

    @classmethod
    def detect(cls, data: Data, cells: dict[str, Any], uri: str) -> "Layout":
        candidates = _KNOWN
        if data.columns:
            candidates = {"completion": [(data.columns.prompt, data.columns.completion)]}
        elif data.format != "auto":
            candidates = {data.format: _KNOWN[data.format]}
        for name, spellings in candidates.items():
            for columns in spellings:
                if all(column in cells for column in columns[:2]):
                    return cls(format=name, columns=columns, system_prompt=data.system_prompt)
        wanted = "; or ".join(" and ".join(c[:2]) for each in candidates.values() for c in each)
        raise JobError(
            "DataInvalid",
            f"The first row of {uri} has the columns {json.dumps(list(cells))}. Expected {wanted}. "
            "Name your own with `data.columns: {prompt: ..., completion: ...}`.",
        )

    def conversation(self, cells: dict[str, Any]) -> list[Message]:
        if self.format == "chat":
            messages = _chat(cells)
        else:
            prompt, answer = (_required(cells, column) for column in self.columns[:2])
            extras = [_text(cells, column) for column in self.columns[2:]]
            messages = [
                Message(role="user", content="\n\n".join([prompt, *filter(str.strip, extras)])),
                Message(role="assistant", content=answer),
            ]
        if self.format == "alpaca" and cells.get("history"):
            raise UnusableRowError("history is not supported; write the turns as messages")
        own = "" if self.format == "completion" else _text(cells, "system")
        system = own if own.strip() else self.system_prompt
        if system and messages[0]["role"] != "system":
            messages.insert(0, Message(role="system", content=system))
        return messages


def _chat(cells: dict[str, Any]) -> list[Message]:
    turns = cells.get("messages")
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise UnusableRowError("messages is not a list of objects with role and content")
    if cells.get("tools") or any(turn.get("tool_calls") for turn in turns):
        raise UnusableRowError("tool calls are not supported")
    if any(turn.get("weight") not in (None, "1", "1.0") for turn in turns):
        raise UnusableRowError("a weight other than 1 is not supported")
    messages = []
    for turn in turns:
        if (role := turn.get("role")) not in ("system", "user", "assistant"):
            raise UnusableRowError(f"the role {json.dumps(role)} is not system, user or assistant")
        content = _text(turn, "content") if role == "system" else _required(turn, "content")
        messages.append(Message(role=role, content=content))
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()  # nothing is learnt from what follows the last answer
    if not messages:
        raise UnusableRowError("there is no assistant message")
    if messages[0]["role"] == "assistant":
        raise UnusableRowError("no message comes before the first answer")
    return messages


def _required(cells: dict[str, Any], column: str) -> str:
    if not (text := _text(cells, column)).strip():
        raise UnusableRowError(f"{column} is {'empty' if column in cells else 'missing'}")
    return text


def _text(cells: dict[str, Any], column: str) -> str:
    match cells.get(column):
        case str(text):
            try:
                text.encode()
            except UnicodeEncodeError:
                raise UnusableRowError(f"{column} holds half of a surrogate pair") from None
            return text
        case bool(flag):
            return json.dumps(flag)
        case None | float():  # the only floats are NaN and Infinity, which pandas writes for none
            return ""
    raise UnusableRowError(f"{column} is a list or an object; write it as a string")
