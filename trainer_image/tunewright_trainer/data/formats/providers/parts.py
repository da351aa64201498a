"""What the parts of a message come to, whichever provider wrote them."""

import json
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from tunewright_api.base import Json
from tunewright_trainer.data.formats.cells import UnusableRowError, as_text
from tunewright_trainer.data.formats.json_values import for_template

_MEDIA = ("image", "audio", "video", "document", "file", "inlinedata", "inline_data")


class NotTextError(UnusableRowError):
    """The row has a part that may be an image."""


class Part(NamedTuple):
    """A call and a result are as in chat completions. Of an `ignored` part, there is its name."""

    kind: Literal["text", "reasoning", "call", "result", "ignored"]
    value: Any


def text(value: object) -> Part:
    return Part("text", as_text(value, "content"))


def reasoning(value: object) -> Part:
    return Part("reasoning", as_text(value, "content"))


def call(own_id: object, name: object, arguments: object) -> Part:
    return Part("call", {"id": own_id, "name": name, "arguments": arguments})


def result(call_id: object, content: str, **keys: object) -> Part:
    return Part("result", {"role": "tool", "tool_call_id": call_id, "content": content, **keys})


def result_text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(for_template(value, "a tool's result"), ensure_ascii=False)
    return as_text(value, "a tool's result")


def joined_text(blocks: object, *types: str) -> str:
    """A result that is text, or a list of text blocks."""
    if not isinstance(blocks, list):
        return result_text(blocks)
    for block in blocks:
        if not isinstance(block, dict) or block.get("type") not in types:
            raise unsupported(block)
    return "".join(as_text(block.get("text"), "content") for block in blocks)


def function(written: Json, schema: object) -> Json:
    """A tool's definition, with its keys in the order of OpenAI's documentation."""
    found = {key: written.get(key) for key in ("name", "description")}
    return without_nulls(found | {"parameters": schema, "strict": written.get("strict")})


def without_nulls(value: Json) -> Json:
    """An SDK's dump, or a table, has the keys of every other kind of object too."""
    return {key: each for key, each in value.items() if each is not None}


def objects(value: object) -> Iterable[Json]:
    if not isinstance(value, list | None) or not all(type(each) is dict for each in value or ()):
        raise UnusableRowError("a list of content parts holds something other than objects")
    return map(without_nulls, value or ())


def unsupported(part: object) -> UnusableRowError:
    own = without_nulls(part) if isinstance(part, dict) else {}
    if not (kind := str(own.get("type") or next(iter(own), ""))):
        return UnusableRowError("a content part is empty, or is not an object")
    if any(word in kind.lower() for word in _MEDIA):
        return NotTextError("content other than text, such as an image, is not supported")
    return UnusableRowError(f"content of the type {json.dumps(kind[:40])} is not supported")
