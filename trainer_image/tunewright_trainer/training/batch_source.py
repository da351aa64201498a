"""Where the examples of a step come from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tunewright_api.base import Json
from tunewright_trainer.data.examples import Example, TokenRows
from tunewright_trainer.training.schedule import Schedule


class BatchSource(Protocol):
    """All ranks call it together, and get the same."""

    def examples(self, step: int) -> list[Example]:
        """Asked for just before the step is taken, so they may come from the present weights."""

    def metrics(self) -> dict[str, float]:
        """Of the latest examples."""

    def samples(self) -> list[Json]:
        """A few of them as text, if the run has made them."""

    def probe_examples(self) -> list[Example]:
        """A few on which to check a fast path or an export."""


@dataclass(frozen=True)
class StoredRows:
    """The prepared training rows, in the order of the schedule."""

    rows: TokenRows
    schedule: Schedule
    announce: Callable[[list[Example]], None] | None = None
    """Is told of a step's examples one step ahead."""

    def examples(self, step: int) -> list[Example]:
        if self.announce and step < self.schedule.steps:
            self.announce(self.rows.select(self.schedule.rows_at(step + 1)).examples())
        return self.rows.select(self.schedule.rows_at(step)).examples()

    def metrics(self) -> dict[str, float]:
        return {}

    def samples(self) -> list[Json]:
        return []

    def probe_examples(self) -> list[Example]:
        """The first step's and the longest, which alone may reach past a window."""
        positions = np.union1d(self.schedule.rows_at(1), self.rows.lengths().argmax())
        return self.rows.select(positions).examples()

    def planned_tokens(self) -> int:
        epochs = self.schedule.steps / self.schedule.steps_per_epoch
        return round(int(self.rows.lengths().sum()) * epochs)
