"""What a format of `output.quantization` must do, and what it is given to do it with."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar

import torch

from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.storage.artifacts import JsonArtifact, Staging
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory

if TYPE_CHECKING:  # every job imports this module, and vLLM's transformers lacks parts
    from tunewright_trainer.models.streaming import StreamedModel

# By name, so that only a job that uses a format imports its library.
_FORMATS = {
    "fp8": "tunewright_trainer.export.compressed:Fp8",
    "int8": "tunewright_trainer.export.compressed:Int8",
    "int4": "tunewright_trainer.export.compressed:Int4",
    "gguf": "tunewright_trainer.export.gguf.format:Gguf",
}


@dataclass(frozen=True)
class Unquantized:
    """A verified whole export."""

    model: Pretrained
    """Its folder is on this node, and may lack the weights."""
    weights: Location
    prompts: PromptFormat
    rows: list[list[int]]
    """The token ids of a sample of the training rows."""
    device: torch.device

    def streamed(self, dtype: torch.dtype) -> "StreamedModel":
        from tunewright_trainer.models.streaming import StreamedModel

        where = self.model.folder, self.model.name
        return StreamedModel(*where, dtype, self.device, weights=self.weights)


class Written(JsonArtifact):
    """The files of `quantized/` so far, which an attempt after a kill need not make again."""

    file_name = "quantized.json"

    source: str
    """The fingerprint of the export that they are made from."""
    files: dict[str, int] = {}  # noqa: RUF012 (pydantic copies it)
    sha256: dict[str, str] = {}  # noqa: RUF012


@dataclass(frozen=True)
class QuantizedFolder:
    """`quantized/`, while it is written."""

    directory: RunDirectory
    location: Location
    written: Written

    def has(self, name: str) -> bool:
        return name in self.written.files

    @contextmanager
    def adding(self) -> Iterator[Path]:
        """Stores the files that the block puts into this local folder, unless it has them."""
        with Staging(self.location).committing(self.written.files, self.written.sha256) as path:
            yield path
            for name in self.written.files:
                (path / name).unlink(missing_ok=True)
            self.directory.ensure_current()
        self.written.save(self.directory.root)


class QuantizedFormat(ABC):
    """The folder that it writes must load as a `StreamedModel`, to be verified and scored."""

    name: ClassVar[str]
    tolerance: ClassVar[float] = 0.6
    """Of the logits' spread. It only tells a rounded model from a broken one."""

    @staticmethod
    def named(name: str) -> "QuantizedFormat":
        found: QuantizedFormat = resolve_name(_FORMATS[name])()
        return found

    @abstractmethod
    def obstacle(self, model: Pretrained, prompts: PromptFormat) -> str | None:
        """Why it cannot take the model, as a clause such as "it has routed experts"."""

    @abstractmethod
    def size(self, model: Pretrained) -> int:
        """The bytes of its weights."""

    @abstractmethod
    def write(self, source: Unquantized, folder: QuantizedFolder) -> None:
        """A block at a time. Each other file of the source but its weights is copied afterwards."""

    @abstractmethod
    def card(self, unquantized: str, source: Unquantized) -> str:
        """From that of the source."""

    def calibration_tokens(self, model: Pretrained) -> int:
        """How many `write` wants in `Unquantized.rows`."""
        return 0

    def working_memory(self, model: Pretrained) -> int:
        """The bytes that `write` holds on its device, besides a `StreamedModel`."""
        return 0

    def largest_file(self, model: Pretrained) -> int:
        """In bytes, if a file has more than a block."""
        return 0

    def ensure_supported(
        self, model: Pretrained, prompts: PromptFormat, generation: DecodingSettings | None
    ) -> None:
        """`generation` is that by which the export will be scored."""
        is_seq2seq = model.config.is_encoder_decoder and "it is an encoder-decoder model"
        if why := is_seq2seq or self.obstacle(model, prompts):
            message = f"{model.name} cannot be exported as {self.name}: {why}."
            raise JobError("QuantizationUnsupported", f"{message} Change output.quantization.")
