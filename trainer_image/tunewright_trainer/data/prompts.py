"""Settles how a run's conversations become text, and which token ends an answer.

The outcome is always a chat template, which goes into the export. Whoever calls
`apply_chat_template` on that therefore builds the prompt that was trained.
"""

from functools import partial

from jinja2 import TemplateError

from tunewright_api.base import Record
from tunewright_trainer.data.layout import Format, Layout
from tunewright_trainer.errors import JobError
from tunewright_trainer.pretrained import Tokenizer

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
_FALLBACKS: dict[Format, str] = {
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

_PROBE = [{"role": "user", "content": "Question"}, {"role": "assistant", "content": "Answer42"}]


class PromptFormat(Record):
    layout: Layout
    chat_template: str
    stop_token_id: int
    answer_prefix: str = ""
    """The space that some templates put before an answer, but not at the end of a prompt."""
    encoder_decoder: bool = False

    @classmethod
    def choose(
        cls, layout: Layout, tokenizer: Tokenizer, stop_ids: list[int], *, encoder_decoder: bool
    ) -> "PromptFormat":
        if tokenizer.chat_template:
            template = tokenizer.get_chat_template()
        elif encoder_decoder:
            wants_eos = tokenizer.encode("a")[-1:] == [tokenizer.eos_token_id]
            template = _FOR_AN_ENCODER + "{{ eos_token }}" * wants_eos
        else:
            template = _FALLBACKS[layout.format]
        try:
            render = partial(tokenizer.apply_chat_template, chat_template=template, tokenize=False)
            text, prompt = render(_PROBE), render(_PROBE[:1], add_generation_prompt=True)
        except TemplateError as error:
            message = f"The model's chat template fails on a question and its answer: {error}"
            raise JobError("ModelUnsupported", message) from error
        # A rendered template is tokenized without special tokens, so it has to bring the BOS.
        if bos_ids(tokenizer) and not text.lstrip().startswith(tokenizer.bos_token):
            template = "{{ bos_token }}" + template
        before, _, after = text.rpartition(_PROBE[-1]["content"])
        turn_end = tokenizer.encode(after.strip(), add_special_tokens=False)[:1]
        if layout.format == "text":  # a document ends with the EOS, not as a turn does
            turn_end = []
        gap = before.removeprefix(prompt)
        return cls(
            layout=layout,
            chat_template=template,
            stop_token_id=_stop_token(turn_end, tokenizer.eos_token_id, stop_ids),
            answer_prefix=gap if gap.isspace() else "",
            encoder_decoder=encoder_decoder,
        )


def bos_ids(tokenizer: Tokenizer) -> list[int]:
    """The BOS, if the tokenizer puts one before a text."""
    return [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]


def _stop_token(turn_end: list[int], eos: int | None, stop_ids: list[int]) -> int:
    """The template's own, if the model stops on it.

    A base model often has a template whose turn-end token it never learnt, and that an adapter
    cannot teach it. Its real EOS is trained instead.
    """
    for candidate in (*turn_end, eos, *stop_ids):
        if candidate is not None and (candidate in stop_ids if stop_ids else candidate == eos):
            return candidate
    message = "The model has no EOS token, so it could not learn to stop. Set eos_token."
    raise JobError("ModelUnsupported", message)
