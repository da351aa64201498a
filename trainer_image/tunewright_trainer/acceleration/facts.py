"""Finds out what the choice of a path depends on."""

import os
import shutil

import torch
from transformers import PreTrainedConfig

from tunewright_trainer.acceleration.attention import has_kernel
from tunewright_trainer.acceleration.choice import Facts


def facts_of(
    config: PreTrainedConfig, device: torch.device, wanted: str, precision: str, *, unpadded: bool
) -> Facts:
    rope = getattr(config, "rope_parameters", None) or {}
    return Facts(
        wanted=wanted,
        device=device.type,
        hardware=torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        precision=precision,
        model_type=config.model_type,
        unpadded=unpadded,
        has_kernel=unpadded and has_kernel(device, _channels(config)),
        dynamic_rope=rope.get("rope_type") in ("dynamic", "longrope"),
    )


def has_compiler() -> bool:
    """One that Triton would find, to build its launchers."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return any(map(shutil.which, names))


def _channels(config: PreTrainedConfig) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)
