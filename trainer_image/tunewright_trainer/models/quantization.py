"""Quantized weights: those that a checkpoint ships with, and those of QLoRA."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.nn.functional import pad
from transformers import BitsAndBytesConfig, PreTrainedConfig
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.auto import AutoHfQuantizer

from tunewright_trainer.models.compressed import CompressionScheme
from tunewright_trainer.models.tensors import Model, Weights

MXFP4, FP8, FOUR_BITS = "mxfp4", "fp8", "bitsandbytes in 4 bits"
COMPRESSED, GGUF = "compressed-tensors", "gguf"
GGUF_FILE = "model.gguf"

_SUFFIXES = {
    MXFP4: {"_(blocks|scales)$": ""},
    FP8: {"_scale_inv$|(?<=weight)_scale$": "", r"\.(scale|qscale_weight)$": ".weight"},
    FOUR_BITS: {r"(?<=weight)\.(nested_)?(absmax|quant_map|quant_state\.\w+)$": ""},
    COMPRESSED: {"(?<=weight)_(packed|scale|shape)$": ""},
}
"""From the name of a stored tensor to that of the weight that it is a part of."""
_MXFP4_GROUPS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Quantized:
    """The `quantization_config` of a checkpoint."""

    settings: dict[str, Any]

    @classmethod
    def of(cls, config: PreTrainedConfig) -> Self | None:
        found = (getattr(each, "quantization_config", None) for each in _owners(config))
        return next((cls(dict(settings)) for settings in found if settings), None)

    @property
    def method(self) -> str:
        if self.settings.get("load_in_4bit"):
            return FOUR_BITS
        if self.settings.get("load_in_8bit"):
            return "bitsandbytes in 8 bits"
        return str(self.settings.get("quant_method") or "an unnamed method").lower()

    @property
    def is_dequantized(self) -> bool:
        """On loading. Their kernels have no gradient, or would come from the Hub."""
        return self.method in (MXFP4, FP8, COMPRESSED, GGUF)

    @property
    def is_loadable(self) -> bool:
        """Without vLLM."""
        return bool(self.scheme) if self.method == COMPRESSED else self.method in (*_SUFFIXES, GGUF)

    @property
    def is_trainable(self) -> bool:
        """Or else it is made for serving, from a model that is better to train."""
        return self.method in (MXFP4, FP8, FOUR_BITS)

    @property
    def scheme(self) -> CompressionScheme | None:
        return CompressionScheme.of(self.settings) if self.method == COMPRESSED else None

    def weight_of(self, name: str, stored: Collection[str]) -> str:
        for suffix, instead in _SUFFIXES[self.method].items():
            weight = re.sub(suffix, instead, name)
            if weight != name and (weight in stored or self.method in (MXFP4, COMPRESSED)):
                return weight
        return name

    def dequantize(self, name: str, parts: Weights) -> torch.Tensor:
        """`parts` are the stored tensors of the weight `name`. Raises `ValueError`."""
        if parts.keys() == {name}:
            is_fp8 = parts[name].is_floating_point() and parts[name].itemsize == 1
            if is_fp8 or parts[name].dtype == torch.int8:
                raise ValueError(f"{name} is in {'FP8' if is_fp8 else 'int8'} and has no scale")
            return parts[name]
        if scheme := self.scheme:
            return scheme.dequantize(name, parts)
        if self.method == MXFP4:
            from transformers.integrations.mxfp4 import convert_moe_packed_tensors

            packed = parts[f"{name}_blocks"], parts[f"{name}_scales"]
            return convert_moe_packed_tensors(*packed, rows_per_chunk=_MXFP4_GROUPS_AT_ONCE)
        weight, others = parts[name], {key: part for key, part in parts.items() if key != name}
        if self.method == FP8:
            [scale] = others.values()
            return _from_fp8(weight, scale, self.settings.get("weight_block_size"))
        from bitsandbytes.functional import QuantState, dequantize_4bit

        return dequantize_4bit(weight, QuantState.from_dict(others, weight.device))


def drop_quantization(config: PreTrainedConfig) -> PreTrainedConfig:
    for each in _owners(config):
        vars(each).pop("quantization_config", None)
    return config


def _owners(config: PreTrainedConfig) -> tuple[PreTrainedConfig, PreTrainedConfig]:
    return config, config.get_text_config(decoder=True)


def _from_fp8(weight: torch.Tensor, scale: torch.Tensor, block: list[int] | None) -> torch.Tensor:
    """transformers takes the blocks to be of one size, and DeepSeek-V3 has a short last one."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    rows, columns = weight.shape[-2:]
    gaps = (-rows % block[0], -columns % block[1]) if block and scale.ndim > 1 else (0, 0)
    is_ragged = any(gaps) and weight.is_floating_point() and scale.shape[-2:].numel() > 1
    if is_ragged:
        weight = pad(weight.view(torch.uint8), (0, gaps[1], 0, gaps[0])).view(weight.dtype)
    scale = scale.float() if scale.is_floating_point() else scale
    found: Any = Fp8Dequantize(None).convert({"weight": [weight], "weight_scale_inv": [scale]})
    plain: torch.Tensor = found["weight"]
    return plain[..., :rows, :columns].contiguous() if is_ragged else plain


def qlora_config(quantization: str, dtype: torch.dtype) -> BitsAndBytesConfig:
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=quantization,
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_use_double_quant=True,
    )


def layers_in_four_bits(skeleton: Model, quantization: str) -> dict[str, Model]:
    """By name. It puts them into the skeleton, as transformers does before it loads weights."""
    from bitsandbytes.nn.modules import Linear4bit

    config = qlora_config(quantization, skeleton.dtype)
    quantizer = AutoHfQuantizer.from_config(config, pre_quantized=False)
    quantizer.preprocess_model(skeleton, device_map=None)
    return {name: each for name, each in skeleton.named_modules() if isinstance(each, Linear4bit)}


def rounded_as(layer: Model, weight: torch.Tensor, device: torch.device) -> torch.Tensor:
    """What is left of a weight after one of `layers_in_four_bits` has held it on that device."""
    from bitsandbytes.functional import dequantize_4bit
    from bitsandbytes.nn.modules import Params4bit

    is_transposed = issubclass(layer.source_cls, Conv1D)
    upright = (weight.T if is_transposed else weight).contiguous().to(device)
    packed: Any = Params4bit(upright, requires_grad=False, **vars(layer.weight))
    packed = packed.to(device)
    found = dequantize_4bit(packed.data, packed.quant_state).to(weight)
    return found.T.contiguous() if is_transposed else found
