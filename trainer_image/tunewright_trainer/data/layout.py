"""Makes a sample of a row: plain text, or a conversation that ends with an answer."""

import re
from typing import Any, Literal

from tunewright_api.base import Record
from tunewright_api.spec.data import TEMPLATE_PART
from tunewright_trainer.data import turns
from tunewright_trainer.data.cells import Cells, UnusableRowError
from tunewright_trainer.data.turns import Message

Format = Literal["alpaca", "completion", "chat", "text"]
Sample = str | list[Message]

_OPTIONAL = {"alpaca": ("system", "history"), "chat": ("system",)}


class Layout(Record):
    format: Format
    columns: tuple[str, ...]
    """The text; or the messages; or the prompt unless a template makes it, the answer, and what
    is appended to the prompt."""
    system_prompt: str | None = None
    prompt_template: str | None = None

    @property
    def required(self) -> list[str]:
        named = filter(None, TEMPLATE_PART.findall(self.prompt_template or ""))
        return list(dict.fromkeys([*named, *self.columns[:2]]))

    @property
    def optional(self) -> list[str]:
        return [*self.columns[2:], *_OPTIONAL.get(self.format, ())]

    def sample(self, values: dict[str, Any]) -> Sample:
        row = Cells(values)
        if self.format == "text":
            return row.required(self.columns[0])
        if not self.prompt_template:
            turns.refuse_tools(row)
        if self.format == "chat":
            messages = turns.read_turns(row.get(self.columns[0]), self.columns[0])
        elif self.prompt_template:
            messages = _exchange(_filled(self.prompt_template, row), row.required(self.columns[0]))
        elif self.format == "alpaca":
            messages = [*turns.read_history(row.get("history")), *self._exchange(row)]
        elif turns.is_conversation(row.get(self.columns[0])):
            messages = self._continued(row)
        else:
            messages = self._exchange(row)
        messages = turns.up_to_last_answer(messages)
        # Among columns of the user's own, one named System may mean anything.
        own = "" if self.format == "completion" else row.text("system")
        system = own if own.strip() else self.system_prompt
        if system and messages[0]["role"] != "system":
            messages.insert(0, Message(role="system", content=system))
        return messages

    def _exchange(self, row: Cells) -> list[Message]:
        prompt, answer = map(row.required, self.columns[:2])
        extras = filter(str.strip, map(row.text, self.columns[2:]))
        return _exchange("\n\n".join([prompt, *extras]), answer)

    def _continued(self, row: Cells) -> list[Message]:
        """The prompt is itself a conversation, whose answers are not learnt."""
        prompt, answer = self.columns
        messages = turns.read_turns(row.get(prompt), prompt)
        for message in messages:
            message["learn"] = False
        if isinstance(row.get(answer), list):
            return messages + turns.read_turns(row.get(answer), answer)
        return [*messages, Message(role="assistant", content=row.required(answer))]


def _exchange(prompt: str, answer: str) -> list[Message]:
    return [Message(role="user", content=prompt), Message(role="assistant", content=answer)]


def _filled(template: str, row: Cells) -> str:
    cells = {column: row.text(column) for column in TEMPLATE_PART.findall(template) if column}
    if not any(map(str.strip, cells.values())):
        raise UnusableRowError("every column of promptTemplate is empty")

    def replacement(part: re.Match[str]) -> str:
        return cells[part[1]] if part[1] else part[0][0]

    return TEMPLATE_PART.sub(replacement, template)
