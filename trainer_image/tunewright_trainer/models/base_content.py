"""A fingerprint of what a base model computes, which is quick to take of a model of any size.

`fingerprint_model` would not do. It reads the two ends of each file, where a model with a merged
adapter may have the very bytes of its base, and it changes with a card or with other shards.
"""

import hashlib
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

from tunewright_api.base import Record
from tunewright_trainer.errors import JobError, unreadable_input
from tunewright_trainer.storage.location import Location

# Exports record what these give, so they must stay.
_SAMPLES, _SAMPLE_BYTES = 4096, 16 << 10
_WITHOUT_EFFECT = {"_name_or_path", "dtype", "torch_dtype", "transformers_version", "use_cache"}

_READS_AT_ONCE = 32
_LONGEST_HEADER = 100_000_000


class BaseContent(Record):
    """Of a folder with a whole model."""

    weights: str
    config: str

    @classmethod
    def of(cls, folder: Location) -> Self:
        try:
            config = json.loads((folder / "config.json").read())
            kept = {name: config[name] for name in config.keys() - _WITHOUT_EFFECT}
            settings = json.dumps(kept, sort_keys=True).encode()
            return cls(weights=_of_weights(folder), config=hashlib.sha256(settings).hexdigest())
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError) as error:
            message = f"{folder.uri} lacks its config.json or its weights, or they are damaged."
            raise JobError("ModelUnsupported", f"{message} Copy them again. ({error})") from error
        except OSError as error:
            raise unreadable_input(folder.uri, error) from error

    def difference(self, other: Self) -> str | None:
        if self.weights != other.weights:
            return "other weights"
        return "another config.json" if self.config != other.config else None


class _Tensor(NamedTuple):
    label: str
    """Its name, number format and shape."""
    file: Location
    start: int
    size: int


def weight_files(folder: Location) -> list[str]:
    """Those that transformers would load."""
    for name in ("model.safetensors", "pytorch_model.bin", "model.gguf"):
        if (folder / name).is_file():
            return [name]
        if (index := folder / f"{name}.index.json").is_file():
            return sorted(set(json.loads(index.read())["weight_map"].values()))
    raise FileNotFoundError("no model.safetensors")


def _of_weights(folder: Location) -> str:
    """Evenly spaced samples of each tensor, since training changes one throughout."""
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        in_files = pool.map(_tensors_in, (folder / name for name in weight_files(folder)))
        tensors = [tensor for each in in_files for tensor in each]
        # If there are too many, then none in a pattern, which could leave out a kind of layer.
        tensors.sort(key=lambda tensor: (zlib.crc32(tensor.label.encode()), tensor.label))
        sampled = tensors[:_SAMPLES]
        ranges = [r for each in sampled for r in _ranges(each, _SAMPLES // len(sampled))]
        total = hashlib.sha256(json.dumps([each.label for each in tensors]).encode())
        for sample in pool.map(lambda each: each[0].read_range(*each[1:]), ranges):
            total.update(sample)
    return total.hexdigest()


def _ranges(tensor: _Tensor, count: int) -> list[tuple[Location, int, int]]:
    if tensor.size <= count * _SAMPLE_BYTES:
        return [(tensor.file, tensor.start, tensor.size)] if tensor.size else []
    starts = ((tensor.size - _SAMPLE_BYTES) * n // max(1, count - 1) for n in range(count))
    return [(tensor.file, tensor.start + start, _SAMPLE_BYTES) for start in starts]


def _tensors_in(file: Location) -> list[_Tensor]:
    """A file in another format is taken for one."""
    if not (size := file.size()):
        raise FileNotFoundError(f"no {file.name}")
    if not file.name.endswith(".safetensors"):
        return [_Tensor(f"{file.name} {size}", file, 0, size)]
    length = int.from_bytes(file.read_range(0, 8), "little")
    if not 0 < length <= min(size - 8, _LONGEST_HEADER):
        raise ValueError(f"{file.name} has no header")
    found = []
    for name, entry in json.loads(file.read_range(8, length)).items():
        if name != "__metadata__":
            start, stop = (8 + length + offset for offset in entry["data_offsets"])
            if not start <= stop <= size:
                raise ValueError(f"{file.name} is truncated")
            label = f"{name} {entry['dtype']} {entry['shape']}"
            found.append(_Tensor(label, file, start, stop - start))
    return found
