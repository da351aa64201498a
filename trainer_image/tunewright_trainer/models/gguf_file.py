"""Reads the weights of a GGUF export back, dequantized, some at a time."""

import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
import torch
from transformers import PreTrainedConfig
from transformers.integrations.gguf.reader import GgufHeader, read_gguf_metadata

from tunewright_trainer.errors import JobError
from tunewright_trainer.models.gguf_layout import GgufLayout, StoredTensor
from tunewright_trainer.models.quantization import GGUF_FILE
from tunewright_trainer.models.tensors import Weights
from tunewright_trainer.storage.exports import ensure_as_in_gguf
from tunewright_trainer.storage.location import Location

NUMBERS_AT_ONCE = 1 << 22


class GgufFile:
    """It is run by config.json and served by its own settings, so the two must agree."""

    def __init__(self, folder: Location, name: str, config: PreTrainedConfig) -> None:
        ensure_as_in_gguf(folder, name)
        self._layout, self._scratch = GgufLayout(config), folder.store and TemporaryDirectory()
        self._file = file = Path(self._scratch.name if self._scratch else folder.path, GGUF_FILE)
        if self._scratch:
            (folder / GGUF_FILE).copy_to(Location.local(file))
        self.stored_as = {weight: [weight] for weight in self._layout.tensors}
        try:
            header = GgufHeader.from_file(str(file))
            self._start, self._infos = header.data_start, {t.name: t for t in header.tensors}
            self._ensure_as_configured(read_gguf_metadata(str(file))[0])
        except (ValueError, OSError, struct.error) as error:
            message = f"Cannot use {GGUF_FILE} of {name}: {error}. Copy the export's files again."
            raise JobError("ModelUnsupported", message) from error

    def read(self, names: list[str], dtype: torch.dtype) -> Weights:
        found = {}
        for name in names:
            halves = [self._read(each, dtype) for each in self._layout.tensors[name]]
            found[name] = torch.cat(halves, dim=1) if halves[1:] else halves[0]
        return found

    def _read(self, tensor: StoredTensor, dtype: torch.dtype) -> torch.Tensor:
        """The file is not mapped, or all of it would come to count as this process's memory."""
        info, width = self._infos[tensor.name], tensor.shape[-1]
        rows = torch.empty(tensor.shape, dtype=torch.float32 if tensor.offset else dtype).view(
            -1, width
        )
        with self._file.open("rb") as file:
            file.seek(self._start + info.offset)
            for piece in rows.split(NUMBERS_AT_ONCE // width):
                stored = np.fromfile(file, np.uint8, info.nbytes // len(rows) * len(piece))
                values = gguf.dequantize(
                    stored.reshape(len(piece), -1), gguf.GGMLQuantizationType(info.ggml_type)
                )
                piece.copy_(torch.from_numpy(values))
        return tensor.restored(rows.view(tensor.shape)).to(dtype)

    def _ensure_as_configured(self, metadata: dict[str, object]) -> None:
        layout, infos = self._layout, self._infos.values()
        if (
            self._start + max((t.offset + t.nbytes for t in infos), default=0)
            > self._file.stat().st_size
        ):
            raise ValueError("it is truncated")
        wanted = {
            k: float(np.float32(v)) if type(v) is float else v for k, v in layout.settings().items()
        }
        wanted |= {t.name: tuple(t.shape) for stored in layout.tensors.values() for t in stored}
        wanted |= {name: tuple(constant.shape) for name, constant in layout.constants().items()}
        found = {k: v for k, v in metadata.items() if k.startswith(f"{layout.architecture}.")}
        found |= {t.name: t.shape for t in infos}
        for key in sorted(wanted.keys() | found.keys()):
            if found.get(key) != wanted.get(key):
                raise ValueError(
                    f"its {key} is {found.get(key)}, and by config.json {wanted.get(key)}"
                )
