"""Tokenizes many texts at once, adding no special token, and notices what it cannot spell."""

from collections.abc import Iterator
from os.path import commonprefix

from tunewright_trainer.pretrained import Tokenizer


class Speller:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._unknown, self._unknown_id = tokenizer.unk_token, tokenizer.unk_token_id
        self._special = [t.content for t in tokenizer.added_tokens_decoder.values() if t.special]
        # This call also clears any padding and truncation that tokenizer.json asks for.
        self._newline: list[int] = tokenizer.encode("\n", add_special_tokens=False)

    def shared_start(self, texts: list[str]) -> tuple[int, list[int]]:
        """How many characters of all `texts` need tokenizing only once, and their ids.

        That is mostly the system prompt. The cut is before a special token, where the tokenizer
        cuts too, and it is tried on one text to be sure.
        """
        shared = commonprefix(texts)  # noqa: RUF071 (characters are meant)
        cut = max((shared.rfind(token) for token in self._special), default=0)
        if cut > 0:
            start, rest, whole = self._ids([shared[:cut], texts[0][cut:], texts[0]])
            if start + rest == whole and self._unknown_id not in start:
                return cut, start
        return 0, []

    def spell(self, texts: list[tuple[str, bool]]) -> Iterator[tuple[list[int], str]]:
        """Each text's ids, and its characters that became the unknown token.

        A text that is flagged continues another, and so does without the space that
        SentencePiece puts at the start. It is tokenized behind a line break to that end.
        """
        found = self._ids([f"\n{text}" if continues else text for text, continues in texts])
        lead = len(self._newline)
        for (text, continues), ids in zip(texts, found, strict=True):
            if continues:
                ids = ids[lead:] if ids[:lead] == self._newline else self._ids([text])[0]
            lossy = self._unknown and ids.count(self._unknown_id) > text.count(self._unknown)
            yield ids, self._lost(text) if lossy else ""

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
