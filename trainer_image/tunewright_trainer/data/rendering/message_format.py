"""Hands tool calls and reasoning to a chat template in the spelling that it reads.

Templates differ in that, and most pass over what they do not expect. So each spelling is tried on a
probe, when a row first needs it.
"""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from tunewright_api.base import Json
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import ChatMessage, ToolCall
from tunewright_trainer.data.formats.turns import INLINE_REASONING, REASONING_KEYS
from tunewright_trainer.data.rendering.chat_template import ANSWER, ASKED, ChatTemplate

NO_TOOLS = "the chat template does not write tool calls; set data.chatTemplate to one that does"
THOUGHT, NAMES, KEYS = "Thought42", ("first42", "second42"), ("keya42", "keyb42")
IDS, VALUE = ("call00042", "call00043"), "Valuea42"
_PARAMETERS = {key: {"type": "string", "description": "Any text."} for key in KEYS}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Does something.",
            "parameters": {"type": "object", "properties": _PARAMETERS, "required": []},
        },
    }
    for name in NAMES
]
RESULT = {"role": "tool", "content": "Result42", "tool_call_id": IDS[0], "name": NAMES[0]}
_AS_THEY_ARE = ("role", "content", "tool_call_id", "name")


def calling(*arguments: Json, content: str = "") -> ChatMessage:
    """A probe's answer, with a call for each of `arguments`."""
    calls = [
        ToolCall(id=own, type="function", function={"name": name, "arguments": given})
        for own, name, given in zip(IDS, NAMES, arguments, strict=False)
    ]
    return ChatMessage(role="assistant", content=content, tool_calls=calls)


class CallSpelling(NamedTuple):
    """How a template wants a turn that calls tools."""

    arguments_as_text: bool
    without_content: bool
    """Whether an empty content is left out, as a server leaves out null."""


_CALL_SPELLINGS = [CallSpelling(text, bare) for text in (False, True) for bare in (True, False)]


class MessageFormat:
    """What one template, with one set of variables, makes of tools and reasoning."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template

    def written(self, message: ChatMessage) -> Json:
        """For the template. Raises for calls that it would leave out."""
        own: Any = message
        plain = {key: own[key] for key in _AS_THEY_ARE if key in message}
        if message["role"] != "assistant":
            return plain
        reasoning, plain["content"] = self.split(message)
        if reasoning:
            plain |= dict.fromkeys(REASONING_KEYS, reasoning)
        if calls := message.get("tool_calls"):
            if not self.calls:
                raise UnusableRowError(NO_TOOLS)
            if len(calls) > 1 and not self.takes_several_calls:
                raise UnusableRowError("the chat template writes only one tool call in a turn")
            return _with_calls(plain, calls, self.calls)
        return plain

    def offered(self, tools: list[Json]) -> list[Json]:
        """OpenAI lets a tool lack a description and parameters, and some templates do not."""
        if not tools or self._takes_bare_tools:
            return tools
        return [tool | {"function": _completed(tool["function"])} for tool in tools]

    def as_answer(self, message: ChatMessage) -> Json:
        """A template with no key for reasoning gets it inline, but only in the turn to learn."""
        if (reasoning := message.get("reasoning")) and self._wants_inline(message):
            message = message | {"content": _inline(reasoning, message["content"])}
        return self.written(message)

    def split(self, message: ChatMessage) -> tuple[str, str]:
        """An answer's reasoning and its content. `<think>` stays if the template has no key."""
        content = message["content"]
        if "reasoning" not in message and "</think>" in content:
            found = INLINE_REASONING.fullmatch(content)
            if found and (found[2] or "tool_calls" in message) and self._reads_key(message):
                return found[1].strip(), found[2]
        return message.get("reasoning", ""), content

    def probe(self, answer: ChatMessage) -> str | None:
        """The completion of an answer to the probe's question, without the usual end of a turn."""
        has_calls = "tool_calls" in answer
        with suppress(UnusableRowError):
            written, end = self.as_answer(answer), self.call_end if has_calls else None
            return self.template.turn([ASKED], written, TOOLS if has_calls else (), end)[1]
        return None

    @cached_property
    def calls(self) -> CallSpelling | None:
        """None if the template writes no calls."""
        for spelling in _CALL_SPELLINGS:
            turn = self._after_question(self._call(spelling))
            later = self._after_question(self._call(spelling), RESULT)
            if all(
                NAMES[0] in text and VALUE in text and "None" not in text for text in (turn, later)
            ):
                return spelling
        return None

    @cached_property
    def takes_several_calls(self) -> bool:
        both = calling({KEYS[0]: ""}, {KEYS[0]: VALUE})["tool_calls"]
        turn = self.calls and _with_calls({"role": "assistant", "content": ""}, both, self.calls)
        return bool(turn and VALUE in self._after_question(turn))

    @cached_property
    def writes_tools(self) -> bool:
        with suppress(UnusableRowError):
            return NAMES[0] in self.template.render([ASKED], TOOLS, generation_prompt=True)
        return False

    @cached_property
    def call_end(self) -> str:
        """The template's `turn_end` if a turn with calls has it too, and otherwise nothing."""
        turn, _ = self.around_call_end()
        return self.template.turn_end if turn.endswith(self.template.turn_end) else ""

    def around_call_end(self) -> tuple[str, str]:
        """A finished turn with a call, and what the call's result adds to that."""
        if not self.calls:
            return "", ""
        turn = self._after_question(call := self._call(self.calls))
        later = self._after_question(call, RESULT)
        return turn, later.removeprefix(turn) if later.startswith(turn) else ""

    @cached_property
    def answer_prefix(self) -> str:
        return self.template.answer_prefix()

    @cached_property
    def has_reasoning(self) -> bool:
        return any(self._key_is_read) or "think>" in self.template.text

    @cached_property
    def _takes_bare_tools(self) -> bool:
        with suppress(UnusableRowError):
            bare = {"type": "function", "function": {"name": NAMES[0]}}
            return bool(self.template.render([ASKED], [bare], generation_prompt=True))
        return False

    def _reads_key(self, message: ChatMessage) -> bool:
        return self._key_is_read["tool_calls" in message]

    @cached_property
    def _key_is_read(self) -> tuple[bool, bool]:
        """In a plain answer, and in one with calls."""
        thought = dict.fromkeys(REASONING_KEYS, THOUGHT)
        plain = self._after_question({"role": "assistant", "content": ANSWER} | thought)
        with_call = self._after_question(self._call(self.calls) | thought) if self.calls else ""
        return THOUGHT in plain, THOUGHT in with_call

    def _wants_inline(self, message: ChatMessage) -> bool:
        return not self._reads_key(message) and self._keeps_inline

    @cached_property
    def _keeps_inline(self) -> bool:
        """And takes it for reasoning, which a template that knows no such tag cannot."""
        answer = {"role": "assistant", "content": _inline(THOUGHT, ANSWER)}
        with suppress(UnusableRowError):
            context, completion = self.template.turn([ASKED], answer)
            turn = context.rpartition(ASKED["content"])[2] + completion
            is_one_block = turn.count("<think>") == turn.count("</think>") == 1
            return "think>" in self.template.text and is_one_block and THOUGHT in completion
        return False

    def _call(self, spelling: CallSpelling) -> Json:
        calls = calling({KEYS[0]: VALUE})["tool_calls"]
        return _with_calls({"role": "assistant", "content": ""}, calls, spelling)

    def _after_question(self, *messages: Json) -> str:
        is_open = messages[-1]["role"] != "assistant"
        with suppress(UnusableRowError):
            text = self.template.render([ASKED, *messages], TOOLS, generation_prompt=is_open)
            return text.rpartition(ASKED["content"])[2]
        return ""


def _with_calls(message: Json, calls: list[ToolCall], spelling: CallSpelling) -> Json:
    written: list[Any] = calls
    if spelling.arguments_as_text:
        texts = (json.dumps(call["function"]["arguments"], ensure_ascii=False) for call in calls)
        written = [
            {**call, "function": {**call["function"], "arguments": text}}
            for call, text in zip(calls, texts, strict=True)
        ]
    if spelling.without_content and not message["content"].strip():
        message = {key: value for key, value in message.items() if key != "content"}
    return message | {"tool_calls": written}


def _completed(function: Json) -> Json:
    empty = {"description": "", "parameters": {"type": "object", "properties": {}}}
    return function | {key: value for key, value in empty.items() if function.get(key) is None}


def _inline(reasoning: str, content: str) -> str:
    return f"<think>\n{reasoning.strip()}\n</think>\n\n{content}"
