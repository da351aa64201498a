"""Hashes of the prompts that a model has seen, by which a gate leaves out the rows that it knows.

A prompt is compared without case and spacing: as a whole, and also without its system message and
tools, without its earlier turns, and without the wording of `data.promptTemplate`. So rewording
those hides no row. Such a part does not count where training shows that it does not determine the
answer, as with "Summarise this" under system messages that hold the documents. With images, a part
counts only together with them, wherever they stand in it.

Exports keep these hashes, so how a prompt is hashed must never change.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from io import BytesIO
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from tunewright_api.spec.data import TEMPLATE_PART
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation, Sample
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.errors import DamagedFileError
from tunewright_trainer.models.images import LABEL
from tunewright_trainer.storage.location import Location

Hashes = NDArray[np.uint64]

FILE_NAME = "prompt-hashes.npz"
"""In `data/` of a run directory."""

_BETWEEN_DIGITS = re.compile(r" (?=\d)(?<=\d )")
_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False, default=str).encode


def _none() -> Hashes:
    return np.empty(0, np.uint64)


class PromptKeys(NamedTuple):
    """The hashes of one prompt."""

    whole: int
    parts: tuple[int, ...] = ()


@dataclass(frozen=True)
class SeenPrompts:
    """Those of a model and of all its ancestors that Tunewright trained."""

    trained: Hashes = field(default_factory=_none)
    selected: Hashes = field(default_factory=_none)
    """Of the eval rows that picked a checkpoint or a trial."""

    def __or__(self, other: "SeenPrompts") -> "SeenPrompts":
        trained = np.union1d(self.trained, other.trained)
        return SeenPrompts(trained, np.union1d(self.selected, other.selected))

    @classmethod
    def load(cls, file: Location) -> "SeenPrompts | None":
        if not file.is_file():
            return None
        try:
            with np.load(BytesIO(file.read())) as stored:
                return cls(stored["trained"], stored["selected"])
        except (BadZipFile, ValueError, KeyError, EOFError) as error:
            raise DamagedFileError.at(file.uri, "copy it again from its run directory") from error

    def save(self, file: Location) -> None:
        np.savez(content := BytesIO(), trained=self.trained, selected=self.selected)
        file.write(content.getvalue())


def among(prompts: list[PromptKeys], hashes: Hashes) -> NDArray[np.bool_]:
    """For each prompt, whether it or a part of it is."""
    keys = np.array([key for each in prompts for key in (each.whole, *each.parts)], np.uint64)
    owners = np.repeat(np.arange(len(prompts)), [1 + len(each.parts) for each in prompts])
    found = np.zeros(len(prompts), bool)
    found[owners[np.isin(keys, hashes)]] = True
    return found


def keys_of(sample: Sample, layout: Layout) -> PromptKeys:
    """Of the prompt of its last answer."""
    if isinstance(sample, str):
        return PromptKeys(hash_of(_folded(sample)))
    *_, (keys, _) = _turns(sample, layout)
    return keys


def turn_hashes(sample: Sample, layout: Layout) -> Iterator[tuple[int, int, int]]:
    """For each key of each answer's prompt: the key, the whole prompt's, and the answer's hash."""
    for keys, answer in () if isinstance(sample, str) else _turns(sample, layout):
        yield keys.whole, keys.whole, 0
        said = hash_of(_said(answer)) if keys.parts else 0
        yield from ((part, keys.whole, said) for part in keys.parts)


def hashes_of(turns: Iterable[NDArray[np.uint64]]) -> Hashes:
    """What a model has seen that learnt these rows of `turn_hashes`."""
    keys, wholes, answers = np.concatenate([np.empty((0, 3), np.uint64), *turns]).T
    is_part = keys != wholes
    parts, firsts, groups = np.unique(keys[is_part], return_index=True, return_inverse=True)

    def varies(values: Hashes) -> NDArray[np.bool_]:
        return np.bincount(groups, values != values[firsts[groups]], len(parts)) > 0

    is_ambiguous = varies(wholes[is_part]) & varies(answers[is_part])
    return np.union1d(wholes, parts[~is_ambiguous])


def _turns(chat: Conversation, layout: Layout) -> Iterator[tuple[PromptKeys, ChatMessage]]:
    """The keys of each answer's prompt, and that answer."""
    return _turns_with_images(chat, layout) if chat.images else _turns_as_text(chat, layout)


def _turns_with_images(
    chat: Conversation, layout: Layout
) -> Iterator[tuple[PromptKeys, ChatMessage]]:
    """Each part of the wording is joined with all images so far, and with the question's own."""
    labels, messages = list[set[str]](), list[ChatMessage]()
    for message in chat.messages:
        labels.append(set(LABEL.findall(message["content"])))
        messages.append({**message, "content": LABEL.sub("", message["content"])})
    ends = (number for number, each in enumerate(messages) if each["role"] == "assistant")
    wordings = _turns_as_text(replace(chat, messages=messages), layout)
    for end, (keys, answer), (wording, _) in zip(
        ends, _turns_as_text(chat, layout), wordings, strict=True
    ):
        shown = (set[str]().union(*labels[start:end]) for start in (0, end - 1))
        parts = {
            hash_of(f"{sorted(images)}{key}".encode())
            for images in filter(None, shown)
            for key in (wording.whole, *wording.parts)
        }
        yield PromptKeys(keys.whole, tuple(sorted(parts)) or keys.parts), answer


def _turns_as_text(chat: Conversation, layout: Layout) -> Iterator[tuple[PromptKeys, ChatMessage]]:
    messages, setting = chat.messages, [tool["function"]["name"] for tool in chat.tools]
    if messages[0]["role"] == "system":
        system, messages = messages[0]["content"], messages[1:]
        setting += [system] * (system != layout.system_prompt)
    context, history = _folded(" ".join(setting)), hashlib.blake2b(digest_size=8)
    last = b""
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            whole = turns = int.from_bytes(history.digest(), "little")
            if context:
                whole = hash_of(context + history.digest())
            parts = {turns}
            if number and (question := messages[number - 1])["role"] == "user":
                if number > 1:
                    parts.add(hash_of(last))
                if layout.prompt_template:
                    parts.add(hash_of(_folded(_cells(question["content"], layout.prompt_template))))
            yield PromptKeys(whole, tuple(sorted(parts - {whole}))), message
        if number + 1 < len(messages):
            last = _said(message)
            history.update(b"\0" + last if number else last)


def _said(message: ChatMessage) -> bytes:
    calls = "".join(_as_json(call["function"]) for call in message.get("tool_calls", ()))
    return _folded(message["content"] + calls)


def _folded(text: str) -> bytes:
    """A space counts only between two digits, since 1 23 is not 12 3."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return _BETWEEN_DIGITS.sub("\t", words).replace(" ", "").encode(errors="surrogatepass")


def hash_of(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def _cells(prompt: str, template: str) -> str:
    first, *between, last = _wording(template)
    rest, cells = prompt.strip().removeprefix(first).removesuffix(last), []
    for words in filter(None, between):
        cell, _, rest = rest.partition(words)
        cells.append(cell)
    return " ".join([*cells, rest])


@lru_cache(32)
def _wording(template: str) -> list[str]:
    """The text before, between and after its columns."""
    marked = TEMPLATE_PART.sub(lambda part: "\0" if part[1] else part[0][0], template)
    return [each.strip() for each in marked.split("\0")]
