"""Every trial of a sweep, as stored in `trials/`, and which of their checkpoints are kept.

Of all the trials that have ended, only the best has a checkpoint, and only that of its best step.
"""

from collections.abc import Iterable
from typing import Literal

from tunewright_api.base import Json
from tunewright_api.report import Failure
from tunewright_trainer.bundles import Stored
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.storage import Location
from tunewright_trainer.training.checkpoints import Checkpoints, Sharding, State
from tunewright_trainer.training.journal import read_metrics

_REOPENING = "reopening"


class Trial(Stored):
    """Stored when it begins and when it ends. In between, its checkpoints are the truth."""

    file_name = "trial.json"

    number: int
    params: Json
    state: Literal["Running", "Completed", "Pruned", "Failed"] = "Running"
    training: State = State()
    losses: tuple[float, ...] = ()
    """Of each evaluation."""
    failure: Failure | None = None

    @property
    def within(self) -> str:
        return f"trials/{self.number}"

    @property
    def ended(self) -> bool:
        return self.state != "Running"

    @property
    def loss(self) -> float | None:
        """What it is ranked by. A failed trial has none, since its settings are not to be used."""
        return self.training.best.eval_loss if self.training.best and not self.failure else None

    @property
    def best_checkpoint(self) -> str:
        return self.training.best.checkpoint if self.training.best else ""


class Board:
    def __init__(self, directory: RunDirectory, sharding: Sharding) -> None:
        """Takes up what earlier drivers left."""
        self._directory, self._sharding = directory, sharding
        numbers = sorted(int(n) for n in (directory / "trials").children() if n.isdecimal())
        stored = filter(None, (Trial.load(directory / f"trials/{n}") for n in numbers))
        self.trials = {t.number: t if t.ended else self._caught_up(t) for t in stored}
        self._leader = _best_ended(*self.trials.values())
        if leader := self._leader:
            self.checkpoints(leader).open(leader.best_checkpoint, sharding)
        self._tidy(*self.trials.values())
        self.reopen([self.trials[number] for number in directory.pinned(_REOPENING) or ()])

    def ranking(self) -> list[Trial]:
        return _ranked(self.trials.values())

    def having(self, state: str) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.state == state]

    def folder(self, trial: Trial) -> Location:
        return self._directory / trial.within

    def checkpoints(self, trial: Trial) -> Checkpoints:
        return Checkpoints(self._directory, trial.within)

    def note(self, trial: Trial) -> None:
        self.trials[trial.number] = trial

    def store(self, trial: Trial) -> None:
        self._directory.ensure_current()
        trial.save(self.folder(trial))
        self.note(trial)
        rivals = [trial, *filter(None, [self._leader])]
        self._leader = _best_ended(*rivals)
        self._tidy(*(rivals if trial is self._leader else [trial]))

    def reopen(self, failed: list[Trial]) -> None:
        """All of them, also if this driver is killed halfway."""
        self._directory.pin(_REOPENING, [trial.number for trial in failed] or None)
        for trial in failed:
            self.store(Trial(number=trial.number, params=trial.params))
        self._directory.pin(_REOPENING, None)

    def _tidy(self, *trials: Trial) -> None:
        for trial in trials:
            if trial is self._leader:
                self.checkpoints(trial).keep_only(trial.best_checkpoint)
            elif trial.ended:
                (self.folder(trial) / "checkpoints").remove()

    def _caught_up(self, trial: Trial) -> Trial:
        if (latest := self.checkpoints(trial).latest()) is None:
            return trial
        state = self.checkpoints(trial).open(latest, self._sharding).state
        lines = read_metrics(self.folder(trial) / "metrics.jsonl", state.step)
        losses = (line["evalLoss"] for line in lines if "evalLoss" in line and line["step"])
        return trial.but(training=state, losses=tuple(losses))


def _ranked(trials: Iterable[Trial]) -> list[Trial]:
    """The best first, and of equals the earliest."""
    scored = [(loss, trial.number, trial) for trial in trials if (loss := trial.loss) is not None]
    return [trial for _, _, trial in sorted(scored)]


def _best_ended(*trials: Trial) -> Trial | None:
    """One that still runs may yet fail, so it displaces none."""
    return next((trial for trial in _ranked(trials) if trial.ended), None)
