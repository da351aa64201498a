"""An engine that trusts a GPU's fast path only once it has agreed with the plain one."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from tunewright_trainer.acceleration.agreement import disagreement, in_words
from tunewright_trainer.acceleration.choice import CONTINUOUS, PLAIN, Choice
from tunewright_trainer.inference.engines.choice import Engine, attend_with, engine_for
from tunewright_trainer.inference.engines.decoding import Decoding, Request
from tunewright_trainer.inference.engines.vetting import ROWS, errors_of
from tunewright_trainer.training.tensors import Model, precision_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_THRIFT = 64


class Guarded:
    def __init__(
        self, model: Model, decoding: Decoding, choice: Choice, most_rows: int | None
    ) -> None:
        self._model, self._decoding, self._most_rows = model, decoding, most_rows
        self._plain_attention = model.config._attn_implementation
        self.take(choice)

    def take(self, choice: Choice) -> None:
        self.choice, self._thrift = choice, 1
        self._engine: Engine | None = None
        attend_with(self._model, self._plain_attention)
        # The tests run the very code that a CPU takes.
        proved = (PLAIN, CONTINUOUS) if self._model.device.type == "cpu" else (PLAIN,)
        self._trusted = choice.path in proved

    def generate(self, requests: list[Request]) -> None:
        if requests and self.choice.path != PLAIN:
            if (problem := self._try_fast(requests)) is None:
                return
            self.take(self.choice.given_up(problem))
        if requests:
            self._within_memory(partial(self._generate, requests))

    def _try_fast(self, requests: list[Request]) -> str | None:
        """Returns what is wrong with the path."""
        try:
            if not self._trusted:
                errors = self._within_memory(partial(self._check, requests))
                log.info("The fast path differs from the plain one by %s", errors)
                if problem := disagreement(errors, precision_of(self._model)):
                    return problem
                self._trusted = True
            self._within_memory(partial(self._generate, requests))
        except Exception as error:  # if the path is not to blame, the plain one will raise too
            log.warning("The fast path failed", exc_info=True)
            return in_words(error)
        return None

    def _check(self, requests: list[Request]) -> dict[str, float]:
        at_once = max(1, min(self._most_rows or ROWS, ROWS) // self._thrift)
        return errors_of(self._model, self._decoding, self.choice.path, requests, at_once)

    def _generate(self, requests: list[Request]) -> None:
        for request in requests:
            request.forget()
        self._engine = self._engine or self._new_engine()
        self._engine.generate(requests)

    def _within_memory(self, work: Callable[[], T]) -> T:
        """If memory runs out it starts over, with half the rows and half the cache."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self._thrift == _MOST_THRIFT:
                    raise
            # The error holds the pass's tensors, so the next try must come after its handler.
            self._engine, self._thrift = None, 2 * self._thrift
            log.warning("Out of memory; going on with 1/%d of the batch", self._thrift)

    def _new_engine(self) -> Engine:
        sizes = self._model, self._decoding, self._most_rows
        return engine_for(*sizes, path=self.choice.path, thrift=self._thrift)
