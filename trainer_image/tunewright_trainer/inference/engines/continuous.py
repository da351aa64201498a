"""Continuous batching: a row leaves the batch as it ends, and a waiting one takes its cells.

Rows are seated longest first. A stretch that is given up therefore fits whichever row is next,
and the cache never needs compacting.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch

from tunewright_trainer.inference.engines.cache import Shape
from tunewright_trainer.inference.engines.decoding import Decoding, Request
from tunewright_trainer.training.tensors import Model

_PREFILL_TOKENS = 2048
_MOST_PREFILL_TOKENS = 16384
"""On a GPU whose cache shows that it has memory to spare."""


class Seated(NamedTuple):
    request: Request
    start: int

    @property
    def known(self) -> int:
        """The cells that a causal model has filled: all but that of the latest token."""
        return len(self.request.prompt) + len(self.request.tokens) - 1


class Passes(Protocol):
    """Both fill cells of the cache, and return each row's logits for its next token."""

    def prefill(self, cache: torch.Tensor, rows: list[Seated]) -> torch.Tensor: ...

    def decode(self, cache: torch.Tensor, rows: list[Seated]) -> torch.Tensor: ...


class Continuous:
    def __init__(
        self, model: Model, passes: Passes, decoding: Decoding, rows: int, cells: int
    ) -> None:
        """At most so many `rows` and `cells` are in use, but always one row."""
        self._passes, self._decoding, self._rows, self._cells = passes, decoding, rows, cells
        layers, *cell = Shape.of(model.config)
        self._cache = torch.empty(layers, 2, 0, *cell, dtype=model.dtype, device=model.device)
        more = 0 if self._cache.is_cpu else min(cells // 4, _MOST_PREFILL_TOKENS)
        self._prefill_tokens = max(_PREFILL_TOKENS, more)

    @torch.inference_mode()
    def generate(self, requests: list[Request]) -> None:
        waiting = sorted(requests, key=lambda request: request.size)
        free = [(0, self._reserve([request.size for request in waiting[-self._rows :]]))]
        live: list[Seated] = []
        full = self._rows
        while waiting or live:
            rows = []
            # A pass reads all the weights, so prompts wait until an eighth of a full batch is gone.
            if len(live) * 8 <= full * 7:
                rows = list(_seat(waiting, free, self._rows - len(live), self._prefill_tokens))
                full = self._rows if rows else len(live)  # the cache may hold fewer
            run = self._passes.prefill if rows else self._passes.decode
            live += rows
            rows = rows or live
            self._decoding.advance([row.request for row in rows], run(self._cache, rows))
            if ended := [(row.start, row.request.size) for row in rows if row.request.ended]:
                free = _joined(free + ended)
                live = [row for row in live if not row.request.ended]

    def _reserve(self, sizes: list[int]) -> int:
        """Grows the cache to what these rows can use. Returns its cells, less a spare last one."""
        layers, _, cells, *cell = self._cache.shape
        if (wanted := max([min(sum(sizes), self._cells - 1), *sizes]) + 1) > cells:
            self._cache = self._cache.new_empty(0)  # the old one goes first
            self._cache = self._cache.new_empty(layers, 2, wanted, *cell)
            if not self._cache.is_cpu:  # a kernel may load cells beyond a row's, and mask them
                self._cache.zero_()
        return max(wanted, cells) - 1


def _seat(
    waiting: list[Request], free: list[tuple[int, int]], room: int, tokens: int
) -> Iterator[Seated]:
    """Takes rows off `waiting`, and their cells off `free`, for one pass."""
    while waiting and room and tokens > 0:
        needed = waiting[-1].size
        if (found := next((n for n, gap in enumerate(free) if gap[1] >= needed), None)) is None:
            return
        start, size = free[found]
        free[found] = start + needed, size - needed
        tokens, room = tokens - len(waiting[-1].prompt), room - 1
        yield Seated(waiting.pop(), start)


def _joined(stretches: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Of each, the first cell and the size. Neighbours become one."""
    joined: list[tuple[int, int]] = []
    for start, size in sorted(stretches):
        if joined and sum(joined[-1]) == start:
            joined[-1] = joined[-1][0], joined[-1][1] + size
        elif size:
            joined.append((start, size))
    return joined
