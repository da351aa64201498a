"""Makes a sample of a row: plain text, or a conversation that ends with an answer."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar

from tunewright_api.base import Record
from tunewright_api.spec.data import TEMPLATE_PART
from tunewright_trainer.data.formats import hermes, tools, turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation, Sample
from tunewright_trainer.data.formats.json_values import is_list_of_objects
from tunewright_trainer.data.formats.message_cells import with_messages
from tunewright_trainer.data.readers.rows import fold

DataFormat = Literal["alpaca", "completion", "chat", "text"]
T = TypeVar("T")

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

    @property
    def required(self) -> list[str]:
        own = (name for name in self.columns[:2] if name != FROM_TEMPLATE)
        prompt, answer = map(columns_in, (self.prompt_template, self.completion_template))
        return list(dict.fromkeys([*prompt, *own, *answer]))

    @property
    def optional(self) -> list[str]:
        if self.format == "text":
            return []
        of_tools = () if self.prompt_template else tools.COLUMNS
        return [*self.columns[2:], *self._context_columns, *of_tools, turns.TEMPLATE_ARGS]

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

    def prepared(self, values: dict[str, Any]) -> dict[str, Any]:
        if self.completion_template:
            values = values | {
                FROM_TEMPLATE: _filled(self.completion_template, Cells(values), FROM_TEMPLATE)
            }
        may_have = self.messages_in_text and not self.prompt_template
        return with_messages(values, self.columns[0]) if may_have else values

    def sample(self, values: dict[str, Any]) -> Sample:
        row = Cells(self.prepared(values))
        if self.format == "text":
            return row.required(self.columns[0])
        return self._conversation(self._messages(row), row)

    def _messages(self, row: Cells) -> list[ChatMessage]:
        if self.format == "chat":
            return turns.read_turns(row.get(self.columns[0]), self.columns[0])
        if self.prompt_template:
            return _exchange(_filled(self.prompt_template, row), row.required(self.columns[0]))
        if self.format == "alpaca":
            return [*turns.read_history(row.get("history")), *self._exchange(row)]
        if is_list_of_objects(row.get(self.columns[0])):
            return self._continued(row)
        history = self._if_usable("history", lambda: turns.read_history(row.get("history")))
        return [*(history or []), *self._exchange(row)]

    def _conversation(self, messages: list[ChatMessage], row: Cells) -> Conversation:
        messages = turns.up_to_last_answer(messages)
        if (system := self._system(row)) and messages[0]["role"] != "system":
            messages.insert(0, system)
        offered = [] if self.prompt_template else tools.read_tools(row)
        if offered or any(message["role"] == "tool" for message in messages):
            messages = list(hermes.untagged(messages))
        tools.link_results(messages)
        return tools.unpadded(Conversation(messages, offered, turns.read_template_args(row)))

    def _system(self, row: Cells) -> ChatMessage | None:
        if self.format != "completion":
            if (own := row.text("system")).strip():
                return ChatMessage(role="system", content=own)
        elif (own := self._if_usable("system", lambda: row.text("system")) or "").strip():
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
        prompt, answer = map(row.required, self.columns[:2])
        extras = filter(str.strip, map(row.text, self.columns[2:]))
        return _exchange("\n\n".join([prompt, *extras]), answer)

    def _continued(self, row: Cells) -> list[ChatMessage]:
        """The prompt is itself a conversation, whose answers are not learnt."""
        prompt, answer = self.columns
        messages = turns.read_turns(row.get(prompt), prompt)
        for message in messages:
            message["learn"] = False
        if isinstance(row.get(answer), list):
            return messages + turns.read_turns(row.get(answer), answer)
        return [*messages, ChatMessage(role="assistant", content=row.required(answer))]


def _exchange(prompt: str, answer: str) -> list[ChatMessage]:
    return [ChatMessage(role="user", content=prompt), ChatMessage(role="assistant", content=answer)]


def columns_in(template: str | None) -> list[str]:
    return list(filter(None, TEMPLATE_PART.findall(template or "")))


def _filled(template: str, row: Cells, field: str = "promptTemplate") -> str:
    cells = {column: row.text(column) for column in columns_in(template)}
    if not any(map(str.strip, cells.values())):
        raise UnusableRowError(f"every column of {field} is empty")

    def replacement(part: re.Match[str]) -> str:
        return cells[part[1]] if part[1] else part[0][0]

    return TEMPLATE_PART.sub(replacement, template)
