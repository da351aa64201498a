"""Picks the fastest path that is proved right for a model and its device, and sizes its engine."""

from dataclasses import replace

import torch
from transformers import PreTrainedConfig

from tunewright_trainer.acceleration.choice import (
    GRAPHS,
    PLAIN,
    PathChoice,
    PathFacts,
    facts_of,
    for_generation,
)
from tunewright_trainer.generation.cache import KvShape
from tunewright_trainer.generation.causal import CachedCausalLM, GraphedCausalLM
from tunewright_trainer.generation.continuous import Capacity, ContinuousBatchingEngine
from tunewright_trainer.generation.decoding import Decoding, Engine
from tunewright_trainer.generation.generate import GenerateEngine
from tunewright_trainer.generation.images import has_vision
from tunewright_trainer.generation.parity_check import against_flat_cache, against_images
from tunewright_trainer.generation.recurrent import state_bytes
from tunewright_trainer.generation.t5 import CachedT5
from tunewright_trainer.models.pretrained import head_dim, layer_configs
from tunewright_trainer.models.recurrent import mixers_of
from tunewright_trainer.models.tensors import Model, precision_of

ROWS_ON_A_GPU = 512
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""What vLLM takes as the largest rank."""
HOST_CACHE = 1 << 30
VLLM_SHARE_OF_A_GPU = 0.9
_SHARE_OF_FREE_GPU = 0.6
_WIDEST_HEAD = 256
_SHARE_FOR_STATES, _PREFIX_STATES = 2 / 3, 64
_UNKNOWN_SLOT_BYTES = 1 << 18


def path_for(model: Model, wanted: str = "auto") -> PathChoice:
    if len(devices := _devices(model)) > 1:
        reason = f"The model is spread over {len(devices)} GPUs. The engine vllm is faster at that."
        return PathChoice(path=PLAIN, reason=reason)
    has_own_passes = model.config.model_type == "t5" and model.device.type == "cpu"
    padded = None if has_own_passes or wanted == "none" else against_flat_cache(model.config)
    if has_vision(model) and wanted != "none":
        padded = padded or against_images(model.config)
    facts = facts_of(model.config, model.device, wanted, precision_of(model), padded=padded)
    return for_generation(with_eager_steps(facts, model) if facts.has_kernel else facts)


def with_eager_steps(facts: PathFacts, model: Model) -> PathFacts:
    """Continuous batching serves some layers without the kernel, and so without graphs."""
    if max(map(head_dim, layer_configs(model.config))) > _WIDEST_HEAD:
        wide = "some of its heads are too wide for the attention kernel"
        return replace(facts, against_kernel=None, against_graphs=wide)
    if mixers_of(model):
        return replace(facts, against_graphs="each row has a recurrent state of its own")
    return facts


def engine_for(
    model: Model,
    decoding: Decoding,
    max_rows: int | None = None,
    *,
    path: str | None = None,
    divisor: int = 1,
    frozen: bool = False,
) -> Engine:
    """`divisor` divides the memory that it takes. `frozen` promises that no weight will change."""
    on_cpu, path = model.device.type == "cpu", path or path_for(model).path
    room, slot = _room(model) // divisor, slot_bytes(model.config, model.dtype)
    if path == PLAIN:
        # `generate` copies its cache as it grows, and takes all its prompts in one pass.
        rows = max(1, (max_rows or (16 if on_cpu else 64)) // divisor)
        return GenerateEngine(model, decoding, rows, room // slot // 4)
    cached = GraphedCausalLM if path == GRAPHS else CachedCausalLM
    passes = CachedT5(model) if model.config.model_type == "t5" else cached(model)
    rows, states = max(1, (max_rows or (64 if on_cpu else ROWS_ON_A_GPU)) // divisor), None
    if mixers_of(model):
        state = max(1, state_bytes(model.config, model.dtype))
        states = max(1, min(rows + _PREFIX_STATES, int(room * _SHARE_FOR_STATES) // state))
        room = max(0, room - states * state)
    capacity = Capacity(rows, room // slot, states)
    return ContinuousBatchingEngine(model, passes, decoding, capacity, frozen=frozen)


def _devices(model: Model) -> set[torch.device]:
    return set(getattr(model, "hf_device_map", {"": model.device}).values())


def _room(model: Model) -> int:
    """In bytes, for keys, values and recurrent states."""
    room = HOST_CACHE
    if model.device.type == "cuda":
        torch.cuda.empty_cache()
        free = [torch.cuda.mem_get_info(device)[0] for device in _devices(model)]
        room = int(min(free) * len(free) * _SHARE_OF_FREE_GPU)
    return room


def row_bytes(config: PreTrainedConfig, dtype: torch.dtype, tokens: int) -> int:
    """What a row of this length holds while it is generated."""
    return tokens * slot_bytes(config, dtype) + state_bytes(config, dtype)


def slot_bytes(config: PreTrainedConfig, dtype: torch.dtype) -> int:
    """Of one token's keys and values."""
    if not hasattr(layer_configs(config)[0], "num_attention_heads"):
        return _UNKNOWN_SLOT_BYTES
    return KvShape.of(config).slot_bytes(dtype)
