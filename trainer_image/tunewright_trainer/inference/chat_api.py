"""From a conversation to a request of OpenAI's chat API, and from its reply to an answer."""

import json
import re
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from tunewright_api.base import Json
from tunewright_api.spec.generation import DecodingSettings
from tunewright_api.status import shorten
from tunewright_trainer.data.formats import tools
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation
from tunewright_trainer.data.formats.providers.images import PASSED_ON, content_parts
from tunewright_trainer.data.formats.turns import INLINE_REASONING
from tunewright_trainer.endpoints.replies import ChatReply
from tunewright_trainer.errors import JobError
from tunewright_trainer.generation.grammar import ordered
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.image_parts import image_parts
from tunewright_trainer.inference.output.turns import with_opened_reasoning

_MOST_STOPS = 4
"""OpenAI takes no more. The answer is cut here in any case."""
_TOKENS_AROUND_A_CHOICE = 16


class ChatApi:
    """A server may ignore `response_format` and `stop`, so each reply is held to them."""

    def __init__(
        self,
        settings: DecodingSettings,
        template_args: Json | None = None,
        max_pixels: int | None = None,
    ) -> None:
        self._max_pixels = max_pixels
        self._settings, self._template_args = settings, template_args or {}
        schema, most = ordered(settings.json_schema), settings.max_new_tokens
        if settings.choices:  # OpenAI's schemas must be of an object
            properties = {"answer": {"type": "string", "enum": settings.choices}}
            schema = {"type": "object", "properties": properties, "required": ["answer"]}
            schema, most = schema | {"additionalProperties": False}, most + _TOKENS_AROUND_A_CHOICE
        self._fields: Json = {
            "max_tokens": most,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "top_k": settings.top_k,
            "stop": settings.stop[:_MOST_STOPS] or None,
        }
        if schema is not None:
            named = {"name": "answer", "schema": schema, "strict": _is_closed(schema)}
            self._fields["response_format"] = {"type": "json_schema", "json_schema": named}
            kind = validators.validator_for(schema, Draft202012Validator)
            try:
                kind.check_schema(schema)
            except SchemaError as error:
                raise _bad_schema(error.message) from error
            self._validator = kind(schema, registry=Registry())  # which fetches no $ref

    def body(self, chat: Conversation, index: int) -> Json:
        """The last message is the one to write."""
        settings, arguments = self._settings, self._template_args | chat.template_args
        arguments.pop(PASSED_ON, None)
        images = image_parts(chat, self._max_pixels)
        found = self._fields | {
            "messages": [_message(each, images) for each in chat.messages[:-1]],
            "tools": chat.tools or None,
            "seed": (settings.seed + index) % 2**31 if settings.temperature else None,
            "chat_template_kwargs": arguments or None,
        }
        return {name: each for name, each in found.items() if each is not None}

    def answer(self, reply: ChatReply) -> Answer:
        """As with any engine, the prediction begins with the reasoning."""
        if reply.error:
            return Answer.failed(reply.error)
        text, reasoning, end = reply.text, reply.reasoning, "length" if reply.is_cut else "stop"
        if inline := INLINE_REASONING.fullmatch(with_opened_reasoning(text)):
            reasoning, text = reasoning or inline[1].strip() or None, inline[2]
        if cuts := [text.index(stop) for stop in self._settings.stop if stop in text]:
            text, end = text[: min(cuts)], "stop"
        calls, problem = None, None
        if reply.tool_calls:
            try:
                calls = [dict(call) for call in tools.read_calls(reply.tool_calls)]
            except UnusableRowError as error:
                problem = f"{error}: {json.dumps(reply.tool_calls)}"
        elif end == "stop":
            try:
                text = self._fitting(text)
            except ValueError as error:
                return Answer.failed(f"the answer {shorten(text, 200)!r} {error}")
        elif self._settings.choices:  # the object around a choice says nothing of which
            text = ""
        thought = f"<think>\n{reasoning}\n</think>\n\n" if reasoning else ""
        return Answer(thought + text, end, problem, calls, reasoning, text)

    def _fitting(self, text: str) -> str:
        if choices := self._settings.choices:
            given = [text, text.strip()]
            with suppress(ValueError, LookupError, TypeError):
                given.insert(0, json.loads(text)["answer"])
            if (choice := next((each for each in given if each in choices), None)) is None:
                raise ValueError("is none of generation.choices")
            return choice
        if self._settings.json_schema is not None:
            try:
                problem = next(self._validator.iter_errors(json.loads(text)), None)
            except Unresolvable as error:
                raise _bad_schema(f"{error.ref} is not within it") from error
            except (ValueError, RecursionError):
                raise ValueError("is not JSON") from None
            if problem:
                raise ValueError(f"does not fit jsonSchema: {shorten(problem.message, 200)}")
        return text


def _message(turn: ChatMessage, images: dict[str, Json]) -> Json:
    """Without earlier reasoning, for which the API has no field."""
    found: Json = {"role": turn["role"], "content": content_parts(turn["content"], images)}
    if "tool_call_id" in turn:
        found["tool_call_id"] = turn["tool_call_id"]
    for call in turn.get("tool_calls", ()):
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        function = {"name": call["function"]["name"], "arguments": arguments}
        found.setdefault("tool_calls", []).append({**call, "function": function})
    return found


def _is_closed(schema: Any) -> bool:
    """OpenAI enforces a schema only if each object requires its properties, and has no others."""
    if not isinstance(schema, dict):
        return not isinstance(schema, list) or all(map(_is_closed, schema))
    if schema.get("type") == "object" or isinstance(schema.get("properties"), dict):
        are_required = all(
            name in schema.get("required", ()) for name in schema.get("properties", ())
        )
        if not are_required or schema.get("additionalProperties") is not False:
            return False
    return all(map(_is_closed, schema.values()))


def _bad_schema(cause: str) -> JobError:
    return JobError("SettingsInvalid", f"generation.jsonSchema is not valid: {cause}. Correct it.")


def as_shown(body: Json) -> str:
    """For `check`, which has no chat template to render it with."""
    return re.sub(r"(?<=;base64,)[-+/=\w]{64,}", "...", json.dumps(body, ensure_ascii=False))
