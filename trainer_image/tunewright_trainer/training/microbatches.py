"""Runs a step's rows, or a set to evaluate, as micro-batches on all ranks.

The result is the objective's sums over its normalizer, however the rows are shared out.
The gradient may take a fast path, which all ranks leave together if it fails on any.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress, count, islice, pairwise
from typing import TypeVar

import numpy as np
import torch

from tunewright_trainer.acceleration.choice import COMPILED, PLAIN, PathChoice
from tunewright_trainer.acceleration.prefix_check import prefix_errors
from tunewright_trainer.acceleration.tolerances import parity_problem, summarize_error
from tunewright_trainer.acceleration.window_check import window_errors
from tunewright_trainer.data.examples import Example, TokenRows, TokenSequence, sequences_of
from tunewright_trainer.models.distillation import teacher_forward
from tunewright_trainer.models.forward import Forward
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.inputs import Columns, image_token, longest_shareable, model_inputs
from tunewright_trainer.models.packing import is_packed, shares_prefixes
from tunewright_trainer.models.tensors import DTYPES, Model, autocast
from tunewright_trainer.training.batching import RETRYABLE_TOKEN_BUDGET, TOKEN_BUDGET, Batching
from tunewright_trainer.training.graphs.parity_check import (
    in_two_shapes,
    parity_errors,
    with_branches,
)
from tunewright_trainer.training.graphs.step import GraphedStep
from tunewright_trainer.training.objectives.base import Objective
from tunewright_trainer.training.strategies.base import Strategy

log = logging.getLogger(__name__)

T = TypeVar("T")

_EVAL_ROWS_IN_MEMORY = 1024
_TRIES_WITHOUT_OLD_GRAPHS = 3
"""Where micro-batches cannot shrink. Capturing again and again is slower than the plain path."""
_DUMMY = TokenSequence([0, 0], [False, True])
"""What a rank computes, and gives no weight, while the others still have rows."""


class MicrobatchRunner:
    """Gradient accumulation, in micro-batches that shrink if memory runs out."""

    def __init__(
        self,
        strategy: Strategy,
        objective: Objective,
        max_rows: int | None,
        precision: str,
        *,
        by_row: bool = False,
        teacher: Model = None,
    ) -> None:
        """`by_row` keeps the plain path from the attention kernel that it shares with the fast."""
        self._strategy, self._group, self.precision = strategy, strategy.group, precision
        self._objective, self._by_row, self._teacher = objective, by_row, teacher
        budgets = TOKEN_BUDGET if strategy.in_lockstep else RETRYABLE_TOKEN_BUDGET
        model, device = strategy.model, self._group.device.type
        self.batching = Batching(
            budgets[device],
            max_rows,
            packed=is_packed(model),
            shares_prefixes=shares_prefixes(model) and not by_row,
            on_cpu=device == "cpu",
            longest_shareable=longest_shareable(model.config),
            image_token=image_token(model.config),
        )
        self._after_fallback = replace(self.batching, shares_prefixes=False)
        self.shared_tokens = 0
        """Of the last step's, over all ranks: how many were computed as part of another row."""
        self.choice: PathChoice | None = None
        self._graphed: GraphedStep | None = None
        self._has_stepped, self._spare_tries = False, _TRIES_WITHOUT_OLD_GRAPHS
        self._next_images: list[Image] = []

    def choose_path(self, choice: PathChoice, rows: list[Example]) -> None:
        """A fast path has to agree with the plain one, on micro-batches of these rows."""
        self.choice = choice
        if choice.path != PLAIN:
            found = self._objective.reference(rows := with_branches(rows), self.logprobs)
            rows = [row.with_extras(**extras) for row, extras in zip(rows, found, strict=True)]
            rows = self._objective.for_step(rows, self.logprobs)
            self._with_fallback(partial(self._start_graphed, choice.path == COMPILED, rows))

    def expect(self, rows: list[Example]) -> None:
        """Those of the next step. Their first images are decoded as the present one ends."""
        self._next_images = _images_of(self._own_batches(rows))

    def backward(self, rows: list[Example], seed: tuple[int, ...]) -> dict[str, float]:
        """Hands the gradient of the rows to the strategy, and returns their loss and metrics."""
        rows = self._objective.for_step(rows, self.logprobs)
        normalizer, total = self._objective.normalizer(rows), self._zero()
        rows = list(filter(self._objective.has_gradient, rows))

        def run(batches: list[list[Example]]) -> None:
            backward = self._graphed.backward if self._graphed else self._plain_backward
            self._strategy.zero_grad()
            total.zero_()
            for batch, dropout_seed in zip(batches, self._seeds(seed), strict=False):
                is_last = batch is batches[-1] and not self._graphed
                with self._strategy.last_backward() if is_last else nullcontext():
                    total.add_(backward(batch, normalizer, dropout_seed))
            self.shared_tokens = sum(sum(self.batching.shared(batch)) for batch in batches)

        step = partial(self._within_memory, partial(self._own_batches, rows), run)
        if self._graphed:
            self._with_fallback(step)
        if not self._graphed:
            self._strategy.model.train()
            step()
        self._strategy.finish_backward()
        if not self._has_stepped:  # the optimizer is about to make its state, and cannot start over
            self.release()
            self._has_stepped = True
        self.shared_tokens = int(self._group.sum(total.new_tensor(self.shared_tokens)))
        return self._means(total, normalizer)

    def evaluate(self, rows: TokenRows) -> dict[str, float]:
        size = _EVAL_ROWS_IN_MEMORY
        chunks = (rows.select(slice(at, at + size)).examples() for at in range(0, len(rows), size))
        return self.evaluate_examples(chunks)

    def evaluate_examples(self, chunks: Iterable[list[Example]]) -> dict[str, float]:
        def add(total: torch.Tensor, batch: list[Example]) -> None:
            total += self._objective.stack(self._sums(batch))

        normalizer, total = 0, self._zero()
        for rows in chunks:
            chunk = self._objective.for_step(rows, self.logprobs)
            normalizer += self._objective.normalizer(chunk)
            total += self._without_gradient(chunk, self._zero(), add)
        return self._means(total, normalizer)

    def logprobs(self, rows: list[Example]) -> list[list[float]]:
        """Of each sequence of each row. All ranks call this, and get the same."""

        def add(total: torch.Tensor, batch: list[Example]) -> None:
            with self._autocast():
                found = self._forward(batch, {}).logprobs().double().cpu()
            places = [int(e.extras["first"]) + n for e in batch for n in range(len(e.sequences))]
            if counts := [sum(each.supervised) for each in sequences_of(batch)]:
                total[places] = torch.stack([each.sum() for each in found.split(counts)])

        bounds = list(accumulate((len(row.sequences) for row in rows), initial=0))
        rows = [row.with_extras(first=first) for row, first in zip(rows, bounds, strict=False)]
        own = self._without_gradient(rows, torch.zeros(bounds[-1], dtype=torch.float64), add)
        values = self._group.sum(own.to(self._group.device)).tolist()
        return [values[start:end] for start, end in pairwise(bounds)]

    def with_forward_pass(self, rows: list[Example], name: str) -> list[Example]:
        """Each supervised token gets its result of the objective's pass as the value of this name.
        All ranks call this, and get the same."""

        def add(total: torch.Tensor, batch: list[Example]) -> None:
            with self._autocast():
                found = self._objective.forward_pass(self._forward(batch, {}))
            sequences = sequences_of(batch)
            if places := [
                int(n) for s in sequences for n in compress(s.values[name], s.supervised)
            ]:
                total[places] = found

        def changed(change: Callable[[TokenSequence], list[float]]) -> list[Example]:
            return [
                row._replace(sequences=[s.with_values(**{name: change(s)}) for s in row.sequences])
                for row in rows
            ]

        numbers = count()  # first the values are the tokens' places in one tensor
        rows = changed(lambda each: list(islice(numbers, each.length)))
        zero = torch.zeros(next(numbers), device=self._group.device)
        values = self._group.sum(self._without_gradient(rows, zero, add)).tolist()
        return changed(lambda each: [values[int(n)] for n in each.values[name]])

    def release(self) -> None:
        """Frees the memory that graphs hold between steps. They are captured again as needed."""
        if self._graphed:
            self._graphed.graphs.clear()

    def make_room(self) -> None:
        """For sampling. Capturing costs more than a step saves, so graphs stay if they can."""
        if self._graphed and (device := self._group.device).type == "cuda":
            torch.cuda.empty_cache()
            free, total = torch.cuda.mem_get_info(device)
            if free < total / 2:
                self.release()

    def _start_graphed(self, compiled: bool, rows: list[Example]) -> str | None:
        graphed = GraphedStep(self._strategy, self._objective, self.precision, compiled=compiled)
        self._graphed = graphed
        self._strategy.model.train()

        def mean(backward: Callable[..., torch.Tensor], batch: list[Example]) -> torch.Tensor:
            normalizer = self._objective.normalizer(batch)
            return backward(batch, normalizer, 0)[0] / normalizer

        def compare(batches: list[list[Example]]) -> dict[str, float]:
            fast, plain = graphed.backward, partial(self._plain_backward, by_row=True)
            return parity_errors(partial(mean, fast), partial(mean, plain), batches, self._strategy)

        parts = [part for row in rows for part in self._objective.parts(row)]
        errors = self._within_memory(lambda: in_two_shapes(parts, self.batching), compare)
        config, dtype = self._strategy.model.config, DTYPES[self.precision]
        errors |= window_errors(config, self._group.device, dtype)
        if self.batching.shares_prefixes:
            errors |= prefix_errors(config, self._group.device, dtype)
        self.release()  # those graphs have no dropout
        log.info("The fast path differs from the plain one by %s", errors)
        return parity_problem(errors, self.precision)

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
            self._graphed, self._by_row, self.batching = None, True, self._after_fallback

    def _within_memory(
        self,
        cut: Callable[[], list[list[Example]]],
        run: Callable[[list[list[Example]]], T],
    ) -> T:
        """Runs this rank's micro-batches. If memory runs out it starts over, with smaller ones."""
        while True:
            attempt = partial(run, batches := cut())
            if vision := vars(self._strategy.model).get("vision"):
                vision.expect(_images_of(batches) + self._next_images)
            sizes = [self.batching.size(batch) for batch in batches if len(batch) > 1]
            if self._strategy.in_lockstep or not (sizes or (self._graphed and self._spare_tries)):
                return attempt()
            # The error holds the activations, so the next try must come after its handler.
            with suppress(torch.OutOfMemoryError):
                return attempt()
            self.release()
            if sizes:
                self.batching = replace(self.batching, budget=max(sizes) * 2 // 3)
                log.warning(
                    "Out of memory; a micro-batch now takes %d tokens", self.batching.budget
                )
            else:
                self._spare_tries -= 1

    def _own_batches(self, rows: list[Example]) -> list[list[Example]]:
        parts = self.batching.parts(rows, self._objective)
        shares = self.batching.split_across_ranks(parts, self._group.size)
        own = self.batching.cut(shares[self._group.rank])
        if not self._strategy.in_lockstep:
            return own
        most = max(1, *(len(self.batching.cut(share)) for share in shares))
        return own + [[]] * (most - len(own))

    def _seeds(self, seed: tuple[int, ...]) -> Iterator[int]:
        """Dropout depends on the position in the run alone, so a checkpoint needs no RNG state."""
        draws = np.random.default_rng([*seed, self._group.rank])
        while True:
            yield int(draws.integers(2**32))

    @torch.no_grad()
    def _without_gradient(
        self,
        rows: list[Example],
        zero: torch.Tensor,
        add: Callable[[torch.Tensor, list[Example]], None],
    ) -> torch.Tensor:
        """What `add` makes of this rank's micro-batches."""

        def total(batches: list[list[Example]]) -> torch.Tensor:
            found = zero.clone()
            for batch in batches:
                add(found, batch)
            return found

        def run(batches: list[list[Example]]) -> torch.Tensor:
            if self._graphed and self._graphed.graphs:  # they give way before micro-batches shrink
                with suppress(torch.OutOfMemoryError):
                    return total(batches)
                self.release()
            return total(batches)

        self._strategy.model.eval()
        return self._within_memory(partial(self._own_batches, rows), run)

    def _plain_backward(
        self, batch: list[Example], normalizer: int, seed: int, *, by_row: bool = False
    ) -> torch.Tensor:
        torch.manual_seed(seed)
        sums = self._sums(batch, by_row=by_row)
        self._strategy.backward(sums["loss"] / normalizer)
        return self._objective.stack(sums)

    def _sums(self, batch: list[Example], *, by_row: bool = False) -> dict[str, torch.Tensor]:
        objective = self._objective
        forward = self._forward(batch, objective.collate(batch) if batch else {}, by_row=by_row)
        with self._autocast():
            if batch:
                return objective.compute(forward, **forward.inputs.columns)
            zero = objective.forward_pass(forward).sum() * 0
            return dict.fromkeys(("loss", *objective.metrics), zero)

    def _forward(self, batch: list[Example], columns: Columns, *, by_row: bool = False) -> Forward:
        model, sequences = self._strategy.model, sequences_of(batch) or [_DUMMY]
        by_row = by_row or self._by_row
        inputs = model_inputs(model, sequences, self._group.device, columns, by_row=by_row)
        teacher = self._teacher and teacher_forward(self._teacher, sequences, by_row=by_row)
        return Forward(model, inputs, self._strategy.wrapper, teacher=teacher)

    def _autocast(self) -> AbstractContextManager[object]:
        return autocast(self.precision if self._strategy.autocasts else "fp32", self._group.device)

    def _means(self, total: torch.Tensor, normalizer: int) -> dict[str, float]:
        """Over all ranks."""
        sums = zip(("loss", *self._objective.metrics), self._group.sum(total).tolist(), strict=True)
        return self._objective.means(dict(sums), normalizer)

    def _zero(self) -> torch.Tensor:
        size = 1 + len(self._objective.metrics)
        return torch.zeros(size, dtype=torch.float64, device=self._group.device)


def _images_of(batches: list[list[Example]]) -> list[Image]:
    return [image for batch in batches for each in sequences_of(batch) for image in each.images]
