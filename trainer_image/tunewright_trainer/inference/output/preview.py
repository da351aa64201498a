"""The first few rows with their answers, for a person to look at.

They stay in the run directory. A status can be read by people who may not read the data.
"""

from collections.abc import Mapping
from typing import Self

from tunewright_api.base import Record
from tunewright_api.status import shorten
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.inference.answer import Answer
from tunewright_trainer.inference.inputs import InputRow
from tunewright_trainer.models.images import Image
from tunewright_trainer.storage.artifacts import JsonArtifact

_ROWS = 20
_CHARACTERS = 300
_THUMBNAILS, _PIXELS = 4, 200 * 200


def thumbnails(images: Mapping[str, Image]) -> list[str]:
    return [each.data_url(_PIXELS, small=True) for each in [*images.values()][:_THUMBNAILS]]


class PreviewRow(Record):
    """One prompt with its prediction."""

    prompt: str | None = None
    """The last message, or the text."""
    prediction: str | None = None
    reference: str | None = None
    error: str | None = None
    thumbnails: list[str] | None = None


class PredictionPreview(JsonArtifact):
    """The rows that `run` and the report show."""

    file_name = "examples.json"

    rows: list[PreviewRow]

    @classmethod
    def of(cls, inputs: list[InputRow], answers: list[Answer]) -> Self:
        rows = []
        for (sample, _, reference), answer in zip(inputs[:_ROWS], answers, strict=False):
            texts = {
                "prompt": sample.messages[-2]["content"]
                if isinstance(sample, Conversation)
                else sample,
                "prediction": answer.prediction,
                "reference": reference,
                "error": answer.error,
            }
            shown = {name: shorten(text, _CHARACTERS) for name, text in texts.items() if text}
            images = sample.images if isinstance(sample, Conversation) else {}
            rows.append(PreviewRow(**shown, thumbnails=thumbnails(images) or None))
        return cls(rows=rows)
