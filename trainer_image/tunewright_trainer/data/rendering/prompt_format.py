"""Settles how a run's conversations become text, and which token ends an answer.

The outcome is always a chat template, which goes into the export. Whoever calls
`apply_chat_template` on that therefore builds the prompt that was trained.
"""

from collections.abc import Iterable
from contextlib import suppress

from tunewright_api.base import Record
from tunewright_api.run import digest
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.layout import DataFormat, Layout, Sample
from tunewright_trainer.data.rendering.chat_template import ChatTemplate
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.pretrained import Tokenizer

# For models that bring no template. A completion's prompt is given exactly as written.
_VERBATIM = (
    "{% for m in messages %}{{ m.content }}"
    "{% if m.role == 'system' %}{{ '\\n\\n' }}"
    "{% elif m.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
)
_HEADED = (
    "{% for m in messages %}"
    "{% if m.role == 'system' %}{{ m.content + '\\n\\n' }}"
    "{% elif m.role == 'user' %}{{ '### Instruction:\\n' + m.content + '\\n\\n' }}"
    "{% else %}{{ '### Response:\\n' + m.content + eos_token }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '### Response:\\n' }}{% endif %}"
)
_FALLBACKS: dict[DataFormat, str] = {
    "text": _VERBATIM,
    "completion": _VERBATIM,
    "alpaca": _HEADED,
    "chat": _HEADED,
}
# An encoder is given the prompt as written. Speakers are named only once both have spoken.
_FOR_AN_ENCODER = (
    "{% set named = 'assistant' in messages | map(attribute='role') %}{% for m in messages %}"
    "{% if not loop.first %}{{ '\\n\\n' }}{% endif %}"
    "{% if named and m.role != 'system' %}{{ m.role | capitalize + ': ' }}{% endif %}"
    "{{ m.content }}{% endfor %}"
)


class PromptFormat(Record):
    """All that is needed to build the same prompts again. An export records it."""

    layout: Layout
    chat_template: str
    stop_token_id: int
    answer_prefix: str = ""
    """What the template writes between its generation prompt and an answer."""
    answer_suffix: str = ""
    """What it writes between an answer and the stop token."""
    encoder_decoder: bool = False
    system_digests: tuple[str, ...] | None = None
    """Of the first training rows' system prompts, wherever those come from. Unknown in format 1."""

    @classmethod
    def choose(
        cls, layout: Layout, tokenizer: Tokenizer, stop_ids: list[int], *, encoder_decoder: bool
    ) -> "PromptFormat":
        if tokenizer.chat_template:
            text = tokenizer.get_chat_template()
        elif encoder_decoder:
            wants_eos = tokenizer.encode("a")[-1:] == [tokenizer.eos_token_id]
            text = _FOR_AN_ENCODER + "{{ eos_token }}" * wants_eos
        else:
            text = _FALLBACKS[layout.format]
        try:
            template = ChatTemplate.for_strings(tokenizer, text)
        except UnusableRowError as error:
            message = f"A question and its answer cannot be rendered, as {error}"
            raise JobError("ModelUnsupported", message) from error
        # A rendered template is tokenized without special tokens, so it has to bring the BOS.
        lacks_bos = bos_ids(tokenizer) and not template.example.lstrip().startswith(
            tokenizer.bos_token
        )
        stop_ids = stop_ids or [tokenizer.eos_token_id]
        # A document ends with the EOS, not as a turn does.
        own = None if layout.format == "text" else _turn_end(template, tokenizer, stop_ids)
        suffix, stop = own or ("", _eos(tokenizer, stop_ids))
        prefix = ""
        with suppress(UnusableRowError):  # only training needs an answer, and it says so
            prefix = template.answer_prefix()
        return cls(
            layout=layout,
            chat_template=("{{ bos_token }}" if lacks_bos else "") + template.text,
            stop_token_id=stop,
            answer_prefix="" if encoder_decoder else prefix,
            answer_suffix="" if encoder_decoder else suffix,
            encoder_decoder=encoder_decoder,
        )

    def ensure_trainable(self, tokenizer: Tokenizer) -> None:
        if self.encoder_decoder or self.layout.format == "text":
            return
        try:
            ChatTemplate(tokenizer, self.chat_template).answer_prefix()
        except UnusableRowError as error:
            message = f"The model cannot be trained, as {error}. Correct its chat_template.jinja."
            raise JobError("ModelUnsupported", message) from error


def system_digests(samples: Iterable[Sample]) -> tuple[str, ...]:
    """Each once. A row without a system message has that of the empty string."""
    firsts = (each[0] for each in samples if not isinstance(each, str))
    texts = {first["content"].strip() if first["role"] == "system" else "" for first in firsts}
    return tuple(sorted(digest(text)[:16] for text in texts))


def bos_ids(tokenizer: Tokenizer) -> list[int]:
    """The BOS, if the tokenizer puts one before a text."""
    return [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]


def _turn_end(
    template: ChatTemplate, tokenizer: Tokenizer, stop_ids: list[int]
) -> tuple[str, int] | None:
    """The first token after an answer that the model stops on, and the text before that token.

    A base model often has a template whose turn-end token it never learnt, and that an adapter
    cannot teach it. There is then none, and its real EOS is trained instead.
    """
    ends_itself = template.turn_end.strip()  # or else the next turn's first token ends the answer
    following = template.turn_end if ends_itself else template.between_turns()
    spellings = ((tokenizer.decode([token]), token) for token in stop_ids if token is not None)
    found = [
        (following.index(text), token) for text, token in spellings if text and text in following
    ]
    position, token = min(found, default=(0, None))
    if token is None or (not ends_itself and following[:position].strip()):
        return None
    return following[:position], token


def _eos(tokenizer: Tokenizer, stop_ids: list[int]) -> int:
    eos: int | None = tokenizer.eos_token_id if tokenizer.eos_token_id in stop_ids else stop_ids[0]
    if eos is None:
        message = "The model has no EOS token, so it could not learn to stop. Set eos_token."
        raise JobError("ModelUnsupported", message)
    return eos
