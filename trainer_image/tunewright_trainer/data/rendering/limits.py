"""How long a row may be and what of it is learnt, once the model is known."""

from dataclasses import dataclass

from transformers import PreTrainedConfig

from tunewright_api.spec.data import Data
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained

_DEFAULT_LENGTH = 2048
TEXT_ONLY = "it has an image, and the model takes only text; choose a vision-language model"


class TooLongError(UnusableRowError):
    """A prompt leaves no room for its answer."""


@dataclass(frozen=True)
class Limits:
    """The job's length and loss settings, resolved against the model."""

    length: int
    target_length: int = 0
    """Of an encoder-decoder model's answer."""
    loss_on_all: bool = False
    concatenate: bool = False
    vocabulary: int | None = None
    """How many tokens the model has an embedding for."""

    @classmethod
    def of(cls, data: Data, layout: Layout, config: PreTrainedConfig) -> "Limits":
        if config.is_encoder_decoder and layout.format == "text":
            raise _invalid(
                "An encoder-decoder model needs a prompt and an answer, and the data is read as "
                "plain text. Name them with data.columns, or choose a causal model."
            )
        if config.is_encoder_decoder and data.loss_on == "all":
            raise _invalid(
                "An encoder-decoder model does not predict its prompt. Remove data.lossOn."
            )
        if data.max_target_length and not config.is_encoder_decoder:
            raise _invalid(
                "data.maxTargetLength is for encoder-decoder models. Remove it: with this model, "
                "data.maxLength covers prompt and answer."
            )
        context = pretrained.context_length(config)
        asked = {"maxLength": data.max_length, "maxTargetLength": data.max_target_length}
        for field, value in asked.items():
            if value and context and value > context:
                raise _invalid(f"data.{field} is {value}; lower it to the model's {context}.")
        length = data.max_length or min(_DEFAULT_LENGTH, context or _DEFAULT_LENGTH)
        return cls(
            length,
            data.max_target_length or length,
            data.loss_on == "all",
            data.concatenate,
            config.get_text_config().vocab_size,
        )


def _invalid(message: str) -> JobError:
    return JobError("SettingsInvalid", message)
