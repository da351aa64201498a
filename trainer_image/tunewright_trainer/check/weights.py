"""The sizes of a model's weights, from its config alone."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import torch

from tunewright_trainer.models import pretrained, shards
from tunewright_trainer.models.blocks import (
    REST,
    device_map,
    part_of,
    saved_by_four_bits,
    size_of,
    weights_by_part,
)
from tunewright_trainer.models.quantization import FP8, MXFP4
from tunewright_trainer.models.tensors import DTYPES

_MXFP4_BYTES = 4.25 / 8
"""For each weight, with its share of the scales."""


@dataclass(frozen=True)
class ModelSize:
    """In numbers of weights, but for `stored`."""

    total: int
    block: int
    """The largest."""
    rest: int
    """Outside the blocks."""
    tensor: int
    """The largest."""
    stored: float
    """Bytes of the model's files."""
    stored_as: tuple[torch.dtype, ...]
    """The dtypes in which it may be loaded with no copy."""
    is_converted: bool
    """Whether loading may dequantize weights or stack experts."""

    @classmethod
    def of(cls, model: pretrained.Pretrained) -> Self:
        skeleton = pretrained.skeleton(model.config)
        sizes = {name: size_of(part) // 4 for name, part in weights_by_part(skeleton).items()}
        rest, weights = sizes.pop(REST), list(skeleton.parameters())
        dtype = model.config.dtype
        named = (dtype,) if isinstance(dtype, torch.dtype) else tuple(DTYPES.values())
        return cls(
            total=rest + sum(sizes.values()),
            block=max(sizes.values(), default=0),
            rest=rest,
            tensor=max(weight.numel() for weight in weights),
            stored=_stored_bytes(model),
            stored_as=() if model.quantized and model.quantized.is_dequantized else named,
            is_converted=bool(model.quantized) or any(weight.ndim == 3 for weight in weights),
        )

    def streaming(self, width: int) -> float:
        """What a `StreamedModel` holds. A block is there as it is stored, and as it is made."""
        return (self.rest + self.block) * width + self.reading

    @property
    def reading(self) -> float:
        """The largest part as it is stored, and once more for experts that must be stacked."""
        largest = max(self.block, self.rest) * self.stored / self.total
        return largest + 2 * self.block * self.is_converted

    def shard(self, width: int) -> float:
        return min(self.total * width, max(shards.SHARD_BYTES, max(self.block, self.rest) * width))


def weights_per_device(
    model: pretrained.Pretrained, gpus: int, precision: str, engine: str, *, qlora: bool
) -> float:
    """Bytes on the fullest of the `gpus` that share a model to generate with."""
    skeleton = pretrained.skeleton(model.config, DTYPES[precision])
    total = size_of(skeleton.state_dict(keep_vars=True))
    if engine == "vllm":  # it keeps quantized weights as they are
        return (_stored_bytes(model) if model.quantized else total) / gpus
    placed = device_map(skeleton, [torch.device("cuda", n) for n in range(gpus)])
    shares = [0] * gpus
    for name, weight in skeleton.named_parameters():
        shares[placed[part_of(name, placed)].index] += weight.nbytes
    in_four_bits = qlora or (model.quantized and not model.quantized.is_dequantized)
    return max(shares) * (1 - saved_by_four_bits(skeleton) / total if in_four_bits else 1)


def _stored_bytes(model: pretrained.Pretrained) -> float:
    """As the index says, or else worked out from the config."""
    for index in model.folder.glob("model.safetensors.index.json"):
        with suppress(ValueError, LookupError, TypeError):
            return float(json.loads(index.read_bytes())["metadata"]["total_size"])
    dtype = model.config.dtype if isinstance(model.config.dtype, torch.dtype) else torch.float32
    skeleton = pretrained.skeleton(model.config, torch.bfloat16 if model.quantized else dtype)
    total, parts = size_of(skeleton.state_dict(keep_vars=True)), weights_by_part(skeleton)
    if model.quantized is None:
        return total
    inside = [
        w for name, part in parts.items() if name != REST for w in part.values() if w.ndim > 1
    ]
    if model.quantized.method == MXFP4:
        return total - sum(w.numel() * (2 - _MXFP4_BYTES) for w in inside if w.ndim == 3)
    bits = model.quantized.settings.get("bits") or (4 if model.quantized.is_loadable else 8)
    bits = 8 if model.quantized.method == FP8 else bits
    bits = scheme.bits if (scheme := model.quantized.scheme) else bits
    return total - sum(w.numel() * (2 - bits / 8) for w in inside)
