"""Makes a sample of a row: plain text, or a conversation that ends with an answer."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, TypeVar

from tunewright_api.base import Json, Record
from tunewright_api.spec.data import TEMPLATE_PART
from tunewright_trainer.data.formats import answers, tools, turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError, with_roots
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation, Sample
from tunewright_trainer.data.formats.json_values import parsed_list
from tunewright_trainer.data.formats.message_cells import with_messages, with_request, with_system
from tunewright_trainer.data.formats.providers import logs
from tunewright_trainer.data.formats.providers.transcripts import system_text
from tunewright_trainer.data.readers.rows import fold

DataFormat = Literal["alpaca", "completion", "chat", "text"]
T = TypeVar("T")

CHATS = ("messages", "conversations", "conversation")
FROM_TEMPLATE = "completionTemplate"
_OPTIONAL = {"alpaca": ("system", "history"), "chat": ("system",)}
_USUAL_PROMPTS = ("prompt", "query", "question", "instruction", "input")
"""Among columns of the user's own, one named System may mean anything. Beside these it does not."""


class Layout(Record):
    """Which columns make a sample, and how."""

    format: DataFormat
    columns: tuple[str, ...]
    """The text; or the messages; or the prompt unless a template makes it, the answer, and what
    is appended to the prompt."""
    system_prompt: str | None = None
    prompt_template: str | None = None
    completion_template: str | None = None
    """If set, the answer's column is `FROM_TEMPLATE`."""
    system_and_history: bool = False
    """Whether a completion takes these columns. A model that was trained without them, by an
    earlier release, is prompted without them."""
    messages_in_text: bool = False
    """Whether the first column's text may be messages, as it may in preference data."""
    function_and_instructions: bool = False
    """Whether these columns give tools and a system prompt, which they did not for a model of an
    earlier release."""
    images: str | None = None
    """The column of images, if the job names it."""

    @property
    def required(self) -> list[str]:
        own = (name for name in self.columns[:2] if name != FROM_TEMPLATE)
        prompt, answer = map(columns_in, (self.prompt_template, self.completion_template))
        return list(dict.fromkeys([*prompt, *own, *answer]))

    @property
    def optional(self) -> list[str]:
        if self.format == "text":
            return []
        context = (*self._context_columns, *self._system_columns, *self._tool_columns)
        return [*self.columns[2:], *context, turns.TEMPLATE_ARGS]

    @property
    def answer_column(self) -> str | None:
        if self.format in ("chat", "text"):
            return None
        return self.columns[0 if self.prompt_template else 1]

    @property
    def supervised(self) -> "Layout":
        """How the rows are prompted, which is all that an export records."""
        return self

    @property
    def _context_columns(self) -> tuple[str, ...]:
        if self.format != "completion":
            return _OPTIONAL.get(self.format, ())
        usual = not self.prompt_template and fold(self.columns[0]) in _USUAL_PROMPTS
        if not (self.system_and_history and usual):
            return ()
        return tuple(name for name in _OPTIONAL["alpaca"] if name != fold(self.columns[1]))

    @property
    def _tool_columns(self) -> tuple[str, ...]:
        if self.prompt_template:
            return ()
        return _tool_columns(self.columns, self.function_and_instructions)

    @property
    def _system_columns(self) -> tuple[str, ...]:
        """Gemini's, and that of OpenAI's Responses. They count only beside a list of messages."""
        if self.prompt_template or self.format not in ("chat", "completion"):
            return ()
        is_input = self.function_and_instructions and fold(self.columns[0]) == "input"
        return (*logs.GEMINI_SYSTEM, "instructions") if is_input else logs.GEMINI_SYSTEM

    def prepared(self, values: dict[str, Any]) -> dict[str, Any]:
        if self.completion_template:
            values = values | {
                FROM_TEMPLATE: _filled(self.completion_template, Cells(values), FROM_TEMPLATE)
            }
        if self.prompt_template or (
            self.format in ("text", "alpaca") and not self.messages_in_text
        ):
            return values
        first = self.columns[0]
        cell = values[first] if first in values else Cells(values).get(first)
        if self.messages_in_text:
            values = with_messages(values, first)
        elif isinstance(cell, dict) or (
            self.format == "chat" and isinstance(cell, str) and cell.lstrip().startswith("{")
        ):
            values = with_request(values, first)
        if _has_instructions(tuple(values)) and (
            self.format == "chat" or isinstance(Cells(values).get(first), list)
        ):
            values = with_system(values, first, self._system_columns)
        return values

    def offered(self, row: Cells) -> list[Json]:
        return tools.read_tools(row, self._tool_columns)

    def sample(self, values: dict[str, Any]) -> Sample:
        row = Cells(self.prepared(values))
        if self.format == "text":
            return row.required(self.columns[0])
        return self._conversation(self._messages(row), row)

    def _messages(self, row: Cells) -> list[ChatMessage]:
        if self.format == "chat":
            return turns.read_turns(row.get(self.columns[0]), self.columns[0])
        if self.prompt_template:
            return self._with_answer(_filled(self.prompt_template, row), row)
        if self.format == "alpaca":
            return [*turns.read_history(row.get("history")), *self._exchange(row)]
        if isinstance(cell := row.get(self.columns[0]), list) and _has_objects(cell):
            return self._continued(row)
        history = self._if_usable("history", lambda: turns.read_history(row.get("history")))
        return [*(history or []), *self._exchange(row)]

    def _conversation(self, messages: list[ChatMessage], row: Cells) -> Conversation:
        messages = turns.up_to_last_answer(messages)
        if (system := self._system(row)) and messages[0]["role"] != "system":
            messages.insert(0, system)
        offered = self.offered(row)
        if offered or any(message["role"] == "tool" for message in messages):
            messages = list(tools.untagged(messages))
        tools.link_results(messages)
        return tools.unpadded(Conversation(messages, offered, turns.read_template_args(row)))

    def _system(self, row: Cells) -> ChatMessage | None:
        if self.format != "completion":
            if (own := _system_text(row)).strip():
                return ChatMessage(role="system", content=own)
        elif (own := self._if_usable("system", lambda: _system_text(row)) or "").strip():
            return ChatMessage(role="system", content=own, optional=True)
        return (
            ChatMessage(role="system", content=self.system_prompt) if self.system_prompt else None
        )

    def _if_usable(self, column: str, read: Callable[[], T]) -> T | None:
        """Beside a completion, a column of that name that holds something else is just unused."""
        with suppress(UnusableRowError):
            return read() if column in self._context_columns else None
        return None

    def _exchange(self, row: Cells) -> list[ChatMessage]:
        prompt, extras = row.required(self.columns[0]), map(row.text, self.columns[2:])
        return self._with_answer("\n\n".join([prompt, *filter(str.strip, extras)]), row)

    def _with_answer(self, prompt: str, row: Cells) -> list[ChatMessage]:
        answer = self._answer(row, str(self.answer_column), in_a_chat=False)
        return [ChatMessage(role="user", content=prompt), *answer]

    def _answer(self, row: Cells, column: str, *, in_a_chat: bool) -> list[ChatMessage]:
        return answers.read_answer(row, column, self.offered, in_a_chat=in_a_chat)

    def _continued(self, row: Cells) -> list[ChatMessage]:
        """The prompt is itself a conversation, whose answers are not learnt."""
        prompt, answer = self.columns
        messages = turns.read_turns(row.get(prompt), prompt)
        for message in messages:
            message["learn"] = False
        said = self._answer(row, answer, in_a_chat=True)
        is_begun = any(m["role"] == "assistant" and "tool_calls" not in m for m in messages[-1:])
        if is_begun and said and logs.continues_a_prefill(parsed_list(row.get(answer))):
            said[0]["content"] = messages.pop()["content"] + said[0]["content"]
        return messages + said


def _has_objects(cell: list[Any]) -> bool:
    return any(isinstance(each, dict | list) for each in cell[:1])


def _system_text(row: Cells) -> str:
    return "" if (cell := row.get("system")) is None else system_text(cell, "system")


@lru_cache(256)
def _has_instructions(names: tuple[str, ...]) -> bool:
    return any("instruction" in fold(name) for name in names)


@lru_cache(256)
def _tool_columns(used: tuple[str, ...], with_function: bool) -> tuple[str, ...]:
    is_free = with_function and "function" not in with_roots(used)
    return tuple(name for name in tools.COLUMNS if is_free or name != "function")


def columns_in(template: str | None) -> list[str]:
    return list(filter(None, TEMPLATE_PART.findall(template or "")))


def _filled(template: str, row: Cells, field: str = "promptTemplate") -> str:
    cells = {column: row.text(column) for column in columns_in(template)}
    if not any(map(str.strip, cells.values())):
        raise UnusableRowError(f"every column of {field} is empty")

    def replacement(part: re.Match[str]) -> str:
        return cells[part[1]] if part[1] else part[0][0]

    return TEMPLATE_PART.sub(replacement, template)
