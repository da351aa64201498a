"""The checkpoints of a run: which are whole, and which are still needed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from tunewright_api.base import Record
from tunewright_trainer.bundles import Marker, download
from tunewright_trainer.errors import JobError
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.storage import Location

_NAME = re.compile(r"step-(\d+)-start-(\d+)")
_KEEP = 2


class Best(Record):
    step: int
    eval_loss: float
    checkpoint: str


class State(Record):
    """Where a run stands. With the weights and the optimizer, it is all that a resume needs."""

    step: int = 0
    train_loss: float | None = None
    base_eval_loss: float | None = None
    best: Best | None = None
    test_loss: float | None = None
    tokens: int = 0
    seconds: float = 0
    """Spent in optimizer steps."""


class Checkpoint(Marker):
    file_name = "checkpoint.json"

    state: State


@dataclass(frozen=True)
class Checkpoints:
    directory: RunDirectory

    def name_for(self, step: int) -> str:
        return f"step-{step}-start-{self.directory.start}"

    def location(self, name: str) -> Location:
        return self.directory / "checkpoints" / name

    def latest(self) -> str | None:
        return next((name for name, _ in self._whole()), None)

    @contextmanager
    def reading(self, name: str) -> Iterator[tuple[Path, State]]:
        checkpoint = Checkpoint.of_whole(self.location(name))
        if checkpoint is None:
            message = f"{self.location(name).uri} is needed, but is damaged or gone. Restore it."
            raise JobError("CheckpointLost", message)
        with TemporaryDirectory() as scratch:
            download(self.location(name), list(checkpoint.files), Path(scratch))
            yield Path(scratch), checkpoint.state

    @contextmanager
    def writing(self, state: State) -> Iterator[Path]:
        """Yields a folder to fill."""
        with TemporaryDirectory() as scratch:
            yield Path(scratch)
            self.directory.ensure_current()
            Checkpoint(state=state).publish(Path(scratch), self.location(self.name_for(state.step)))
        self._prune()

    def _prune(self) -> None:
        """Keep the latest two, and the best weights that each of them refers to."""
        recent = dict(islice(self._whole(), _KEEP))
        bests = {state.best.checkpoint for state in recent.values() if state.best}
        for name, (_, start) in self._positions().items():
            if name not in recent and name not in bests and start <= self.directory.start:
                self.location(name).remove()

    def _whole(self) -> Iterator[tuple[str, State]]:
        """The latest first."""
        positions = self._positions()
        for name in sorted(positions, key=positions.__getitem__, reverse=True):
            if checkpoint := Checkpoint.of_whole(self.location(name)):
                yield name, checkpoint.state

    def _positions(self) -> dict[str, tuple[int, int]]:
        matches = map(_NAME.fullmatch, (self.directory / "checkpoints").children())
        return {match[0]: (int(match[1]), int(match[2])) for match in matches if match}
