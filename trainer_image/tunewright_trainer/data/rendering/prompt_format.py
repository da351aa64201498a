"""Settles how a run's conversations become text, and which token ends an answer.

The outcome is always a chat template, which goes into the export. Whoever calls
`apply_chat_template` on that therefore builds the prompt that was trained.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tunewright_api.base import Json, Record
from tunewright_api.run import digest
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import Sample
from tunewright_trainer.data.formats.layout import DataFormat, Layout
from tunewright_trainer.data.rendering import template_text
from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.data.rendering.message_format import MessageFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.head import Head
from tunewright_trainer.models.pretrained import Tokenizer, add_tokens, with_special_tokens
from tunewright_trainer.models.processor import Processor, processor_of


class TemplateChoice(NamedTuple):
    """What `data.chatTemplate` and `data.chatTemplateArgs` come to."""

    text: str | None = None
    """Unless it is the model's own."""
    response_template: Json | None = None
    arguments: Json = {}  # noqa: RUF012 (it is not written to)


_OWN_TEMPLATE = TemplateChoice()


class PromptFormat(Record):
    """All that is needed to build the same prompts again. An export records it."""

    layout: Layout
    chat_template: str
    response_template: Json | None = None
    """For transformers' `parse_response`, if the chat template's owner has one."""
    stop_token_id: int
    call_stop_token_id: int | None = None
    """What ends a turn that calls tools, if the template has a token for that."""
    answer_prefix: str = ""
    """What the template writes between its generation prompt and an answer."""
    answer_suffix: str = ""
    """What it writes between an answer and the stop token."""
    encoder_decoder: bool = False
    added_tokens: tuple[str, ...] = ()
    """Those of `model.addTokens`."""
    special_tokens: dict[str, str] | None = None
    """By their roles, those in which a continued adapter's tokenizer differs from its base's."""
    system_digests: tuple[str, ...] | None = None
    """Of the first training rows' system prompts, wherever those come from. Unknown in format 1."""
    head: Head | None = None
    """That of a classifier, which has no use for a chat template or a stop token."""
    has_images: bool | None = None
    """Set if any of the job's rows has one."""
    has_tools: bool | None = None
    """Set if any of the first training rows offers one."""
    max_pixels: int | None = None
    """`data.images.maxPixels`, or that of the job which made the starting model."""

    def processor(self, folder: Path, name: str, adapter: Path | None = None) -> Processor:
        """Given the settings of a whole model: for an adapter, those of its base."""
        return processor_of(folder, name, self.max_pixels, adapter)

    @property
    def has_label_lists(self) -> bool:
        return bool(self.head and self.head.multi_label)

    @classmethod
    def of_classifier(cls, layout: Layout, head: Head) -> "PromptFormat":
        template = template_text.FOR_AN_ENCODER
        return cls(layout=layout, chat_template=template, stop_token_id=0, head=head)

    @classmethod
    def choose(
        cls,
        layout: Layout,
        tokenizer: Tokenizer,
        stop_ids: list[int],
        *,
        encoder_decoder: bool,
        choice: TemplateChoice = _OWN_TEMPLATE,
        has_turns: bool = False,
    ) -> "PromptFormat":
        """`has_turns` says that chats are mixed in, whose roles any template must mark."""
        rows: DataFormat = "chat" if has_turns else layout.format
        text = choice.text or _own_template(rows, tokenizer, encoder_decoder)
        try:
            text = template_text.with_defaults(text, choice.arguments)
            template = template_text.for_strings(text, tokenizer.special_tokens_map)
        except UnusableRowError as error:
            message = f"A question and its answer cannot be rendered, as {error}."
            if choice.text or choice.arguments:
                field = "chatTemplate" if choice.text else "chatTemplateArgs"
                raise JobError("SettingsInvalid", f"{message} Correct data.{field}.") from error
            raise JobError("ModelUnsupported", f"{message} Set data.chatTemplate.") from error
        # A rendered template is tokenized without special tokens, so it has to bring the BOS.
        lacks_bos = bos_ids(tokenizer) and not template.example.lstrip().startswith(
            tokenizer.bos_token
        )
        stop_ids = stop_ids or [tokenizer.eos_token_id]
        stops = {tokenizer.decode([token]): token for token in stop_ids if token is not None}
        stops.pop("", None)
        # A document ends with the EOS, not as a turn does.
        own = None if layout.format == "text" else _turn_end(template, stops)
        suffix, stop = own or ("", _eos(tokenizer, stop_ids))
        prefix = ""
        with suppress(UnusableRowError):  # only training needs an answer, and it says so
            prefix = template.answer_prefix()
        response_template = choice.response_template if choice.text else tokenizer.response_template
        return cls(
            layout=layout,
            chat_template=("{{ bos_token }}" if lacks_bos else "") + template.text,
            response_template=response_template,
            stop_token_id=stop,
            call_stop_token_id=_call_end(template, stops),
            answer_prefix="" if encoder_decoder else prefix,
            answer_suffix="" if encoder_decoder else suffix,
            encoder_decoder=encoder_decoder,
        )

    def ensure_trainable(self, tokenizer: Tokenizer) -> None:
        if self.encoder_decoder or self.layout.format == "text":
            return
        try:
            ChatTemplate(self.chat_template, tokenizer.special_tokens_map).answer_prefix()
        except UnusableRowError as error:
            fix = "Set data.chatTemplate to a corrected template."
            raise JobError(
                "ModelUnsupported", f"The model cannot be trained, as {error}. {fix}"
            ) from error

    def applied_to(self, tokenizer: Tokenizer) -> Tokenizer:
        """The base model's tokenizer, changed into the export's."""
        if self.head:
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(self.head.pad_token_id)
            tokenizer.padding_side = tokenizer.truncation_side = "right"
            tokenizer.model_max_length, tokenizer.chat_template = self.head.max_length, None
            tokenizer("", truncation=True)  # tokenizer.json keeps the settings of the last call
            return tokenizer
        add_tokens(tokenizer, self.added_tokens)
        tokenizer.chat_template = self.chat_template
        tokenizer.response_template = self.response_template
        return with_special_tokens(tokenizer, self.special_tokens)


def _own_template(rows: DataFormat, tokenizer: Tokenizer, encoder_decoder: bool) -> str:
    if tokenizer.chat_template:
        return template_text.one_template(tokenizer.chat_template, "The model")
    if not encoder_decoder:
        return template_text.FALLBACKS[rows]
    wants_eos: bool = tokenizer.encode("a")[-1:] == [tokenizer.eos_token_id]
    return template_text.FOR_AN_ENCODER + "{{ eos_token }}" * wants_eos


def system_digests(samples: Iterable[Sample]) -> tuple[str, ...]:
    """Each once. A row without a system message has that of the empty string."""
    firsts = (each.messages[0] for each in samples if not isinstance(each, str))
    texts = {first["content"].strip() if first["role"] == "system" else "" for first in firsts}
    return tuple(sorted(digest(text)[:16] for text in texts))


def bos_ids(tokenizer: Tokenizer) -> list[int]:
    """The BOS, if the tokenizer puts one before a text."""
    return [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]


def _turn_end(template: ChatTemplate, stops: dict[str, int]) -> tuple[str, int] | None:
    """The first token after an answer that the model stops on, and the text before that token.

    A base model often has a template whose turn-end token it never learnt, and that an adapter
    cannot teach it. There is then none, and its real EOS is trained instead.
    """
    ends_itself = template.turn_end.strip()  # or else the next turn's first token ends the answer
    following = template.turn_end if ends_itself else template.between_turns()
    found = [(following.index(text), token) for text, token in stops.items() if text in following]
    position, token = min(found, default=(0, None))
    if token is None or (not ends_itself and following[:position].strip()):
        return None
    return following[:position], token


def _call_end(template: ChatTemplate, stops: dict[str, int]) -> int | None:
    """A token that the model stops on, at the end of a call or at the start of its result."""
    messages = MessageFormat(template)
    if messages.call_end.strip():
        return None
    turn, result = messages.around_call_end()
    found = (t for text, t in stops.items() if turn.endswith(text) or result.startswith(text))
    return next(found, None)


def _eos(tokenizer: Tokenizer, stop_ids: list[int]) -> int:
    eos: int | None = tokenizer.eos_token_id if tokenizer.eos_token_id in stop_ids else stop_ids[0]
    if eos is None:
        message = "The model has no EOS token, so it could not learn to stop. Set eos_token."
        raise JobError("ModelUnsupported", message)
    return eos
