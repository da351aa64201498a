"""Renders rows for a vision-language model, as its processor's `apply_chat_template` does.

The template gets an image part in the place of each label, and the token that it writes for one
gives way to the processor's placeholder. From there on it is text like any other.
"""

from collections.abc import Sequence
from copy import copy
from itertools import chain, takewhile
from threading import RLock
from typing import NamedTuple, cast

import numpy as np

from tunewright_api.base import Json
from tunewright_trainer.data.examples import MaskedIds
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import (
    ChatMessage,
    Conversation,
    RatedConversation,
    Sample,
)
from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.data.rendering.limits import Limits, TooLongError
from tunewright_trainer.data.rendering.message_format import MessageFormat
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.data.rendering.renderer import Prompt, RenderedRow, Renderer
from tunewright_trainer.models.images import LABEL, Image, UnusableImageError
from tunewright_trainer.models.pretrained import Pretrained, Tokenizer, is_multimodal
from tunewright_trainer.models.processor import Processor

_ONE_THREAD = RLock()
"""Chunks are tokenized in several, and a processor changes its tokenizer's settings."""


def renderer_of(
    model: Pretrained, tokenizer: Tokenizer, prompts: PromptFormat, limits: Limits
) -> Renderer:
    if is_multimodal(model.config) and getattr(model.config, "image_token_id", None) is not None:
        return ImageRenderer(model, tokenizer, prompts, limits)
    return Renderer(tokenizer, prompts, limits)


class ImageCost(NamedTuple):
    """What the model is given for an image."""

    tokens: int
    pixels: int
    """With its tiles and their padding."""


class ImageRenderer(Renderer):
    """It loads the processor at the first image."""

    def __init__(
        self, model: Pretrained, tokenizer: Tokenizer, prompts: PromptFormat, limits: Limits
    ) -> None:
        super().__init__(tokenizer, prompts, limits)
        self._model, self._id = model.processor_source, model.config.image_token_id
        self._slots = dict[tuple[int, int], tuple[int, int, int, ImageCost]]()

    @property
    def processor(self) -> Processor:
        with _ONE_THREAD:
            return self.format.processor(*self._model)

    def encode(self, samples: list[Sample]) -> list[RenderedRow | UnusableRowError]:
        return list(map(self._row, samples, super().encode(samples)))

    def prompts(self, samples: list[Sample]) -> list[Prompt | UnusableRowError]:
        return list(map(self._prompt, samples, super().prompts(samples)))

    def unexpanded(self, chat: Conversation) -> list[int]:
        """The ids of its prompt, with the template's own token for each image."""
        vars(plain := copy(self))["placeholder"] = lambda _: self.processor.token
        return cast(Prompt, plain.prompts([chat])[0]).ids

    def cost(self, image: Image) -> ImageCost:
        return self._measured(image)[-1]

    def share_of(self, images: Sequence[Image]) -> str:
        if not (tokens := sum(self.cost(each).tokens for each in images)):
            return ""
        return f". Its images take {tokens}: raise data.maxLength, or lower data.images.maxPixels"

    def placeholder(self, image: Image) -> str:
        try:
            with _ONE_THREAD:
                if self.processor.count(self._id, image.size) == 1:  # on which some towers crash
                    raise UnusableImageError("is so small that it makes a single token")
                return self.processor.placeholder(image.size)
        except UnusableImageError as error:
            raise UnusableRowError(f"an image {error}") from None

    def refuse_token_in(self, text: str) -> None:
        for token in (self.processor.token, self.tokenizer.convert_ids_to_tokens(self._id)):
            if token in text:
                raise _spelt(token)

    def _format_of(self, chat: Conversation) -> MessageFormat:
        found = self.message_format(chat.template_args)
        if not chat.images:
            return found
        answers = [each for each in chat.messages if each["role"] == "assistant"]
        is_rated = isinstance(chat, RatedConversation)
        if _shown(chat, answers) or (is_rated and _opening(chat) != _shown(chat, chat.messages)):
            raise UnusableRowError("an answer has an image, and the model writes only text")
        (found := copy(found)).template = _ImageTemplate(found.template, chat.images, self)
        return found

    def _row(
        self, sample: Sample, row: RenderedRow | UnusableRowError
    ) -> RenderedRow | UnusableRowError:
        if isinstance(sample, str) or not sample.images:
            is_spelt = isinstance(row, RenderedRow) and any(
                self._id in each.input_ids for each in row.sequences
            )
            return _spelt(self.tokenizer.convert_ids_to_tokens(self._id)) if is_spelt else row
        if isinstance(row, TooLongError):
            return TooLongError(f"{row}{self.share_of(_opening(sample))}")
        if isinstance(row, UnusableRowError):
            return row
        images = _shown(sample, sample.messages)
        return row._replace(sequences=[self._with_images(each, images) for each in row.sequences])

    def _prompt(
        self, sample: Sample, prompt: Prompt | UnusableRowError
    ) -> Prompt | UnusableRowError:
        if isinstance(prompt, UnusableRowError):
            return prompt
        if isinstance(sample, Conversation) and sample.images:
            return prompt._replace(images=_shown(sample, sample.messages))
        is_spelt = self._id in prompt.ids
        return _spelt(self.tokenizer.convert_ids_to_tokens(self._id)) if is_spelt else prompt

    def _with_images(self, sequence: MaskedIds, images: tuple[Image, ...]) -> MaskedIds:
        """It has the first few of its row's, each whole: only an answer is ever cut."""
        slots = np.flatnonzero(np.array(sequence.input_ids) == self._id)
        supervised, count = np.frombuffer(sequence.supervised, np.uint8).copy(), 0
        while len(slots):
            own, before, after, _ = self._measured(images[count])
            supervised[slots[0] - before : slots[own - 1] + after + 1] = 0
            slots, count = slots[own:], count + 1
        return MaskedIds(sequence.input_ids, supervised.tobytes(), images[:count])

    def _measured(self, image: Image) -> tuple[int, int, int, ImageCost]:
        """How many of its tokens its features replace, and how many stand before and after those.
        White space at either end may merge with the text's."""
        if image.size not in self._slots:
            with _ONE_THREAD:
                text, pixels = self.placeholder(image), self.processor.pixel_count(image.size)
                ids = self.tokenizer.encode(text.strip(), add_special_tokens=False, verbose=False)
            edges = ids.index(self._id), ids[::-1].index(self._id)
            self._slots[image.size] = ids.count(self._id), *edges, ImageCost(len(ids), pixels)
        return self._slots[image.size]


class _ImageTemplate(ChatTemplate):
    """For one row."""

    def __init__(self, plain: ChatTemplate, images: dict[str, Image], owner: ImageRenderer) -> None:
        vars(self).update(vars(plain))
        self._images, self._owner = images, owner

    def render(
        self, messages: list[Json], tools: Sequence[Json] = (), *, generation_prompt: bool = False
    ) -> str:
        as_text = super().render(messages, tools, generation_prompt=generation_prompt)
        self._owner.refuse_token_in(as_text)
        labels = [label for each in messages for label in self._labels(each.get("content", ""))]
        if not labels:
            return as_text
        messages = list(map(self._in_parts, messages))
        text = super().render(messages, tools, generation_prompt=generation_prompt)
        first, *rest = text.split(self._owner.processor.token)
        if len(rest) != len(labels):
            problem = f"the chat template writes {len(rest)} of its {len(labels)} image(s)"
            raise UnusableRowError(
                f"{problem}; move them to a user's turn, or set data.chatTemplate"
            )
        if self._labels(as_text) != labels:
            problem = "the chat template changes the order of its images"
            raise UnusableRowError(f"{problem}; put tools' results in the order of their calls")
        placeholders = (self._owner.placeholder(self._images[each]) for each in labels)
        return first + "".join(chain(*zip(placeholders, rest, strict=True)))

    def _labels(self, text: str) -> list[str]:
        return [each for each in LABEL.findall(text) if each in self._images]

    def _in_parts(self, message: Json) -> Json:
        if not self._labels(content := message.get("content", "")):
            return message
        parts = [
            {"type": "image"} if each in self._images else {"type": "text", "text": each}
            for each in filter(None, LABEL.split(content))
        ]
        return message | {"content": parts}


def _shown(chat: Conversation, messages: Sequence[ChatMessage]) -> tuple[Image, ...]:
    labels = (label for each in messages for label in LABEL.findall(each["content"]))
    return tuple(chat.images[each] for each in labels if each in chat.images)


def _opening(chat: Conversation) -> tuple[Image, ...]:
    """Those before the first answer that is learnt."""
    given = takewhile(lambda m: m["role"] != "assistant" or not m.get("learn", True), chat.messages)
    return _shown(chat, list(given))


def _spelt(token: str) -> UnusableRowError:
    return UnusableRowError(f"its text has {token}, which the model takes for an image; remove it")
