"""Gives images that are already loaded to a conversation that was built from text."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.formats.image_placeholders import placed
from tunewright_trainer.data.readers.rows import RowValues, fold
from tunewright_trainer.models.images import LABEL, Image


def labels_in(chat: Conversation) -> Iterator[str]:
    return (label for each in chat.messages for label in LABEL.findall(each["content"]))


def with_images(chat: Conversation, known: Mapping[str, Image]) -> Conversation:
    """Those of them whose labels it has."""
    if not known:
        return chat
    return replace(chat, images={each: known[each] for each in labels_in(chat) if each in known})


def with_cell(cells: RowValues, column: str, labels: list[str]) -> RowValues:
    """The column of images has the labels, however the row spells it. A template may place it."""
    others = {name: cell for name, cell in cells.items() if fold(name) != fold(column)}
    return others | {column: "".join(labels)}


def with_labels(chat: Conversation, labels: list[str]) -> Conversation:
    """Placed as a column's images are, but in the order given. It may raise `UnusableRowError`."""
    if not labels:
        return chat
    messages = placed(chat.messages, labels, labels, has_tags=True, by_index=False)
    return replace(chat, messages=messages)
