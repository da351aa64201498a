"""An engine that trusts a GPU's fast path only once it has agreed with the plain one."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from tunewright_trainer.acceleration.choice import CONTINUOUS, PLAIN, PathChoice
from tunewright_trainer.acceleration.tolerances import parity_problem, summarize_error
from tunewright_trainer.acceleration.window_check import window_errors
from tunewright_trainer.generation.choice import engine_for
from tunewright_trainer.generation.decoding import Decoding, Engine, Request
from tunewright_trainer.generation.parity_check import ROWS, fast_logits, logits_error, plain_logits
from tunewright_trainer.generation.streaming import Exchange, stream
from tunewright_trainer.models.tensors import Model, precision_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_DIVISOR = 64


class FallbackEngine:
    """Generates on the fast path, and falls back to the plain one if that fails."""

    def __init__(
        self,
        model: Model,
        decoding: Decoding,
        choice: PathChoice,
        max_rows: int | None,
        *,
        frozen: bool = False,
    ) -> None:
        """`frozen` promises that no weight will change, so that prefixes can be kept."""
        self._frozen = frozen
        self._model, self._decoding, self._max_rows = model, decoding, max_rows
        self.take(choice)

    def take(self, choice: PathChoice) -> None:
        self.choice, self._divisor = choice, 1
        self._engine: Engine | None = None
        # The probe has run the very code that a CPU takes.
        proved = (PLAIN, CONTINUOUS) if self._model.device.type == "cpu" else (PLAIN,)
        self._trusted = choice.path in proved

    def generate(self, requests: list[Request]) -> None:
        self.stream(requests, None)

    def stream(self, requests: list[Request], exchange: Exchange | None) -> None:
        if requests and self.choice.path != PLAIN:
            if (problem := self._try_fast(requests, exchange)) is None:
                return
            self.take(self.choice.fall_back(problem))
        if requests:
            self._within_memory(partial(self._generate, requests, exchange))

    def release(self) -> None:
        """Frees the cache and any graphs. A path that has proved right is not checked again."""
        self._engine = None

    def _try_fast(self, requests: list[Request], exchange: Exchange | None) -> str | None:
        """Returns what is wrong with the path."""
        try:
            if not self._trusted:
                errors = self._within_memory(partial(self._check, requests))
                log.info("The fast path differs from the plain one by %s", errors)
                if problem := parity_problem(errors, precision_of(self._model)):
                    return problem
                self._trusted = True
            self._within_memory(partial(self._generate, requests, exchange))
        except Exception as error:  # if the path is not to blame, the plain one will raise too
            log.warning("The fast path failed", exc_info=True)
            return summarize_error(error)
        return None

    def _check(self, requests: list[Request]) -> dict[str, float]:
        at_once = max(1, min(self._max_rows or ROWS, ROWS) // self._divisor)
        model, path = self._model, self.choice.path
        found = fast_logits(partial(engine_for, model, max_rows=at_once, path=path), requests)
        errors = {"logits": logits_error([row.logits for row in found], plain_logits(model, found))}
        return errors | window_errors(model.config, model.device, model.dtype)

    def _generate(self, requests: list[Request], exchange: Exchange | None) -> None:
        for request in requests:
            request.reset()
        if self._engine is None:
            sizes = self._model, self._decoding, self._max_rows
            self._engine = engine_for(
                *sizes, path=self.choice.path, divisor=self._divisor, frozen=self._frozen
            )
        stream(self._engine, requests, exchange)

    def _within_memory(self, work: Callable[[], T]) -> T:
        """If memory runs out it starts over, with half the rows and half the cache."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self._divisor == _MAX_DIVISOR:
                    raise
            # The error holds the pass's tensors, so the next try must come after its handler.
            self._engine, self._divisor = None, 2 * self._divisor
            log.warning("Out of memory; continuing with 1/%d of the batch", self._divisor)
