"""Makes a sample of a row of preference data: a pair of answers, or one answer with a label.

A prompt is spelt as for supervised training, with the chosen answer in the completion's place.
"""

import re
from typing import Any

from tunewright_trainer.data.formats import turns
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.conversation import (
    ChatMessage,
    Conversation,
    RatedConversation,
)
from tunewright_trainer.data.formats.json_values import is_list_of_objects, parsed, parsed_list
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.readers.rows import RowValues, fold
from tunewright_trainer.errors import JobError

EQUAL_ANSWERS = "the chosen and the rejected answer are the same"

_LABELS = {
    **dict.fromkeys(("true", "1", "yes", "up", "good"), True),
    **dict.fromkeys(("false", "0", "no", "down", "bad"), False),
}
_SPEAKER = re.compile(r"(?:^\s*|\n\n)(Human|Assistant): ")
_PYTHON_MESSAGES = re.compile(r"\s*\[?\{'(role|content|from|value)': ")
_STAND_IN = "."


class PreferenceLayout(Layout):
    """Either `chosen` and `rejected` are set, or `label`."""

    chosen: str | None = None
    rejected: str | None = None
    label: str | None = None

    @property
    def required(self) -> list[str]:
        own = filter(None, (self.chosen, self.rejected, self.label))
        return list(dict.fromkeys([*super().required, *own]))

    @property
    def supervised(self) -> Layout:
        return Layout(**{name: getattr(self, name) for name in Layout.model_fields})

    @property
    def has_no_prompt_column(self) -> bool:
        return self.format == "chat" and self.columns == (self.chosen,)

    def sample(self, values: RowValues) -> RatedConversation:
        values = self._unwrapped(values)
        if not (self.chosen and self.rejected):
            is_good = _is_good(Cells(values), str(self.label))
            return _rated(self._labelled(values), is_chosen=is_good)
        first, second = (self._with_answer(values, name) for name in (self.chosen, self.rejected))
        if first == second:
            raise UnusableRowError(EQUAL_ANSWERS)
        pairs = enumerate(zip(first, second, strict=False))
        fork = next((n for n, (a, b) in pairs if a != b), min(len(first), len(second)))
        if any(
            each[fork : fork + 1] and each[fork]["role"] != "assistant" for each in (first, second)
        ):
            raise UnusableRowError(f"{self.chosen} and {self.rejected} do not have the same prompt")
        row = Cells(values)
        chosen, rejected = (self._answered(each, fork, row) for each in (first, second))
        return _rated(chosen, rejected=rejected)

    def _unwrapped(self, values: RowValues) -> RowValues:
        """OpenAI's `input` holds the messages and the tools."""
        name = self.columns[0]
        request = None if self.prompt_template else parsed(Cells(values).get(name))
        if not (isinstance(request, dict) and isinstance(request.get("messages"), list)):
            return values
        return _replaced(values | request, name, request["messages"])

    def _labelled(self, values: RowValues) -> Conversation:
        """The label rates what follows the user's last message."""
        messages = self._with_answer(values, self.answer_column or self.columns[0])
        asked = [n for n, message in enumerate(messages, start=1) if message["role"] == "user"]
        return self._answered(messages, max(asked, default=0), Cells(values))

    def _answered(self, messages: list[ChatMessage], start: int, row: Cells) -> Conversation:
        for message in messages[:start]:
            message["learn"] = False
        return self._conversation(messages, row)

    def _with_answer(self, values: RowValues, column: str) -> list[ChatMessage]:
        row = Cells(values)
        is_whole = self.format == "chat" and (self.has_no_prompt_column or column in self.columns)
        answer = messages_in(row, column, transcript=is_whole)
        if answer and (is_whole or answer[0]["role"] in ("system", "user")):
            return answer
        answer = answer or [ChatMessage(role="assistant", content=row.required(column))]
        if is_whole:
            raise UnusableRowError(f"{column} is not a conversation, and the row has no prompt")
        prompt = self._prompt(values)
        if prompt[-1]["role"] == "assistant":
            raise UnusableRowError("the prompt ends with a message of the assistant")
        return [*prompt, *answer]

    def _prompt(self, values: RowValues) -> list[ChatMessage]:
        if self.answer_column is None:
            return self._messages(Cells(values))
        if not self.prompt_template and (asked := messages_in(Cells(values), self.columns[0])):
            return asked
        return self._messages(Cells(_replaced(values, self.answer_column, _STAND_IN)))[:-1]


def messages_in(row: Cells, column: str, *, transcript: bool = False) -> list[ChatMessage] | None:
    """None for a cell that is just text. A `transcript` is text in the style of HH-RLHF."""
    cell = row.get(column)
    found: Any = parsed_list(cell)
    found = [found] if isinstance(found, dict) else found
    if is_list_of_objects(found) and (not isinstance(cell, str) or _is_message(found[0])):
        return turns.read_turns(found, column)
    if isinstance(cell, str) and _PYTHON_MESSAGES.match(cell):
        raise UnusableRowError(f"{column} is not valid JSON; write the cell with json.dumps")
    if transcript and isinstance(cell, str) and _SPEAKER.match(cell):
        _, *parts = _SPEAKER.split(cell)
        said = zip(parts[::2], parts[1::2], strict=True)
        return turns.read_turns([{"role": who, "content": t.strip()} for who, t in said], column)
    return None


def _is_message(found: RowValues) -> bool:
    """As opposed to an answer that is itself JSON."""
    speaker = str(found.get("role") or found.get("from")).strip().lower()
    return speaker in turns.ROLES and bool(found.keys() & {"content", "value", "tool_calls"})


def _replaced(values: RowValues, column: str, cell: object) -> RowValues:
    return {name: each for name, each in values.items() if fold(name) != fold(column)} | {
        column: cell
    }


def _rated(chat: Conversation, **rating: Any) -> RatedConversation:
    return RatedConversation(chat.messages, chat.tools, chat.template_args, **rating)


def _is_good(row: Cells, column: str) -> bool:
    written = row.required(column).strip()
    label = re.sub(r"^(thumbs?[-_ ]?|\+)|\.0+$", "", written.lower())
    if label in _LABELS:
        return _LABELS[label]
    if re.fullmatch(r"-?\d+([.,]\d+)?", label):  # on a scale, 1 would be taken for good
        raise JobError(
            "DataInvalid",
            f"The column {column} has the label {written[:20]}, so it may be a scale on which 1 "
            "is not good. Write each label as true or false, 1 or 0, or yes or no.",
        )
    raise UnusableRowError(f"{column} is not true or false, 1 or 0, or yes or no")
