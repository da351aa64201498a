"""Turns a conversation into token ids, and says which of them the model is to learn.

Context and answers are tokenized apart. Tokenizing the whole text and masking by the prompt's
length goes wrong wherever a token spans the border; and at inference, too, the prompt is alone.
"""

import re
from typing import NamedTuple
from uuid import uuid4

from jinja2 import TemplateError

from tunewright_trainer.data.formats import Message, UnusableRowError
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.pretrained import Tokenizer

_SLOT = uuid4().hex
"""Stands in for an earlier answer while the template is rendered. No template marks those."""


class Encoded(NamedTuple):
    input_ids: list[int]
    supervised: list[bool]
    truncated: bool


class Encoder:
    def __init__(self, tokenizer: Tokenizer, prompts: PromptFormat, max_length: int) -> None:
        self._tokenizer, self._prompts, self._max_length = tokenizer, prompts, max_length
        self._stop_text = tokenizer.convert_ids_to_tokens(prompts.stop_token_id)
        self._newline = self._tokenize("\n")

    def encode(self, messages: list[Message]) -> Encoded:
        answers = [message["content"] for message in messages if message["role"] == "assistant"]
        contexts = self._contexts(messages[:-1])
        if len(contexts) != len(answers):
            raise UnusableRowError("the model's chat template leaves out an earlier answer")
        ids: list[int] = []
        supervised: list[bool] = []

        def add(tokens: list[int], *, learn: bool) -> None:
            ids.extend(tokens)
            supervised.extend([learn] * len(tokens))

        stop = [self._prompts.stop_token_id]
        add(self._tokenize(contexts[0]), learn=False)
        prompt_length = len(ids)
        for answer, following in zip(answers, [*contexts[1:], self._stop_text], strict=True):
            text = self._prompts.answer_prefix + answer.removesuffix(self._stop_text)
            add(self._continuation(text), learn=True)
            if turn_end := re.match(rf"\s*{re.escape(self._stop_text)}", following):
                add(stop, learn=True)
                following = following[turn_end.end() :]
            add(self._continuation(following), learn=False)

        limit = self._max_length
        if prompt_length >= limit:
            raise UnusableRowError(f"the prompt takes {prompt_length} tokens; maxLength is {limit}")
        if not prompt_length:
            raise UnusableRowError("the prompt has no tokens")
        # A cut answer gets no stop token, or the model would learn to stop in mid-sentence.
        return Encoded(ids[:limit], supervised[:limit], truncated=len(ids) > limit)

    def _contexts(self, history: list[Message]) -> list[str]:
        """The text before each answer, back to the one before it."""
        slotted = [{**m, "content": _SLOT} if m["role"] == "assistant" else m for m in history]
        try:
            text: str = self._tokenizer.apply_chat_template(
                slotted,
                chat_template=self._prompts.chat_template,
                add_generation_prompt=True,
                tokenize=False,
            )
        except TemplateError as error:
            raise UnusableRowError(f"the model's chat template refuses it: {error}") from error
        return text.replace(self._prompts.answer_prefix + _SLOT, _SLOT).split(_SLOT)

    def _continuation(self, text: str) -> list[int]:
        """Without the space that SentencePiece puts at the start of a text."""
        if not text:
            return []
        ids, lead = self._tokenize(f"\n{text}"), len(self._newline)
        return ids[lead:] if ids[:lead] == self._newline else self._tokenize(text)

    def _tokenize(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))
