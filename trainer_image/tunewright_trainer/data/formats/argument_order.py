"""Puts the arguments of tool calls in the one order that llama-server's grammar lets a model write:
at each level the required ones first, and otherwise as the schema lists them."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any, TypeVar

from tunewright_api.base import Json
from tunewright_trainer.data.formats.conversation import Conversation, RatedConversation
from tunewright_trainer.data.readers.null_arguments import schemas_of

C = TypeVar("C", bound=Conversation)


def in_schema_order(chat: C) -> C:
    if not chat.tools:
        return chat
    chat, schemas = replace(chat, messages=deepcopy(chat.messages)), schemas_of(chat.tools)
    for call in (each for message in chat.messages for each in message.get("tool_calls", ())):
        function = call["function"]
        with suppress(AttributeError, LookupError, TypeError, RecursionError):  # no proper schema
            schema = schemas[function["name"]]
            function["arguments"] = _ordered(function["arguments"], schema, schema)
    if isinstance(chat, RatedConversation) and chat.rejected:
        return replace(chat, rejected=in_schema_order(chat.rejected))
    return chat


def _ordered(value: Any, schema: Any, root: Json) -> Any:
    options = _options(schema, root) if isinstance(value, dict | list) else []
    if isinstance(value, list):
        items = next((each["items"] for each in options if "items" in each), None)
        return [_ordered(each, items, root) for each in value]
    if not (objects := [each for each in options if "properties" in each]):
        return value
    best = max(objects, key=lambda each: len(value.keys() & each["properties"]))
    properties, required = best["properties"], best.get("required") or ()
    names = sorted((name for name in properties if name in value), key=lambda n: n not in required)
    return {n: _ordered(value[n], properties.get(n), root) for n in dict.fromkeys([*names, *value])}


def _options(schema: Any, root: Json) -> list[Json]:
    """The schemas that it stands for, as Pydantic writes those of nested and optional models."""
    if not isinstance(schema, dict):
        return []
    if path := schema.get("$ref"):
        return _options(reduce(getitem, path.split("/")[1:], root), root)
    others = (each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ()))
    return [schema, *(found for each in others for found in _options(each, root))]
