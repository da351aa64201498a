"""The time that a sweep has searched for, over all its drivers."""

import time
from contextlib import suppress

from tunewright_trainer.bundles import Stored
from tunewright_trainer.storage import Location

_STORE_EVERY = 30


class Spent(Stored):
    file_name = "clock.json"

    seconds: float = 0


class Clock:
    def __init__(self, folder: Location, budget: int | None) -> None:
        self._folder, self._budget = folder, budget
        self._stored_at = time.monotonic()
        self._began = self._stored_at - (Spent.load(folder) or Spent()).seconds

    @property
    def spent(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float | None:
        return None if self._budget is None else max(0, self._budget - self.spent)

    def store(self, *, only_if_due: bool = False) -> None:
        if not only_if_due or time.monotonic() - self._stored_at >= _STORE_EVERY:
            self._stored_at = time.monotonic()
            with suppress(OSError):  # a few seconds of budget are not worth an attempt
                Spent(seconds=round(self.spent, 1)).save(self._folder)
