"""Picks the fastest path that is proved right for a model and its device, and sizes its engine."""

from typing import Protocol

import torch

from tunewright_trainer.acceleration.choice import GRAPHS, PLAIN, Choice, for_generation
from tunewright_trainer.acceleration.facts import facts_of
from tunewright_trainer.inference.engines import onednn
from tunewright_trainer.inference.engines.by_length import ByLength
from tunewright_trainer.inference.engines.cache import ATTENTION, Shape
from tunewright_trainer.inference.engines.causal import Causal
from tunewright_trainer.inference.engines.continuous import Continuous
from tunewright_trainer.inference.engines.decoding import Decoding, Request
from tunewright_trainer.inference.engines.graphed import Graphed
from tunewright_trainer.inference.engines.t5 import T5
from tunewright_trainer.training.tensors import Model, precision_of

CAUSAL = frozenset({"gpt2", "gpt_neox", "gptj", "llama", "mistral", "qwen2", "qwen3"})
"""The causal types for which a test proves the flat cache equal to `generate`."""

ROWS_ON_A_GPU = 512

_HOST_CACHE = 1 << 30
_SHARE_OF_FREE_GPU = 0.6
_UNKNOWN_CELL_BYTES = 1 << 18


class Engine(Protocol):
    def generate(self, requests: list[Request]) -> None:
        """Fills in their tokens."""


def path_for(model: Model, wanted: str = "auto") -> Choice:
    kind = model.config.model_type
    unpadded = kind in CAUSAL or (kind == "t5" and model.device.type == "cpu")
    facts = facts_of(model.config, model.device, wanted, precision_of(model), unpadded=unpadded)
    return for_generation(facts)


def engine_for(
    model: Model,
    decoding: Decoding,
    most_rows: int | None = None,
    *,
    path: str | None = None,
    thrift: int = 1,
) -> Engine:
    """Any path but the plain one changes the model. `thrift` divides the memory that it takes."""
    on_cpu, path = model.device.type == "cpu", path or path_for(model).path
    cells = _cells(model) // thrift
    if path == PLAIN:
        # `generate` copies its cache as it grows, and takes all its prompts in one pass.
        rows = most_rows or (16 if on_cpu else 64)
        return ByLength(model, decoding, max(1, rows // thrift), cells // 4)
    attend_with(model, ATTENTION)
    onednn.lay_out(model)
    passes = T5 if model.config.model_type == "t5" else Graphed if path == GRAPHS else Causal
    rows = most_rows or (64 if on_cpu else ROWS_ON_A_GPU)
    return Continuous(model, passes(model), decoding, max(1, rows // thrift), cells)


def attend_with(model: Model, implementation: str) -> None:
    for module in model.modules():  # T5's two stacks each have a configuration
        if hasattr(module, "config"):
            module.config._attn_implementation = implementation


def _cells(model: Model) -> int:
    """How many tokens' keys and values there is room for."""
    room = _HOST_CACHE
    if model.device.type == "cuda":
        torch.cuda.empty_cache()
        room = int(torch.cuda.mem_get_info(model.device)[0] * _SHARE_OF_FREE_GPU)
    if not hasattr(model.config.get_text_config(decoder=True), "num_attention_heads"):
        return room // _UNKNOWN_CELL_BYTES
    return room // Shape.of(model.config).cell_bytes(model.dtype)
