"""Continuous batching: a row leaves the batch as it ends, and a waiting one takes its slots."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import torch

from tunewright_trainer.generation.borrowing import borrowed
from tunewright_trainer.generation.cache import ATTENTION, KvShape
from tunewright_trainer.generation.decoding import Decoding, Request
from tunewright_trainer.generation.images import images_in, marked
from tunewright_trainer.generation.prefixes import PrefixCache, Segment, in_tree_order
from tunewright_trainer.generation.rotary_groups import rotary_groups
from tunewright_trainer.generation.streaming import Exchange
from tunewright_trainer.models.inputs import longest_shareable
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.runtime.garbage_collection import reuse_freed_memory

_PREFILL_TOKENS_ON_A_CPU = 512
"""Their activations stay in the processor's caches."""
_PREFILL_TOKENS = 2048
_MAX_PREFILL_TOKENS = 16384
"""On a GPU whose cache shows that it has memory to spare."""
_SLOTS_FOR_KEPT_PREFIXES = 1 << 16


class CachedModel(Protocol):
    """Both compute the new tokens of each segment, and return the logits after its last one."""

    def prefill(self, cache: torch.Tensor, segments: list[Segment]) -> torch.Tensor: ...

    def decode(self, cache: torch.Tensor, segments: list[Segment]) -> torch.Tensor: ...

    def shares_prefixes(self, longest: int) -> bool:
        """Whether a token's keys depend on those before it alone, in rows of up to this size."""


class Capacity(NamedTuple):
    """The most that is in use at a time. One row always runs, whatever it needs."""

    rows: int
    slots: int
    states: int | None = None
    """Of rows and prefixes, for a model with recurrent layers."""


class ContinuousBatchingEngine:
    """Generates on a flat KV cache, refilling the batch as rows finish."""

    def __init__(
        self,
        model: Model,
        cached_model: CachedModel,
        decoding: Decoding,
        capacity: Capacity,
        *,
        frozen: bool = False,
    ) -> None:
        """Prefixes are kept from one call to the next only if the weights are `frozen`."""
        self._model, self._cached_model, self._decoding = model, cached_model, decoding
        self._capacity, self._frozen = capacity, frozen
        self._kept: PrefixCache | None = None
        layers, *slot = KvShape.of(model.config)
        self._cache = torch.empty(layers, 2, 0, *slot, dtype=model.dtype, device=model.device)
        on_a_gpu = max(_PREFILL_TOKENS, min(capacity.slots // 4, _MAX_PREFILL_TOKENS))
        self._prefill_tokens = _PREFILL_TOKENS_ON_A_CPU if self._cache.is_cpu else on_a_gpu
        self._vocabulary = model.config.get_text_config(decoder=True).vocab_size
        reuse_freed_memory()

    def generate(self, requests: list[Request]) -> None:
        self.stream(requests, None)

    def stream(self, requests: list[Request], exchange: Exchange | None) -> None:
        """A request that continues one that has ended finds its keys and values in the cache."""
        config = self._model.config
        for group in rotary_groups(self._unforced(requests), config):
            may_mix = max(each.size for each in group) <= longest_shareable(config)
            self._generate_group(group, exchange if may_mix else None)

    def _unforced(self, requests: list[Request]) -> list[Request]:
        self._decoding.fast_forward(requests, self._vocabulary)
        for request in (each for each in requests if each.images):
            request.marked = marked(self._model, request)
        return [request for request in requests if not request.ended]

    def _generate_group(self, requests: list[Request], exchange: Exchange | None) -> None:
        sizes = sorted(request.size for request in requests)
        with borrowed(self._model, ATTENTION), torch.inference_mode():
            self._reserve(sizes[-self._capacity.rows :])
            kept, self._kept = self._kept, None  # a call that fails leaves them half computed
            shares = self._cached_model.shares_prefixes(sizes[-1])
            slots = self._cache.shape[2] - 1
            prefixes = (shares and kept) or PrefixCache(slots, self._capacity.states)
            rows_of = prefixes.rows_of if shares else partial(prefixes.rows_of, depth=0)

            def arrivals(ended: list[Request], is_idle: bool) -> list[Segment]:
                new = exchange(ended, is_idle=is_idle) if exchange else []
                return rows_of(self._unforced([each for each in new if each.size <= sizes[-1]]))

            def kept_of(row: Segment, prompt: int) -> int:
                return shares * (row.filled if exchange else prompt * self._frozen)

            rows = deque(rows_of(requests))
            if any(each.images for each in requests):
                lacking = {each: None for row in rows for each in row.path if not each.filled}
                self._model.vision.expect(images_in(lacking))
            self._generate(prefixes, rows, arrivals, kept_of)
            self._kept = prefixes if shares and self._frozen else None

    def _generate(
        self,
        prefixes: PrefixCache,
        waiting: deque[Segment],
        arrivals: Callable[[list[Request], bool], list[Segment]],
        kept_of: Callable[[Segment, int], int],
    ) -> None:
        """`kept_of` says how many of a finished row's tokens stay in the cache."""
        running: dict[Segment, Request] = {}
        full = self._capacity.rows
        while waiting or running:
            admitted = []
            # A pass reads all the weights, so prompts wait until an eighth of a full batch is gone.
            if len(running) * 8 <= full * 7:
                admitted = self._admit(prefixes, waiting, running)
                full = self._capacity.rows if admitted else len(running)  # fewer may fit
            run = self._cached_model.prefill if admitted else self._cached_model.decode
            logits = run(self._cache, segments := in_tree_order(admitted or list(running)))
            for segment in segments:
                segment.filled = len(segment.tokens)
            rows = {segment: running[segment] for segment in segments if segment in running}
            if len(rows) < len(segments):
                logits = logits[[n for n, segment in enumerate(segments) if segment in rows]]
            self._decoding.advance(requests := list(rows.values()), logits)
            self._decoding.fast_forward(requests, self._vocabulary)
            for row, request in rows.items():
                own = len(request.prompt) - row.offset
                row.tokens += request.tokens[row.filled - own :]
                if request.ended:
                    del running[row]
                    # An overflow may have spread to the keys of earlier tokens.
                    prefixes.release(row, keep=0 if request.problem else kept_of(row, own))
            if new := arrivals([r for r in requests if r.ended], not (waiting or running)):
                full = full if waiting else self._capacity.rows
                waiting += new

    def _admit(
        self, prefixes: PrefixCache, waiting: deque[Segment], running: dict[Segment, Request]
    ) -> list[Segment]:
        """Moves rows to `running`, for one pass. Returns them, and the prefixes that they lack."""
        admitted, tokens = list[Segment](), self._prefill_tokens
        while waiting and len(running) < self._capacity.rows and tokens > 0:
            if not (placed := prefixes.place(waiting[0], alone=not running)):
                break
            row = waiting.popleft()
            assert row.request
            running[row] = row.request
            admitted, tokens = admitted + placed, tokens - sum(each.new for each in placed)
        return admitted

    def _reserve(self, sizes: list[int]) -> None:
        """Grows the cache to what these rows can use, and a spare last slot."""
        layers, _, slots, *slot = self._cache.shape
        needed, most = sum(sizes), max(self._capacity.slots - 1, *sizes)
        if min(needed, most) >= slots:
            needed += (needed + _SLOTS_FOR_KEPT_PREFIXES) * self._frozen  # growing loses them
            self._cache, self._kept = self._cache.new_empty(0), None  # the old one goes first
            self._cache = self._cache.new_empty(layers, 2, min(needed, most) + 1, *slot)
            if not self._cache.is_cpu:  # a kernel may load slots beyond a row's, and mask them
                self._cache.zero_()
