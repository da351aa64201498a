"""Folds an adapter into its base model. It is done in host memory, which must hold that model."""

import re
from copy import deepcopy
from pathlib import Path

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from transformers import PreTrainedConfig
from transformers.pytorch_utils import Conv1D

from tunewright_trainer import pretrained
from tunewright_trainer.errors import JobError
from tunewright_trainer.training.base_model import open_model
from tunewright_trainer.training.tensors import Model

_HOST = torch.device("cpu")
_FP32_NOISE = 1e-5
_PLAIN_LAYERS = (torch.nn.Linear, torch.nn.Embedding, Conv1D)


def tied_target(config: PreTrainedConfig, targets: list[str] | str) -> str | None:
    """Merging into a weight that two layers share would change both. A string is a pattern."""
    owners: dict[int, list[str]] = {}
    for name, weight in pretrained.skeleton(config).named_parameters(remove_duplicate=False):
        owners.setdefault(id(weight), []).append(name.rpartition(".")[0])
    shared = [layer for layers in owners.values() if len(layers) > 1 for layer in layers]
    if isinstance(targets, str):
        return next((layer for layer in shared if re.fullmatch(targets, layer)), None)
    return next((t for t in targets if any(f".{s}".endswith(f".{t}") for s in shared)), None)


def merged_model(
    adapter: Path,
    base_folder: Path,
    base_name: str,
    dtype: torch.dtype,
    quantization: str | None,
    device: torch.device = _HOST,
) -> Model:
    """An adapter that was trained on quantized weights is merged into those, at full width.

    Each kind of device rounds them in its own way, so `device` should be the one that trained.
    """
    base = open_model(base_folder, base_name, dtype, _HOST)
    if quantization:
        _round_as(
            base, open_model(base_folder, base_name, dtype, device, quantization=quantization)
        )
    adapted = PeftModel.from_pretrained(base, adapter, torch_device="cpu")
    expected = {
        name: _response(layer)
        for name, layer in base.named_modules()
        if isinstance(layer, LoraLayer) and isinstance(layer.get_base_layer(), _PLAIN_LAYERS)
    }
    merged = adapted.merge_and_unload()
    # In 16 bits the logits of a whole model are too noisy to show that an adapter was lost.
    for name, wanted in expected.items():
        error = (_response(merged.get_submodule(name)) - wanted).norm() / wanted.norm()
        if not error <= max(torch.finfo(dtype).eps / 2, _FP32_NOISE):
            message = f"Merging changed what {name} computes by {error:.2%}. Use the adapter as is."
            raise JobError("ExportInvalid", message)
    return merged


def _round_as(model: Model, quantized: Model) -> None:
    from bitsandbytes.functional import dequantize_4bit

    for name, source in quantized.named_modules():
        if state := getattr(getattr(source, "weight", None), "quant_state", None):
            weight, layer = dequantize_4bit(source.weight.data, state), model.get_submodule(name)
            weight = weight.T if isinstance(layer, Conv1D) else weight
            layer.weight.data = weight.to(layer.weight).contiguous()


@torch.no_grad()
def _response(layer: Model) -> torch.Tensor:
    """What a layer makes of a fixed input, computed in fp32."""
    plain: Model = layer.get_base_layer() if isinstance(layer, LoraLayer) else layer
    if isinstance(plain, torch.nn.Embedding):
        inputs = torch.linspace(0, plain.num_embeddings - 1, 16).long()[None]
    else:
        width = plain.weight.shape[0 if isinstance(plain, Conv1D) else 1]
        inputs = torch.randn(1, 16, width, generator=torch.Generator().manual_seed(0))
    return torch.as_tensor(deepcopy(layer).float().eval()(inputs))
