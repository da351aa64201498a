"""The eval and test rows as conversations, stored beside their token ids for generating answers."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tunewright_api.base import Json
from tunewright_api.run import digest
from tunewright_trainer.data.formats.cells import Cells, UnusableRowError
from tunewright_trainer.data.formats.conversation import Conversation, RatedConversation, Sample
from tunewright_trainer.data.formats.image_labels import with_images
from tunewright_trainer.data.image_file import ImageWriter, stored_images
from tunewright_trainer.data.image_groups import image_groups
from tunewright_trainer.data.issues import RowLocation
from tunewright_trainer.data.prompt_hashes import keys_of
from tunewright_trainer.data.readers.rows import RowValues
from tunewright_trainer.data.split import HeldOutPlaces, rank_of
from tunewright_trainer.data.tokenizing.origins import image_keys
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.output.turns import plain_cells, turn_of_message
from tunewright_trainer.metrics.scoring import Question
from tunewright_trainer.storage.location import Location

_Row = tuple[RowLocation, Sample, RowValues]


class HeldOutRow(NamedTuple):
    """Its conversation ends with the reference."""

    place: str
    chat: Conversation
    cells: Json
    position: int | None = 0
    """Among the split's token ids. None for a row that has none, such as one that is too long."""
    is_whole: bool = True
    """Or else it ends at an earlier call of a tool."""

    @property
    def question(self) -> Question:
        reference = turn_of_message(self.chat.messages[-1])
        return Question(self.place, reference, self.cells).of_chat(
            self.chat.messages, self.chat.images
        )


def file_name(split: str) -> str:
    return f"{split}-rows.jsonl"


def _images_name(split: str) -> str:
    return f"{split}-images.bin"


def save_rows(folder: Path, places: HeldOutPlaces, *, with_calls: bool, seed: int) -> int:
    """`with_calls`, each earlier turn that calls a tool is one more row.

    An answer that is labelled bad is no reference, and its row is left out. Returns how many rows
    of a split with a file of its own make no conversation.
    """
    kept = list(places.reader.rows_at(places.kept))
    dropped = [(None, row) for row in _dropped(places, kept, seed)]
    images = ImageWriter(folder / _images_name(places.split))
    with (folder / file_name(places.split)).open("w", encoding="utf-8") as file:
        for position, (place, chat, cells) in (*enumerate(kept), *dropped):
            if not isinstance(chat, Conversation):
                message = "evaluation scores answers, and the data is plain text. Remove evaluation"
                raise JobError("SettingsInvalid", f"{message}, or name a prompt in data.columns.")
            if isinstance(chat, RatedConversation) and not chat.is_chosen:
                continue
            for row in rows_of(place, chat, plain_cells(cells), position, with_calls):
                parts = [row.chat.messages, chat.tools, chat.template_args]
                parts += filter(None, [images.add(row.chat.images.values())])
                print(json.dumps([row.place, parts, *row[2:]]), file=file)
    return len(places.dropped - places.kept) - len(dropped) if places.share == 1 else 0


def rows_of(
    place: RowLocation, chat: Conversation, cells: Json, position: int | None, with_calls: bool
) -> Iterator[HeldOutRow]:
    for end, turn in enumerate(chat.messages, start=1):
        is_whole, is_call = end == len(chat.messages), with_calls and "tool_calls" in turn
        if is_whole or (is_call and turn.get("learn", True)):
            where = str(place) if is_whole else f"{place}, message {end}"
            part = Conversation(chat.messages[:end], chat.tools, chat.template_args)
            part = with_images(part, chat.images)
            yield HeldOutRow(where, part, cells, position, is_whole)


def load_rows(folder: Location, split: str) -> list[HeldOutRow]:
    lines = map(json.loads, (folder / file_name(split)).read().splitlines())

    def chat_of(messages: Any, tools: Any, arguments: Json, records: Any = ()) -> Conversation:
        images = stored_images(records, folder / _images_name(split))
        return Conversation(messages, tools, arguments, images=images)

    return [HeldOutRow(place, chat_of(*chat), *rest) for place, chat, *rest in lines]


def groups_of(
    rows: list[HeldOutRow], column: str | None, common: Collection[int] | None = None
) -> list[str]:
    """Rows depend on each other if they have one cell of `data.groupBy`, or else share an image
    that is not `common`, or are from one chat."""
    chats = [digest(row.cells) for row in rows]
    images = dict(zip(chats, image_groups([image_keys(r.chat) for r in rows], common), strict=True))
    return [
        digest((column and _group(row.cells, column)) or images[chat] or row.cells)[:16]
        for chat, row in zip(chats, rows, strict=True)
    ]


def _dropped(places: HeldOutPlaces, kept: list[_Row], seed: int) -> Iterator[_Row]:
    """Rows that training cannot take are part of the task too. A split that is held out of the
    training source gets its share of them, or those of its groups."""
    reader = places.reader
    rows = reader.rows_at(places.dropped - places.kept)
    if places.share == 1:
        return rows
    if column := reader.data.group_by:
        groups = {_group(cells, column) for *_, cells in kept} - {""}
        return (row for row in rows if _group(row[2], column) in groups)
    layout, is_test = reader.first().layout, places.split == "test"
    found = list(rows)
    images = image_groups([image_keys(row[1]) for row in (*found, *kept)])
    keyed = (
        (image or keys_of(row[1], layout).whole, row)
        for image, row in zip(images, found, strict=False)
    )
    ranked = ((rank_of(key, seed), row) for key, row in keyed)
    return (row for rank, row in ranked if (1 - rank if is_test else rank) < places.share)


def _group(cells: RowValues, column: str) -> str:
    try:
        return Cells(cells).text(column).strip()
    except UnusableRowError:
        return ""
