"""Puts the labels of a column's images where a conversation has placeholders for them."""

import re
from collections.abc import Collection

from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import ChatMessage

_PART, _TAG = re.compile("\0image([^\0]*)\0"), re.compile("<image>()")


def placeholder(index: str) -> str:
    """The text for a part that has no image of its own."""
    return f"\0image{index}\0"


def placed(
    messages: list[ChatMessage],
    labels: list[str],
    known: Collection[str],
    *,
    has_tags: bool,
    by_index: bool = True,
) -> list[ChatMessage]:
    """With no placeholder, they go before the first question. `known` are all the row's labels.

    Unless the file `has_tags`, or if the row has image parts, `<image>` is just text.
    """
    messages, said = [each.copy() for each in messages], "".join(m["content"] for m in messages)
    has_own = any(label in said for label in known)
    slot = _TAG if has_tags and not (has_own or _PART.search(said)) else _PART
    anywhere = slot is _PART or len(slot.findall(said)) == len(labels)  # or an answer's is text
    asking = [each for each in messages if anywhere or each["role"] != "assistant"]
    indices = [index for each in asking for index in slot.findall(each["content"])]
    if by_index and set(indices) == set(map(str, range(len(labels)))):
        labels = [labels[int(index)] for index in indices]
    if len(indices) == len(labels):
        left = iter(labels)
        for message in asking:
            message["content"] = slot.sub(lambda _: next(left), message["content"])
    elif not (indices or has_own) and (users := [m for m in messages if m["role"] == "user"]):
        users[0]["content"] = "".join(labels) + users[0]["content"]
    elif indices or not all(label in said for label in labels):
        counts = f"{len(indices)} image placeholder(s) and {len(labels)} image(s)"
        raise UnusableRowError(f"the row has {counts}")
    return messages
