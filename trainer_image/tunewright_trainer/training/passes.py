"""The two ways through a set of rows: for the gradient, and for the loss alone.

Both give the sum over supervised tokens divided by their count, however the rows are shared out.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tunewright_trainer.data.tokens import Example, TokenRows
from tunewright_trainer.training.batching import BOLD_TOKEN_BUDGET, TOKEN_BUDGET, Batching, shares
from tunewright_trainer.training.loss import loss_sum
from tunewright_trainer.training.packing import is_packed
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.tensors import computing_in

log = logging.getLogger(__name__)

_EVAL_ROWS_IN_MEMORY = 1024
_FILLER = Example([0, 0], [False, True])
"""What a rank computes, and gives no weight, while the others still have rows."""


class Passes:
    def __init__(self, strategy: Strategy, max_rows: int | None, precision: str) -> None:
        self._strategy, self._group, self._precision = strategy, strategy.group, precision
        budgets = TOKEN_BUDGET if strategy.in_lockstep else BOLD_TOKEN_BUDGET
        budget = budgets[self._group.device.type]
        self.batching = Batching(budget, max_rows, is_packed(strategy.model))

    def backward(self, rows: list[Example], seed: tuple[int, ...]) -> float:
        """Hands the gradient of the rows to the strategy, and returns their loss."""
        self._strategy.model.train()
        tokens = sum(sum(row.supervised) for row in rows)

        def run(batches: list[list[Example]]) -> torch.Tensor:
            self._strategy.clear()
            total = self._zero()
            for batch, dropout_seed in zip(batches, self._seeds(seed), strict=False):
                torch.manual_seed(dropout_seed)
                loss = self._loss_sum(batch)
                self._strategy.backward(loss / tokens)
                total += loss.detach()
            return total

        return self._group.sum(self._within_memory(rows, run)).item() / tokens

    @torch.no_grad()
    def evaluate(self, rows: TokenRows) -> float:
        self._strategy.model.eval()
        total = self._zero()
        for start in range(0, len(rows), _EVAL_ROWS_IN_MEMORY):
            chunk = rows.select(slice(start, start + _EVAL_ROWS_IN_MEMORY)).examples()
            total += self._within_memory(chunk, self._sum_of_losses)
        return self._group.sum(total).item() / rows.supervised_tokens()

    def _within_memory(
        self, rows: list[Example], run: Callable[[list[list[Example]]], torch.Tensor]
    ) -> torch.Tensor:
        """Runs this rank's passes. If memory runs out it starts over, with smaller ones."""
        while True:
            attempt = partial(run, batches := self._own_batches(rows))
            sizes = [self.batching.size(batch) for batch in batches if len(batch) > 1]
            if self._strategy.in_lockstep or not sizes:
                return attempt()
            # The error holds the pass's tensors, so the next try must come after its handler.
            with suppress(torch.OutOfMemoryError):
                return attempt()
            self.batching = replace(self.batching, budget=max(sizes) * 2 // 3)
            log.warning("Out of memory; a pass now takes %d tokens", self.batching.budget)

    def _own_batches(self, rows: list[Example]) -> list[list[Example]]:
        dealt = shares(rows, self._group.size)
        own = self.batching.cut(dealt[self._group.rank])
        if not self._strategy.in_lockstep:
            return own
        most = max(len(self.batching.cut(share)) for share in dealt)
        return own + [[]] * (most - len(own))

    def _seeds(self, seed: tuple[int, ...]) -> Iterator[int]:
        """Dropout depends on the position in the run alone, so a checkpoint needs no RNG state."""
        draws = np.random.default_rng([*seed, self._group.rank])
        while True:
            yield int(draws.integers(2**32))

    def _sum_of_losses(self, batches: list[list[Example]]) -> torch.Tensor:
        return sum(map(self._loss_sum, batches), self._zero())

    def _loss_sum(self, batch: list[Example]) -> torch.Tensor:
        strategy, device = self._strategy, self._group.device
        with computing_in(self._precision if strategy.autocasts else "fp32", device):
            loss = loss_sum(strategy.model, batch or [_FILLER], device, strategy.wrapper)
        return loss if batch else loss * 0

    def _zero(self) -> torch.Tensor:
        return torch.zeros((), dtype=torch.float64, device=self._group.device)
