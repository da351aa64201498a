"""Gives a classifier the tokens that `tokenizer(text, truncation=True)` gives, with no template.

In a row to train on, the numbers of its labels follow the text, as the supervised part.
"""

import json
from collections.abc import Callable, Iterator

from tunewright_trainer.data.examples import MaskedIds
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import Conversation, Sample
from tunewright_trainer.data.formats.labelled import label, labels_in, text_of
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.prompt_hashes import PromptKeys, hash_of, keys_of
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.rendering.renderer import Prompt, RenderedRow, Renderer
from tunewright_trainer.data.rendering.tokenizer import TextPiece, TokenIds
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.pretrained import Tokenizer

UNKNOWN_LABEL = "no training row has its label"
KeysOf = Callable[[Sample, Layout], PromptKeys]


class TextRenderer(Renderer):
    """For a `PromptFormat` that has a head."""

    def __init__(self, tokenizer: Tokenizer, prompts: PromptFormat, limits: Limits) -> None:
        super().__init__(tokenizer, prompts, limits)
        assert prompts.head
        self.head = prompts.head
        self._numbers = {label(text): n for n, text in enumerate(self.head.labels)}
        whole, bare = tokenizer.encode("a"), tokenizer.encode("a", add_special_tokens=False)
        start = whole.index(bare[0])
        self._before, self._after = whole[:start], whole[start + len(bare) :]
        if (room := limits.length - len(whole) + len(bare)) < 1:
            message = f"data.maxLength is {limits.length}, which leaves no room for a text."
            raise JobError("SettingsInvalid", f"{message} Raise it.")
        self._room = room

    def encode(self, samples: list[Sample]) -> list[RenderedRow | UnusableRowError]:
        return list(map(self._row, samples, self._tokens(samples)))

    def prompts(self, samples: list[Sample]) -> list[Prompt | UnusableRowError]:
        """One that is `cut` has been truncated, as in training."""
        return [Prompt(each.ids, each.cut, []) for each in self._tokens(samples)]

    def keys_of(self, sample: Sample, layout: Layout) -> PromptKeys:
        [text], (whole, parts) = self._tokens([sample]), keys_of(sample, layout)
        return PromptKeys(whole, parts + self._keys(text.ids))

    def _keys(self, ids: list[int]) -> tuple[int, ...]:
        """Texts that differ only past the truncation are one to the model. Exports keep these."""
        return (hash_of(str(ids).encode()),) if len(ids) == self.limits.length else ()

    def _tokens(self, samples: list[Sample]) -> Iterator[TokenIds]:
        for ids, unknown, cut in self._batch_tokenizer.encode(
            [TextPiece(text_of(each)) for each in samples]
        ):
            kept = [*self._before, *ids[: self._room], *self._after]
            yield TokenIds(kept, unknown, cut or len(ids) > self._room)

    def _row(self, sample: Sample, text: TokenIds) -> RenderedRow | UnusableRowError:
        assert isinstance(sample, Conversation)
        named = set(map(label, labels_in(sample.messages[-1]["content"])))
        numbers = sorted(self._numbers[each] for each in named & self._numbers.keys())
        if not text.ids:
            return UnusableRowError("it has no tokens")
        if not (self.head.multi_label or len(named) == 1):
            return UnusableRowError("it has a list of labels, and the training rows have one each")
        if len(numbers) < len(named):
            return UnusableRowError(UNKNOWN_LABEL)
        sequence = MaskedIds(text.ids + numbers, bytes(len(text.ids)) + b"\1" * len(numbers))
        source = json.dumps([text_of(sample), numbers], ensure_ascii=False)
        keys = self._keys(text.ids)
        return RenderedRow([sequence], text.cut, text.unknown, [], False, source=source, keys=keys)


def keys_as_read(prompts: PromptFormat, tokenizer: Callable[[], Tokenizer]) -> KeysOf:
    """A classifier also knows a text by the tokens that its training would keep."""
    longest = prompts.head and prompts.head.max_length
    return TextRenderer(tokenizer(), prompts, Limits(longest)).keys_of if longest else keys_of
