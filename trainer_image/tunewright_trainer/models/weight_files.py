"""Reads some tensors of a checkpoint at a time, dequantized, from a disk or a bucket."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError
from transformers.modeling_utils import load_state_dict

from tunewright_trainer.errors import JobError
from tunewright_trainer.models.quantization import Quantized
from tunewright_trainer.models.tensors import Weights
from tunewright_trainer.storage.location import Location

SINGLE_FILE = "model.safetensors"
INDEX = ".index.json"


class WeightFiles:
    """Of a folder in a bucket, only the files of the latest read are on the local disk."""

    def __init__(self, folder: Location, name: str, quantized: Quantized | None = None) -> None:
        self._folder, self._name, self._quantized = folder, name, quantized
        self._scratch = TemporaryDirectory() if folder.store else None
        self._files = self._index()
        self.stored_as = defaultdict[str, list[str]](list)
        """By the name of each weight: the stored tensors that it is made from."""
        for key in self._files:
            self.stored_as[quantized.weight_of(key, self._files) if quantized else key].append(key)

    def read(self, names: list[str], dtype: torch.dtype) -> Weights:
        """A plain tensor is mapped from its file. A quantized one is computed, as `dtype`."""
        stored = self._open({self._files[key] for name in names for key in self.stored_as[name]})
        found = {}
        for name in names:
            try:
                parts = {key: stored[key] for key in self.stored_as[name]}
                weight = self._quantized.dequantize(name, parts) if self._quantized else parts[name]
            except (KeyError, ValueError) as error:
                message = f"Cannot read the weight {name} of {self._name}. Copy its files again."
                raise JobError("ModelUnsupported", f"{message} ({error!r})") from error
            found[name] = weight.to(dtype) if len(parts) > 1 else weight
        return found

    def _index(self) -> dict[str, str]:
        """The file of each tensor. The order of preference is that of transformers."""
        for file in (SINGLE_FILE, "pytorch_model.bin"):
            if (self._folder / file).is_file():
                return dict.fromkeys(self._open({file}), file)
            if (index := self._folder / f"{file}{INDEX}").is_file():
                with explaining_corrupt_weights(self._name, ValueError, KeyError):
                    return dict(json.loads(index.read())["weight_map"])
        message = f"{self._name} has neither {SINGLE_FILE} nor {SINGLE_FILE}{INDEX}."
        raise JobError("ModelNotFound", f"{message} Copy all of its files.")

    def _open(self, files: set[str]) -> Weights:
        local = Path(self._scratch.name if self._scratch else self._folder.path)
        if self._scratch:
            for name in (there := {each.name for each in local.iterdir()}) - files:
                (local / name).unlink()
            for name in files - there:
                (self._folder / name).copy_to(Location.local(local / name))
        with explaining_corrupt_weights(self._name, FileNotFoundError):
            return {k: w for name in files for k, w in load_state_dict(local / name).items()}


@contextmanager
def explaining_corrupt_weights(name: str, *others: type[Exception]) -> Iterator[None]:
    damage: tuple[type[Exception], ...] = SafetensorError, *others
    try:
        yield
    except damage as error:
        message = f"The weights of {name} are damaged, or are Git LFS pointers."
        raise JobError("ModelUnsupported", f"{message} Copy them again. ({error})") from error


def ensure_complete(name: str, missing: set[str], mismatched: set[str]) -> None:
    """transformers would fill them at random."""
    if missing:
        message = f"{name} lacks weights, such as {min(missing)}. Name a full model."
        raise JobError("ModelUnsupported", message)
    if mismatched:
        message = f"The shape of {min(mismatched)} in {name} is not what its config.json says."
        raise JobError("ModelUnsupported", f"{message} Use the config that was saved with it.")
