"""Reads the schemes of compressed-tensors that exports have, and computes as a server does."""

from typing import Any, NamedTuple

import torch

from tunewright_trainer.models.tensors import Model, Weights

_UNREAD = ("kv_cache_scheme", "sparsity_config", "transform_config")


class CompressionScheme(NamedTuple):
    """Symmetric. A scale is for a row of a weight or a group in it, or for a token of the input."""

    format: str
    type: str
    bits: int
    rounds_inputs: bool
    """If not, the weights have groups."""

    def settings(self, group_size: int | None) -> dict[str, Any]:
        """One of the `config_groups`, in what all releases of the library can read."""
        numbers = {"num_bits": self.bits, "type": self.type, "symmetric": True}
        scales = {"strategy": "group" if group_size else "channel", "group_size": group_size}
        inputs = numbers | {"strategy": "token", "dynamic": True} if self.rounds_inputs else None
        return {"weights": numbers | scales | {"dynamic": False}, "input_activations": inputs}

    @staticmethod
    def of(settings: dict[str, Any]) -> "CompressionScheme | None":
        """That of a `quantization_config`, if all its layers have the same one of ours."""
        groups = list((settings.get("config_groups") or {}).values())
        if len(groups) != 1 or not isinstance(groups[0], dict) or any(map(settings.get, _UNREAD)):
            return None
        weights = groups[0].get("weights") or {}
        if weights.get("actorder") in (True, "group", "dynamic"):  # its groups are not in order
            return None
        for scheme in (FP8_DYNAMIC, W8A8, W4A16):
            wanted = scheme.settings(weights.get("group_size")) | {"output_activations": None}
            if settings.get("format") == scheme.format and all(
                own.items() <= (groups[0].get(part) or {}).items()
                if own
                else not groups[0].get(part)
                for part, own in wanted.items()
            ):
                return scheme
        return None

    def dequantize(self, name: str, parts: Weights) -> torch.Tensor:
        """In fp32. `parts` are the stored tensors of the weight `name`."""
        if (weight := parts.get(name)) is None:
            from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32

            shape = torch.Size(parts[f"{name}_shape"].tolist())
            weight = unpack_from_int32(parts[f"{name}_packed"], self.bits, shape)
        scale = parts[f"{name}_scale"].float()
        groups = weight.float().reshape(*scale.shape, -1)
        return torch.flatten(groups * scale[..., None], 1)

    def adapt(self, layer: Model) -> None:
        """Makes a linear layer, or a module of routed experts, round the inputs of its weights."""
        if not self.rounds_inputs:
            return
        if type(layer) is torch.nn.Linear:  # another class keeps the fast paths away from it
            layer.__class__ = _RoundingLinear
            vars(layer)["scheme"] = self
        elif gate := getattr(layer, "_apply_gate", None):
            layer.register_forward_pre_hook(lambda _, given: (self.rounded(given[0]), *given[1:]))
            layer._apply_gate = lambda projected: self.rounded(gate(projected))

    def rounded(self, inputs: torch.Tensor) -> torch.Tensor:
        """Each token by its own scale, as vLLM's kernels do."""
        largest, nearest = (448, nearest_e4m3) if self.type == "float" else (127, torch.round)
        scale = inputs.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / largest
        return (nearest(inputs / scale) * scale).to(inputs.dtype)


FP8_DYNAMIC = CompressionScheme("float-quantized", "float", 8, rounds_inputs=True)
W8A8 = CompressionScheme("int-quantized", "int", 8, rounds_inputs=True)
W4A16 = CompressionScheme("pack-quantized", "int", 4, rounds_inputs=False)


def nearest_e4m3(values: torch.Tensor) -> torch.Tensor:
    """By arithmetic, since older GPUs have no such type."""
    step = torch.exp2(values.abs().log2().floor().clamp(min=-6) - 3)
    return (values / step).round() * step


class _RoundingLinear(torch.nn.Linear):
    scheme: CompressionScheme

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return super().forward(self.scheme.rounded(inputs))
