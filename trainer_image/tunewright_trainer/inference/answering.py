"""What one worker does with the transformers engine. It needs no Ray."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

from tunewright_trainer.acceleration.choice import PLAIN, Choice
from tunewright_trainer.bundles import Stored
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.engines.choice import ROWS_ON_A_GPU, path_for
from tunewright_trainer.inference.engines.decoding import Request
from tunewright_trainer.inference.engines.guarded import Guarded
from tunewright_trainer.inference.model import Weights
from tunewright_trainer.inference.pacing import Pace, Ticket
from tunewright_trainer.inference.plan import Plan
from tunewright_trainer.inference.scoring import Tally


class Done(NamedTuple):
    """News of a part that is stored."""

    tally: Tally
    seconds: float
    acceleration: Choice | None = None


class _GivenUp(Stored):
    """Tells the other workers, and later attempts on the same hardware, to take the plain path."""

    file_name = "acceleration.json"

    choice: Choice


class Answerer:
    def __init__(self, plan: Plan, weights: Weights, precision: str, device: torch.device) -> None:
        self._plan, self._prompter = plan, plan.prompter()
        rows = plan.spec.compute.micro_batch_size
        # A GPU takes about as long for a few rows as for a full batch.
        self._pace = Pace(rows or ROWS_ON_A_GPU) if device.type == "cuda" else Pace()
        try:
            model = weights.load(precision, device)
        except torch.OutOfMemoryError as error:
            raise _out_of_memory("Each holds the whole model; choose larger ones", error) from error
        choice = path_for(model, plan.spec.compute.acceleration)
        self._engine = Guarded(model, self._prompter.decoding, choice, rows)
        self._heed_others()

    def ready(self) -> Done:
        """News that the model is loaded."""
        return Done(Tally(), 0, self._engine.choice)

    def answer(self, ticket: Ticket) -> Iterator[Done]:
        plan, left = self._plan, ticket.rows
        chunk = plan.chunk(ticket.chunk)
        while left:
            began, rows = time.perf_counter(), chunk.within(self._pace.next_of(left))
            asked = self._prompter.requests(rows)
            requests = [each for each in asked if isinstance(each, Request)]
            self._generate(requests)
            answers, lossy = self._prompter.answers(asked), self._prompter.unspellable(asked)
            tally = plan.parts.write(rows, answers, plan.columns, unspellable=lossy)
            seconds, left = time.perf_counter() - began, left[len(asked) :]
            if requests:
                self._pace.took(len(requests), seconds)
            yield Done(tally, seconds, self._engine.choice)

    def _generate(self, requests: list[Request]) -> None:
        self._heed_others()
        before = self._engine.choice
        try:
            self._engine.generate(requests)
        except torch.OutOfMemoryError as error:
            raise _out_of_memory("Choose larger ones, or lower data.maxLength", error) from error
        if self._engine.choice != before:
            _GivenUp(choice=self._engine.choice).save(self._plan.parts.directory.root)

    def _heed_others(self) -> None:
        if (own := self._engine.choice).path != PLAIN:
            told = _GivenUp.load(self._plan.parts.directory.root)
            if told and told.choice.hardware == own.hardware:
                self._engine.take(told.choice)


def _out_of_memory(fix: str, error: Exception) -> JobError:
    return JobError("GpuOutOfMemory", f"A GPU ran out of memory. {fix}. ({error})")
