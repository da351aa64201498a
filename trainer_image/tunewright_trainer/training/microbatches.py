"""The two ways through a set of rows: for the gradient, and for the loss alone.

Both give the sum over supervised tokens divided by their count, however the rows are shared out.
The gradient may take a fast path, which all ranks leave together if it fails on any.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from tunewright_trainer.acceleration.choice import COMPILED, PLAIN, PathChoice
from tunewright_trainer.acceleration.tolerances import parity_problem, summarize_error
from tunewright_trainer.data.examples import TokenRows, TokenSequence
from tunewright_trainer.models.forward import loss_sum
from tunewright_trainer.models.packing import is_packed
from tunewright_trainer.models.tensors import autocast
from tunewright_trainer.training.batching import (
    RETRYABLE_TOKEN_BUDGET,
    TOKEN_BUDGET,
    Batching,
    split_across_ranks,
)
from tunewright_trainer.training.graphs.parity_check import parity_errors
from tunewright_trainer.training.graphs.step import GraphedStep
from tunewright_trainer.training.strategies.base import Strategy

log = logging.getLogger(__name__)

T = TypeVar("T")

_EVAL_ROWS_IN_MEMORY = 1024
_TRIES_WITHOUT_OLD_GRAPHS = 3
"""For passes that cannot shrink. To capture again and again would be slower than the plain path."""
_DUMMY = TokenSequence([0, 0], [False, True])
"""What a rank computes, and gives no weight, while the others still have rows."""


class MicrobatchRunner:
    def __init__(
        self, strategy: Strategy, max_rows: int | None, precision: str, *, by_row: bool = False
    ) -> None:
        """`by_row` keeps the plain path from the attention kernel that it shares with the fast."""
        self._strategy, self._group, self._precision = strategy, strategy.group, precision
        self._by_row = by_row
        budgets = TOKEN_BUDGET if strategy.in_lockstep else RETRYABLE_TOKEN_BUDGET
        budget = budgets[self._group.device.type]
        self.batching = self._initial_batching = Batching(
            budget, max_rows, is_packed(strategy.model)
        )
        self.choice: PathChoice | None = None
        self._graphed: GraphedStep | None = None
        self._has_stepped, self._spare_tries = False, _TRIES_WITHOUT_OLD_GRAPHS

    def choose_path(self, choice: PathChoice, rows: list[TokenSequence]) -> None:
        """A fast path has to agree with the plain one, on a micro-batch of these rows."""
        self.choice = choice
        if choice.path != PLAIN:
            self._with_fallback(partial(self._start_graphed, choice.path == COMPILED, rows))

    def backward(self, rows: list[TokenSequence], seed: tuple[int, ...]) -> float:
        """Hands the gradient of the rows to the strategy, and returns their loss."""
        tokens, total = _supervised(rows), self._zero()

        def run(batches: list[list[TokenSequence]]) -> None:
            backward = self._graphed.backward if self._graphed else self._plain_backward
            self._strategy.zero_grad()
            total.zero_()
            for batch, dropout_seed in zip(batches, self._seeds(seed), strict=False):
                total.add_(backward(batch, tokens, dropout_seed))

        step = partial(self._within_memory, partial(self._own_batches, rows), run)
        if self._graphed:
            self._with_fallback(step)
        if not self._graphed:
            self._strategy.model.train()
            step()
        if not self._has_stepped:  # the optimizer is about to make its state, and cannot start over
            self.release()
            self._has_stepped = True
        return self._group.sum(total).item() / tokens

    @torch.no_grad()
    def evaluate(self, rows: TokenRows) -> float:
        self._strategy.model.eval()
        total = self._zero()
        for start in range(0, len(rows), _EVAL_ROWS_IN_MEMORY):
            chunk = rows.select(slice(start, start + _EVAL_ROWS_IN_MEMORY)).examples()
            total += self._within_memory(partial(self._own_batches, chunk), self._sum_of_losses)
        return self._group.sum(total).item() / rows.supervised_tokens()

    def release(self) -> None:
        """Frees the memory that graphs hold between passes. They are captured again as needed."""
        if self._graphed:
            self._graphed.graphs.clear()

    def _start_graphed(self, compiled: bool, rows: list[TokenSequence]) -> str | None:
        graphed = self._graphed = GraphedStep(self._strategy, self._precision, compiled=compiled)
        self._strategy.model.train()

        def compare(batches: list[list[TokenSequence]]) -> dict[str, float]:
            tokens = _supervised(batch := batches[0])
            return parity_errors(
                lambda: graphed.backward(batch, tokens, 0) / tokens,
                lambda: self._plain_backward(batch, tokens, 0, by_row=True) / tokens,
                self._strategy,
            )

        [longest_first] = split_across_ranks(rows, 1)
        errors = self._within_memory(lambda: self.batching.cut(longest_first)[:1], compare)
        self.release()  # that graph has no dropout
        log.info("The fast path differs from the plain one by %s", errors)
        return parity_problem(errors, self._precision)

    def _with_fallback(self, work: Callable[[], str | None]) -> None:
        """All ranks call this. `work` takes the fast path, and may return what is wrong with it."""
        try:
            problem = work()
        except Exception as error:  # if the path is not to blame, the plain one will raise too
            log.warning("The fast path failed", exc_info=True)
            problem = summarize_error(error)
        if self.choice and any(self._group.any(problem is not None)):
            rank, problem = next(p for p in enumerate(self._group.gather(problem)) if p[1])
            where = f"on rank {rank}, " if self._group.size > 1 else ""
            self.release()
            self.choice = self.choice.fall_back(f"{where}{problem}")
            self._graphed, self._by_row, self.batching = None, True, self._initial_batching

    def _within_memory(
        self,
        cut: Callable[[], list[list[TokenSequence]]],
        run: Callable[[list[list[TokenSequence]]], T],
    ) -> T:
        """Runs this rank's passes. If memory runs out it starts over, with smaller ones."""
        while True:
            attempt = partial(run, batches := cut())
            sizes = [self.batching.size(batch) for batch in batches if len(batch) > 1]
            if self._strategy.in_lockstep or not (sizes or (self._graphed and self._spare_tries)):
                return attempt()
            # The error holds the pass's tensors, so the next try must come after its handler.
            with suppress(torch.OutOfMemoryError):
                return attempt()
            self.release()
            if sizes:
                self.batching = replace(self.batching, budget=max(sizes) * 2 // 3)
                log.warning("Out of memory; a pass now takes %d tokens", self.batching.budget)
            else:
                self._spare_tries -= 1

    def _own_batches(self, rows: list[TokenSequence]) -> list[list[TokenSequence]]:
        dealt = split_across_ranks(rows, self._group.size)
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

    def _sum_of_losses(self, batches: list[list[TokenSequence]]) -> torch.Tensor:
        if self._graphed and self._graphed.graphs:  # graphs give way before passes shrink
            with suppress(torch.OutOfMemoryError):
                return sum(map(self._loss_sum, batches), self._zero())
            self.release()
        return sum(map(self._loss_sum, batches), self._zero())

    def _plain_backward(
        self, batch: list[TokenSequence], tokens: int, seed: int, *, by_row: bool = False
    ) -> torch.Tensor:
        torch.manual_seed(seed)
        loss = self._loss_sum(batch, by_row=by_row)
        self._strategy.backward(loss / tokens)
        return loss.detach()

    def _loss_sum(self, batch: list[TokenSequence], *, by_row: bool = False) -> torch.Tensor:
        strategy, device, rows = self._strategy, self._group.device, batch or [_DUMMY]
        by_row |= self._by_row
        with autocast(self._precision if strategy.autocasts else "fp32", device):
            loss = loss_sum(strategy.model, rows, device, strategy.wrapper, by_row=by_row)
        return loss if batch else loss * 0

    def _zero(self) -> torch.Tensor:
        return torch.zeros((), dtype=torch.float64, device=self._group.device)


def _supervised(rows: list[TokenSequence]) -> int:
    return sum(sum(row.supervised) for row in rows)
