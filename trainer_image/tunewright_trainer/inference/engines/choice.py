"""Picks the fastest engine that is proved right for a model and its device, and sizes it."""

from typing import Protocol

import torch

from tunewright_trainer.inference.engines import onednn
from tunewright_trainer.inference.engines.by_length import ByLength
from tunewright_trainer.inference.engines.cache import ATTENTION, Shape
from tunewright_trainer.inference.engines.causal import Causal
from tunewright_trainer.inference.engines.continuous import Continuous
from tunewright_trainer.inference.engines.decoding import Decoding, Request
from tunewright_trainer.inference.engines.t5 import T5
from tunewright_trainer.training.packing import has_flash
from tunewright_trainer.training.tensors import Model

CAUSAL = frozenset({"gpt2", "gpt_neox", "gptj", "llama", "mistral", "qwen2", "qwen3"})
"""The causal types for which a test proves the flat cache equal to `generate`."""

ROWS_ON_A_GPU = 256

_HOST_CACHE = 1 << 30
_SHARE_OF_FREE_GPU = 0.6
_UNKNOWN_CELL_BYTES = 1 << 18


class Engine(Protocol):
    def generate(self, requests: list[Request]) -> None:
        """Fills in their tokens."""


def engine_for(model: Model, decoding: Decoding, most_rows: int | None = None) -> Engine:
    """The model is changed for the engine, and is of no use for anything else."""
    on_cpu, kind = model.device.type == "cpu", model.config.model_type
    cells = _cells(model)
    if not (kind in (*CAUSAL, "t5") if on_cpu else kind in CAUSAL and _has_flash(model)):
        # `generate` copies its cache as it grows, and takes all its prompts in one pass.
        return ByLength(model, decoding, most_rows or (16 if on_cpu else 64), cells // 4)
    for module in model.modules():  # T5's two stacks each have a configuration
        if hasattr(module, "config"):
            module.config._attn_implementation = ATTENTION
    onednn.lay_out(model)
    passes = T5(model) if kind == "t5" else Causal(model)
    return Continuous(
        model, passes, decoding, most_rows or (64 if on_cpu else ROWS_ON_A_GPU), cells
    )


def _cells(model: Model) -> int:
    """How many tokens' keys and values there is room for."""
    room = _HOST_CACHE
    if model.device.type == "cuda":
        torch.cuda.empty_cache()
        room = int(torch.cuda.mem_get_info(model.device)[0] * _SHARE_OF_FREE_GPU)
    if not hasattr(model.config.get_text_config(decoder=True), "num_attention_heads"):
        return room // _UNKNOWN_CELL_BYTES
    return room // Shape.of(model.config).cell_bytes(model.dtype)


def _has_flash(model: Model) -> bool:
    """On a GPU, attention row by row would be slower than padding."""
    return has_flash(model.device, model.dtype, Shape.of(model.config).channels)
