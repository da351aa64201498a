"""Decides what a free worker does next, and what follows from each piece of news.

Trials that an earlier driver left unfinished come first, then new ones, and last the export. It
imports Ray for Tune's ASHA, and needs no cluster.
"""

import logging
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneResults
from tunewright_api.spec.training import Training
from tunewright_api.status import shorten
from tunewright_api.sweep import SweepResults, SweepSpec
from tunewright_trainer.errors import JobError
from tunewright_trainer.logs import with_traceback
from tunewright_trainer.sweep.board import Board, Trial
from tunewright_trainer.sweep.clock import Clock
from tunewright_trainer.sweep.messages import Broken, Exported, Finished, News, Order, Scored
from tunewright_trainer.sweep.pruning import Pruner
from tunewright_trainer.sweep.sampler import Sampler
from tunewright_trainer.sweep.settings import settings_of, trials_alike
from tunewright_trainer.sweep.standings import Standings
from tunewright_trainer.training.checkpoints import State
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.task import Task

log = logging.getLogger(__name__)

_OF_THE_TRIAL = ("Diverged", "GpuOutOfMemory", "Crashed", "WorkerDied")
"""Any other failure, such as an outage of the store, would meet every trial alike."""


class Director:
    def __init__(
        self,
        spec: SweepSpec,
        board: Board,
        shared: Task,
        precisions: dict[str, str],
        report: Callable[[SweepResults], None],
    ) -> None:
        """`precisions` has the one to use for each that a trial may ask for."""
        self._spec, self._board, self._shared = spec, board, shared
        self._precisions, self._report = precisions, report
        self._sampler = Sampler(spec.search)
        self._pruner = Pruner(spec.search.asha) if spec.search.asha else None
        self._clock = Clock(shared.directory / "trials", spec.search.time_budget_seconds)
        limit = spec.search.max_failed_trials
        self._most_failures = self._sampler.total // 2 if limit is None else limit
        self._stage = "Searching"
        self._exported: FineTuneResults | None = None
        self._table_uri: str | None = None
        self.active: set[int] = set()
        self.standings = Standings(spec, board, self._sampler.total, self.active)
        self._take_up()

    @property
    def done(self) -> bool:
        return self._exported is not None

    def next_order(self) -> Order | None:
        """None while there is nothing to do but wait for the trials that run."""
        left = self._clock.left
        if trial := self._unfinished() or self._new():
            latest = self._board.checkpoints(trial).latest()
            how = f"resumes from {latest}" if latest else "begins"
            log.info("Trial %d %s: %s", trial.number, how, trial.params)
            deadline = None if left is None else time.time() + left
            order = Order(trial.number, self._task(trial, latest), deadline)
        elif self.active:
            return None
        else:
            order = self._export()
        self.active.add(order.trial)
        self._tell()
        return order

    def hear(self, number: int, news: News | None) -> bool:
        """Returns whether the order goes on. Raises if the sweep cannot."""
        trial = self._board.trials[number]
        self._clock.store(only_if_due=True)
        match news:
            case None:
                return True
            case Scored(loss, state):
                self._board.note(trial := _advanced(trial, state, loss))
                if self._falls_behind(trial, len(trial.losses)):
                    self._end(trial.but(state="Pruned"))
            case Finished(last_loss, state, cut_short):
                trial = _advanced(trial, state, last_loss)
                self._falls_behind(trial, len(trial.losses))  # as a mark for longer trials
                self._end(trial.but(state="Pruned" if cut_short else "Completed"))
            case Broken():
                self._break(trial, news)
            case Exported(results):
                self._exported = results
                self._conclude()
        self._tell()
        return number in self.active

    def interrupt(self, number: int, news: Broken) -> None:
        """The job is being stopped, so whatever the news says, the trial is not to blame."""
        log.info("Trial %d is interrupted: %s", number, news.failure.message)
        self.active.remove(number)

    def close(self) -> None:
        """However the sweep has ended."""
        self.active.clear()
        self._clock.store()
        self._tell()

    def _take_up(self) -> None:
        """Tells the sampler and the pruner again of all that earlier drivers saw."""
        failed = self._board.having("Failed")
        # Whoever retries a sweep that its trials have failed has mended something for them.
        if len(failed) > self._most_failures or (failed and self._is_lost()):
            self._board.reopen(failed)
        for trial in sorted(self._board.trials.values(), key=lambda trial: not trial.ended):
            verdicts = [self._falls_behind(trial, n + 1) for n in range(len(trial.losses))]
            if trial.ended:
                self._sampler.learn(trial.params, trial.loss)
            elif verdicts[-1:] == [True] and self._awaits_verdict(trial):
                self._end(trial.but(state="Pruned"))

    def _awaits_verdict(self, trial: Trial) -> bool:
        """Whether its latest checkpoint is that of an evaluation, and not of its last step."""
        schedule = Schedule(self._training(trial), self._shared.data.summary.train_rows)
        return schedule.evaluates_at(step := trial.training.step) and step < schedule.steps

    def _falls_behind(self, trial: Trial, evaluations: int) -> bool:
        loss = trial.losses[evaluations - 1]
        return self._pruner is not None and self._pruner.stops(trial.number, evaluations, loss)

    def _unfinished(self) -> Trial | None:
        return next((t for t in self._board.having("Running") if t.number not in self.active), None)

    def _new(self) -> Trial | None:
        if not self._may_begin_another():
            return None
        trials = self._board.trials
        number = next(number for number in count(1) if number not in trials)
        params = self._sampler.draw(number, [trial.params for trial in trials.values()])
        self._board.store(trial := Trial(number=number, params=params))
        return trial

    def _may_begin_another(self) -> bool:
        """Even the shortest budget has time for a first trial."""
        begun = len(self._board.trials)
        return begun < self._sampler.total and (self._clock.left != 0 or not begun)

    def _is_lost(self) -> bool:
        everyone = len(self._board.having("Failed")) == len(self._board.trials)
        return everyone and not self._may_begin_another()

    def _export(self) -> Order:
        if self._is_lost():
            raise self._too_many_failures("Every trial has failed.")
        self._stage, winner = "Exporting", self._board.ranking()[0]
        return Order(winner.number, self._task(winner, winner.best_checkpoint), export=True)

    def _training(self, trial: Trial) -> Training:
        return Training.model_validate(settings_of(self._spec, trial.params))

    def _task(self, trial: Trial, resume_from: str | None) -> bytes:
        training = self._training(trial)
        task = replace(
            self._shared,
            training=training,
            precision=self._precisions[training.precision],
            within=trial.within,
            resume_from=resume_from,
            base_eval_loss=self.standings.base_eval_loss,
            trials_alike=trials_alike(self._spec, self._sampler.total),
        )
        return pickle.dumps(task)

    def _end(self, trial: Trial) -> None:
        self._board.store(trial)
        self._sampler.learn(trial.params, trial.loss)
        self.active.discard(trial.number)
        detail = trial.failure.message if trial.failure else f"best eval loss {trial.loss}"
        log.info("Trial %d: %s, %s", trial.number, trial.state.lower(), detail)

    def _break(self, trial: Trial, news: Broken) -> None:
        failure = news.failure
        if trial.ended or failure.reason not in _OF_THE_TRIAL:
            raise JobError.of(failure, news.traceback)
        name = f"trial-{trial.number}-traceback.txt"
        if news.traceback:
            failure = with_traceback(failure, self._shared.directory, name, news.traceback)
        self._end(trial.but(state="Failed", failure=failure))
        if (failed := len(self._board.having("Failed"))) > self._most_failures:
            limit = f"search.maxFailedTrials allows {self._most_failures}"
            raise self._too_many_failures(f"{failed} trial(s) have failed, and {limit}.")

    def _too_many_failures(self, what: str) -> JobError:
        causes = [
            f"Trial {trial.number} ({trial.failure.reason}): {shorten(trial.failure.message, 500)}"
            for trial in self._board.having("Failed")[:3]
            if trial.failure
        ]
        self._conclude()
        return JobError("TrialsFailed", " ".join([what, *causes]))

    def _conclude(self) -> None:
        self.active.clear()
        self._shared.directory.ensure_current()
        (table := self._shared.directory / "trials.csv").write(self.standings.table())
        self._table_uri = table.uri

    def _tell(self) -> None:
        results = self.standings.results(self._stage, self._clock, self._exported)
        self._report(results.but(trials_uri=self._table_uri))


def _advanced(trial: Trial, state: Json, loss: float | None) -> Trial:
    losses = trial.losses if loss is None else (*trial.losses, loss)
    return trial.but(training=State.model_validate(state), losses=losses)
