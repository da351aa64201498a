"""The eval and test rows as conversations, stored beside their token ids for generating answers."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tunewright_api.base import Json
from tunewright_api.spec.evaluation import Evaluation
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.conversation import Conversation, RatedConversation
from tunewright_trainer.data.issues import RowLocation
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.output.turns import plain_cells, turn_of_message
from tunewright_trainer.metrics.scoring import Question
from tunewright_trainer.storage.location import Location


class HeldOutRow(NamedTuple):
    """Its conversation ends with the reference."""

    place: str
    chat: Conversation
    cells: Json

    @property
    def question(self) -> Question:
        return Question(self.place, turn_of_message(self.chat.messages[-1]), self.cells)


def file_name(split: str) -> str:
    return f"{split}-rows.jsonl"


def save_rows(
    settings: Evaluation, folder: Path, split: str, reader: SampleReader, places: set[RowLocation]
) -> None:
    """With toolCalls, each earlier turn that calls a tool is one more row.

    An answer that is labelled bad is no reference, and its row is left out.
    """
    with (folder / file_name(split)).open("w", encoding="utf-8") as file:
        for place, chat, cells in reader.rows_at(places):
            if not isinstance(chat, Conversation):
                message = "evaluation scores answers, and the data is plain text. Remove evaluation"
                raise JobError("SettingsInvalid", f"{message}, or name a prompt in data.columns.")
            if isinstance(chat, RatedConversation) and not chat.is_chosen:
                continue
            for end, turn in enumerate(chat.messages, start=1):
                is_call = "toolCalls" in settings.metrics and "tool_calls" in turn
                if end == len(chat.messages) or (is_call and turn.get("learn", True)):
                    where = f"{place}, message {end}" if chat.messages[end:] else str(place)
                    parts = [chat.messages[:end], chat.tools, chat.template_args]
                    print(json.dumps([where, parts, plain_cells(cells)]), file=file)


def load_rows(folder: Location, split: str) -> list[HeldOutRow]:
    def rows() -> Iterator[HeldOutRow]:
        for place, chat, cells in map(json.loads, (folder / file_name(split)).read().splitlines()):
            yield HeldOutRow(place, Conversation(*chat), cells)

    return list(rows())
