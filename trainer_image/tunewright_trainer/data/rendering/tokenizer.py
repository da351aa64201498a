"""Tokenizes many texts at once, adding no special token, and notices unknown tokens.

Tokenizing takes about a hundred times a text's size in memory. So of a long text only the start
that can be used is tokenized, and one that is needed whole goes in segments.
"""

import re
from collections import Counter
from collections.abc import Iterator
from os.path import commonprefix
from typing import NamedTuple

from tunewright_trainer.models.pretrained import Tokenizer

_SEGMENT = 1 << 16
_BATCH = 2 << 20
_OPENING = 64
"""All in characters."""
_CHARACTERS_PER_TOKEN = (8, 64, 256)
"""What is tried for a text's start, until it has enough tokens."""
_SPARE_TOKENS = 512
"""Beyond those that are used, so that the cut changes none of them."""
_LAST_WORD_END = re.compile(r".*\S(?= \S)|.*\n(?=\S)", re.DOTALL)


class TextPiece(NamedTuple):
    """A text to tokenize, and what precedes it."""

    text: str
    after: str = ""
    """What it is tokenized behind, if it continues another. SentencePiece would otherwise put a
    space at its start."""


class TokenIds(NamedTuple):
    """The result of tokenizing one text."""

    ids: list[int]
    unknown: str
    """The characters that became the unknown token."""
    cut: bool
    """Whether the text goes on after these ids."""


class BatchTokenizer:
    """A tokenizer that works in batches, and stops at the length that can be used."""

    def __init__(self, tokenizer: Tokenizer, max_length: int | None) -> None:
        """A text gives all its ids, or more than `max_length`."""
        self._tokenizer, self._enough = tokenizer, max_length and max_length + _SPARE_TOKENS
        self._unknown, self._unknown_id = tokenizer.unk_token, tokenizer.unk_token_id
        special = [t.content for t in tokenizer.added_tokens_decoder.values() if t.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        # This call also clears any padding and truncation that tokenizer.json asks for.
        self._leads: dict[str, list[int]] = {"": tokenizer.encode("", add_special_tokens=False)}

    def encode_contexts(self, texts: list[TextPiece]) -> Iterator[TokenIds]:
        """As `encode`, but what texts begin with alike is tokenized once.

        That is the system prompt and the tools, of which a data set mostly has a few sets.
        """
        starts = self._shared_starts([text[:_SEGMENT] for text, after in texts if not after])
        shared = [("", []) if after else next(starts) for _, after in texts]
        rests = [
            TextPiece(text[len(start) :], after)
            for (text, after), (start, _) in zip(texts, shared, strict=True)
        ]
        for (_, ids), tokens in zip(shared, self.encode(rests), strict=True):
            yield TokenIds(ids + tokens.ids, tokens.unknown, tokens.cut) if ids else tokens

    def _shared_starts(self, texts: list[str]) -> Iterator[tuple[str, list[int]]]:
        """Each ends before a special token, where the tokenizer cuts too.

        Texts are grouped by what precedes the first special token after their opening words.
        """
        ends = (self._special.search(text, _OPENING) for text in texts)
        keys = [text[: end.start()] if end else "" for text, end in zip(texts, ends, strict=True)]
        counts = Counter(keys)
        loners = [
            text for text, key in zip(texts, keys, strict=True) if counts[key] == 1 or not key
        ]
        common = commonprefix(loners) if loners[1:] else ""  # noqa: RUF071 (characters are meant)
        end = max((found.start() for found in self._special.finditer(common)), default=0)
        known = {"": self._start(common, end)}
        for text, key in zip(texts, keys, strict=True):
            if counts[key] > 1 and key not in known:
                known[key] = self._start(text, len(key))
            yield known.get(key, known[""])

    def _start(self, example: str, end: int) -> tuple[str, list[int]]:
        """The cut is tried on the text around it, to be sure."""
        near = example[max(0, end - _OPENING) : end], example[end : end + _OPENING]
        start, before, after, both = self._ids([example[:end], *near, "".join(near)])
        is_exact = before + after == both and self._unknown_id not in start
        return (example[:end], start) if is_exact else ("", [])

    def encode(self, texts: list[TextPiece]) -> Iterator[TokenIds]:
        longest = self._enough * _CHARACTERS_PER_TOKEN[0] if self._enough else _SEGMENT
        short = self._at_once([each for each in texts if len(each.text) <= longest])
        for each in texts:
            if len(each.text) <= longest:
                yield next(short)
            else:
                yield self._start_of(each, self._enough) if self._enough else self._whole(each)

    def _start_of(self, whole: TextPiece, enough: int) -> TokenIds:
        for size in (enough * each for each in _CHARACTERS_PER_TOKEN):
            [tokens] = self._at_once([TextPiece(whole.text[:size], whole.after)])
            if size >= len(whole.text):
                return tokens
            if len(tokens.ids) >= enough:
                break
        return tokens._replace(cut=True)

    def _whole(self, whole: TextPiece) -> TokenIds:
        """Segments end between words where they can, as tokens do."""
        segments, start = [], 0
        while start < len(whole.text):
            end = start + _SEGMENT
            if end < len(whole.text) and (found := _LAST_WORD_END.match(whole.text, start, end)):
                end = found.end()
            segments.append(TextPiece(whole.text[start:end], "\n" if start else whole.after))
            start = end
        ids, unknown = list[int](), ""
        for tokens in self._at_once(segments):
            ids += tokens.ids
            unknown += tokens.unknown
        return TokenIds(ids, unknown, cut=False)

    def _at_once(self, texts: list[TextPiece]) -> Iterator[TokenIds]:
        found = self._in_batches([after + text for text, after in texts])
        for (text, after), ids in zip(texts, found, strict=True):
            if after not in self._leads:
                [self._leads[after]] = self._ids([after])
            if lead := self._leads[after]:
                ids = ids[len(lead) :] if ids[: len(lead)] == lead else self._ids([text])[0]
            lossy = self._unknown and ids.count(self._unknown_id) > text.count(self._unknown)
            yield TokenIds(ids, self._lost(text) if lossy else "", cut=False)

    def _in_batches(self, texts: list[str]) -> Iterator[list[int]]:
        start = size = 0
        for end, text in enumerate(texts, start=1):
            size += len(text)
            if size >= _BATCH or end == len(texts):
                yield from self._ids(texts[start:end])
                start, size = end, 0

    def _ids(self, texts: list[str]) -> list[list[int]]:
        if not self._tokenizer.is_fast:
            encode = self._tokenizer.encode
            return [encode(text, add_special_tokens=False, verbose=False) for text in texts]
        # transformers' own call also works out offsets and masks, which takes much of its time.
        batch = self._tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in batch]

    def _lost(self, text: str) -> str:
        characters = list(dict.fromkeys(text))
        alone = zip(characters, self._ids(characters), strict=True)
        return "".join(c for c, ids in alone if self._unknown_id in ids) or self._unknown
