"""A causal model's prefill and decode steps over the flat KV cache, eager or from CUDA graphs."""

from functools import partial
from itertools import accumulate
from typing import Any

import torch

from tunewright_trainer.acceleration.cuda_graphs import GraphCache
from tunewright_trainer.generation.cache import store
from tunewright_trainer.generation.images import ImageInputs, has_vision
from tunewright_trainer.generation.prefixes import Segment
from tunewright_trainer.generation.recurrent import with_states
from tunewright_trainer.generation.steps import CpuStep, KernelDecodeStep, KernelPrefillStep, Step
from tunewright_trainer.models.lm_head import selecting
from tunewright_trainer.models.pretrained import layer_configs
from tunewright_trainer.models.recurrent import mixers_of
from tunewright_trainer.models.tensors import Model, length_bound, on_device, rounded

_FEW_ROWS, _ROW_STEP = 16, 64
_MOST_IN_A_GRAPH = 1024
"""Tokens, if a grammar has forced some. Each has its logits computed, and each size a graph."""


class CachedCausalLM:
    """Prefill and decode, run eagerly."""

    def __init__(self, model: Model, *, kernel: bool | None = None) -> None:
        """`kernel` has a CPU take the steps of a GPU."""
        self._model, self._mixers = model, mixers_of(model)
        self._images = ImageInputs(model) if has_vision(model) else None
        self._kernel = model.device.type != "cpu" if kernel is None else kernel
        self._layers: dict[int, int] = {}
        """For each layer that has keys: its place in the cache."""

    def shares_prefixes(self, longest: int) -> bool:
        """Some rotary positions change for all of a row's tokens once it passes a length."""
        layer = layer_configs(self._model.config)[0]
        rope = getattr(layer, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return bool(longest <= rope["original_max_position_embeddings"])
        return rope.get("rope_type") != "dynamic" or longest <= layer.max_position_embeddings

    def prefill(self, cache: torch.Tensor, segments: list[Segment]) -> torch.Tensor:
        step = (KernelPrefillStep if self._kernel else CpuStep)(segments, cache.device)
        of_images = {}
        if self._images and not segments[0].filled:
            of_images = self._images.of_segments(segments, step.tokens)
        return self._last_logits(cache, step, segments, **of_images)

    def decode(self, cache: torch.Tensor, segments: list[Segment]) -> torch.Tensor:
        if not self._kernel:
            return self.prefill(cache, segments)
        table = KernelDecodeStep.table_of(segments, 0, cache)
        step = KernelDecodeStep(table, max(each.end for each in segments))
        return self._last_logits(cache, step, segments)

    def _last_logits(
        self, cache: torch.Tensor, step: Step, segments: list[Segment], **more: Any
    ) -> torch.Tensor:
        last = _last_tokens(segments, cache.device)
        with selecting(self._model, last), with_states(self._mixers, segments):
            return self._logits(cache, step, **more)

    def _logits(self, cache: torch.Tensor, step: Step, **more: Any) -> torch.Tensor:
        """The whole model's, which may scale or cap them."""

        def attend(module: Model, query: Any, key: Any, value: Any, how: Any) -> torch.Tensor:
            layer = cache[self._layers.setdefault(module.layer_idx, len(self._layers))]
            return step.attend(query, *store(layer, step.slots, key, value), how)

        inputs = {"input_ids": step.tokens[None], "position_ids": step.positions[None], **more}
        return torch.as_tensor(self._model(**inputs, use_cache=False, attend=attend).logits[0])


class GraphedCausalLM(CachedCausalLM):
    """Decode steps are replayed from CUDA graphs."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, kernel=True)
        self.graphs, self._slots = GraphCache(model.device), 0

    def decode(self, cache: torch.Tensor, segments: list[Segment]) -> torch.Tensor:
        tokens = sum(each.new for each in segments)
        if self._mixers or tokens > max(len(segments), _MOST_IN_A_GRAPH):
            return super().decode(cache, segments)
        if cache.shape[2] != self._slots:  # it has grown, and graphs hold the old one's address
            self._slots = cache.shape[2]
            self.graphs.clear()
        size = _FEW_ROWS if tokens <= _FEW_ROWS else rounded(tokens, _ROW_STEP)
        inputs = {"table": KernelDecodeStep.table_of(segments, size, cache)}
        longest = length_bound(max(each.offset + each.size for each in segments))
        # To record a step is to take it, which fills the same slots as its replay will.
        logits = self.graphs.of(partial(self._step, cache), inputs, longest=longest)(inputs)
        if tokens == len(segments):
            return logits[:tokens]
        return logits[_last_tokens(segments, cache.device)]

    def _step(self, cache: torch.Tensor, table: torch.Tensor, longest: int) -> torch.Tensor:
        return self._logits(cache, KernelDecodeStep(table, longest))


def _last_tokens(segments: list[Segment], device: torch.device) -> torch.Tensor:
    return on_device([end - 1 for end in accumulate(each.new for each in segments)], device)
