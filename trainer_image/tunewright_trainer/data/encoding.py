"""Turns samples into token ids, and says which of them the model is to learn.

Context and answers are tokenized apart. Tokenizing the whole text and masking by the prompt's
length goes wrong wherever a token spans the border; and at inference, too, the prompt is alone.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple
from uuid import uuid4

from jinja2 import TemplateError

from tunewright_trainer.data.cells import UnusableRowError
from tunewright_trainer.data.layout import Sample
from tunewright_trainer.data.limits import Limits
from tunewright_trainer.data.prompts import PromptFormat, bos_ids
from tunewright_trainer.data.speller import Speller
from tunewright_trainer.data.turns import Message
from tunewright_trainer.pretrained import Tokenizer

_SLOT = uuid4().hex
"""Stands in for an earlier answer while the template is rendered. No template marks those."""


class Encoded(NamedTuple):
    """For an encoder-decoder model, what is not supervised is the encoder's input."""

    input_ids: list[int]
    supervised: list[bool]
    truncated: bool = False
    unspellable: str = ""
    """The characters that became the unknown token."""


class _Piece(NamedTuple):
    content: str | list[int]
    learn: bool
    continues: bool = False


class Encoder:
    def __init__(self, tokenizer: Tokenizer, prompts: PromptFormat, limits: Limits) -> None:
        self.tokenizer, self._prompts, self._limits = tokenizer, prompts, limits
        self._speller = Speller(tokenizer)
        self._bos, self._stop = bos_ids(tokenizer), [prompts.stop_token_id]
        self._bos_text = tokenizer.bos_token if self._bos else ""
        self._stop_text = tokenizer.convert_ids_to_tokens(prompts.stop_token_id)
        self.why_cut = (
            f"the answer runs past maxTargetLength, {limits.target_length}"
            if prompts.encoder_decoder
            else f"it runs past maxLength, {limits.length}"
        )
        self._turn_end = re.compile(rf"\s*{re.escape(self._stop_text)}")

    def encode(self, samples: list[Sample]) -> list[Encoded | UnusableRowError]:
        rows = list(self._in_pieces(samples))
        spelt = self._spell(rows)
        return [self._joined(row, spelt) if isinstance(row, list) else row for row in rows]

    def prompts(self, samples: list[Sample]) -> list[list[int] | UnusableRowError]:
        """The ids that `encode` puts before each last answer, or before a text's end, uncut."""
        rows = [
            row[: 1 if self._prompts.encoder_decoder else 2 if isinstance(sample, str) else -2]
            if isinstance(row, list)
            else row
            for sample, row in zip(samples, self._in_pieces(samples), strict=True)
        ]
        spelt = self._spell(rows)

        def ids(piece: _Piece) -> list[int]:
            return next(spelt)[0] if isinstance(piece.content, str) else piece.content

        return [list(chain(*map(ids, row))) if isinstance(row, list) else row for row in rows]

    def _spell(
        self, rows: list[list[_Piece] | UnusableRowError]
    ) -> Iterator[tuple[list[int], str]]:
        pieces = [piece for row in rows if isinstance(row, list) for piece in row]
        return self._speller.spell(
            [(piece.content, piece.continues) for piece in pieces if isinstance(piece.content, str)]
        )

    def _in_pieces(self, samples: list[Sample]) -> Iterator[list[_Piece] | UnusableRowError]:
        histories = self._render([each for each in samples if not isinstance(each, str)])
        openings = [text.partition(_SLOT)[0] for text in histories if isinstance(text, str)]
        cut, shared = self._speller.shared_start(openings)
        rendered = iter(histories)
        for sample in samples:
            if isinstance(sample, str):
                yield self._document(sample)
            elif isinstance(history := next(rendered), UnusableRowError):
                yield history
            elif self._prompts.encoder_decoder:
                yield self._source_and_target(history, sample[-1])
            else:
                yield self._conversation(shared, history[cut:], sample)

    def _render(self, conversations: list[list[Message]]) -> list[str | UnusableRowError]:
        """Each up to where its last answer begins."""
        if not conversations:
            return []
        slot = {} if self._prompts.encoder_decoder else {"content": _SLOT}
        try:
            texts: list[str | UnusableRowError] = self.tokenizer.apply_chat_template(
                [
                    [m | slot if m["role"] == "assistant" else m for m in c[:-1]]
                    for c in conversations
                ],
                chat_template=self._prompts.chat_template,
                add_generation_prompt=True,
                tokenize=False,
            )
        except TemplateError as error:
            if len(conversations) == 1:
                return [UnusableRowError(f"the model's chat template refuses it: {error}")]
            return [text for each in conversations for text in self._render([each])]
        return texts

    def _without_stop(self, text: str) -> str:
        """People often add it themselves."""
        before, stop, after = text.rpartition(self._stop_text)
        return before if stop and not after.strip() else text

    def _document(self, text: str) -> list[_Piece]:
        bare = self._without_stop(text.removeprefix(self._bos_text))
        return [_Piece(self._bos, True), _Piece(bare, True), _Piece(self._stop, True)]

    def _source_and_target(self, history: str, answer: Message) -> list[_Piece]:
        bos = [] if self.tokenizer.chat_template else self._bos  # BART's targets begin with one
        target = self._without_stop(answer["content"])
        return [_Piece(history, False), *(_Piece(part, True) for part in (bos, target, self._stop))]

    def _conversation(
        self, start: list[int], history: str, messages: list[Message]
    ) -> list[_Piece] | UnusableRowError:
        prefix = self._prompts.answer_prefix
        first, *contexts = history.replace(prefix + _SLOT, _SLOT).split(_SLOT)
        answers = [message for message in messages if message["role"] == "assistant"]
        if len(contexts) != len(answers) - 1:
            return UnusableRowError("the model's chat template leaves out an earlier answer")
        pieces = [_Piece(start, False), _Piece(first, False)]
        for answer, following in zip(answers, [*contexts, self._stop_text], strict=True):
            learn = answer.get("learn", True)
            text = prefix + self._without_stop(answer["content"])
            pieces.append(_Piece(text, learn, continues=True))
            if turn_end := self._turn_end.match(following):
                pieces.append(_Piece(self._stop, learn))
                following = following[turn_end.end() :]
            if following:
                pieces.append(_Piece(following, False, continues=True))
        return pieces

    def _joined(
        self, pieces: list[_Piece], spelt: Iterator[tuple[list[int], str]]
    ) -> Encoded | UnusableRowError:
        ids: list[int] = []
        supervised: list[bool] = []
        unspellable = ""
        for piece in pieces:
            tokens, lost = next(spelt) if isinstance(piece.content, str) else (piece.content, "")
            ids += tokens
            supervised += [piece.learn] * len(tokens)
            unspellable += lost

        limits, prompt = self._limits, supervised.index(True)
        if self._prompts.encoder_decoder:
            fits, end = prompt <= limits.length, prompt + limits.target_length
        else:
            fits, end = prompt < limits.length, len(ids) if limits.concatenate else limits.length
        if not fits:
            return UnusableRowError(
                f"the prompt takes {prompt} tokens; maxLength is {limits.length}"
            )
        if len(ids) < 2 or not (prompt or self._prompts.layout.format == "text"):
            return UnusableRowError("the tokenizer leaves nothing of it")
        if limits.loss_on_all:
            supervised = [True] * len(ids)
        supervised[0] = False  # nothing comes before it to predict it from
        # A cut answer gets no stop token, or the model would learn to stop in mid-sentence.
        return Encoded(
            ids[:end], supervised[:end], len(ids) > end, "".join(dict.fromkeys(unspellable))
        )
