"""Folds an adapter into its base model. It is done in host memory, which must hold that model."""

from pathlib import Path

import torch
from peft import PeftModel

from tunewright_trainer.training.base_model import open_model
from tunewright_trainer.training.tensors import Model


def merged_model(
    adapter: Path, base_folder: Path, base_name: str, dtype: torch.dtype, quantization: str | None
) -> Model:
    """An adapter that was trained on quantized weights is merged into those, at full width."""
    base = open_model(base_folder, base_name, dtype, "cpu", quantization=quantization)
    if quantization:
        base = base.dequantize(dtype)
    return PeftModel.from_pretrained(base, adapter, torch_device="cpu").merge_and_unload()
