"""Gives images that are already loaded to a conversation that was built from text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.models.images import LABEL, Image

_TAG = "<image>"


def labels_in(chat: Conversation) -> Iterator[str]:
    return (label for each in chat.messages for label in LABEL.findall(each["content"]))


def with_images(chat: Conversation, known: Mapping[str, Image]) -> Conversation:
    """Those of them whose labels it has."""
    if not known:
        return chat
    return replace(chat, images={each: known[each] for each in labels_in(chat) if each in known})


def placed(chat: Conversation, labels: Sequence[str]) -> Conversation:
    """As a column's images are: at their placeholders, or else before the first question."""
    if set(labels) <= set(labels_in(chat)):
        return chat
    messages = [each.copy() for each in chat.messages]
    asking, left = [each for each in messages if each["role"] == "user"], iter(labels)
    if sum(each["content"].count(_TAG) for each in asking) == len(labels):
        for message in asking:
            message["content"] = re.sub(_TAG, lambda _: next(left), message["content"])
    else:
        asking[0]["content"] = "".join(labels) + asking[0]["content"]
    return replace(chat, messages=messages)
