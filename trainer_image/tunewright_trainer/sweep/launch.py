"""Runs a director's orders on Ray Tune, which places the actors, reuses them and watches them.

Tune's own snapshots are not used. They forget the newest trials after a kill, and they are pickles
that another release of Ray may not open. The board is the only state.
"""

import logging
import os
import signal
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tunewright_api.report import Retry
from tunewright_api.spec.compute import Compute
from tunewright_trainer.errors import JobError
from tunewright_trainer.runtime import cluster
from tunewright_trainer.runtime.hardware import cpus_per_process
from tunewright_trainer.storage.location import Location
from tunewright_trainer.sweep.controller import SweepController
from tunewright_trainer.sweep.messages import Failed
from tunewright_trainer.sweep.trainable import Worker
from tunewright_trainer.sweep.worker_group import Hands
from tunewright_trainer.training.launch import SECONDS_TO_SAVE

_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "RAY_AIR_NEW_OUTPUT": "0",
}


def search(controller: SweepController, compute: Compute, leave_flag: Location) -> None:
    os.environ.update(_QUIET)
    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "fail_fast='raise' detected")
    cpus, size = cpus_per_process(compute.but(gpus_per_worker=0)), max(1, compute.gpus_per_worker)
    hands = Hands(size, bool(compute.gpus_per_worker), threads=max(1, int(cpus / size)))
    departure = _Departure(controller, leave_flag)
    with TemporaryDirectory() as scratch, departure.on_sigterm():
        tuner = tune.Tuner(
            tune.with_resources(Worker, {"cpu": cpus, "gpu": compute.gpus_per_worker}),
            tune_config=tune.TuneConfig(
                search_alg=_Orders(controller, departure, hands=hands, leave_flag=leave_flag),
                scheduler=_Verdicts(controller, departure),
                num_samples=-1,
                max_concurrent_trials=compute.workers,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                # A trial's own failure comes as news. What raises is the cluster's, or ours.
                failure_config=tune.FailureConfig(fail_fast="raise"),
            ),
        )
        try:
            tuner.fit()
        except ray.exceptions.RayActorError as error:
            raise cluster.explain_death(error) from error


class _Departure:
    """On SIGTERM, or when a pod is being taken away, every trial is asked to save its step."""

    def __init__(self, controller: SweepController, flag: Location) -> None:
        self._controller, self._flag = controller, flag
        self._signalled, self._looked_at = False, 0.0
        self._began: float | None = None

    @contextmanager
    def on_sigterm(self) -> Iterator[None]:
        def note(*_: object) -> None:
            self._signalled = True

        before = signal.signal(signal.SIGTERM, note)
        try:
            yield
        except JobError:
            if not self._signalled:
                raise
        finally:
            signal.signal(signal.SIGTERM, before)
        if self._signalled:
            raise KeyboardInterrupt  # only now, or Tune would leave its actors behind

    def under_way(self, *, look_now: bool = False) -> bool:
        """Raises once it is over."""
        now = time.monotonic()
        if self._began is None and (look_now or now - self._looked_at >= 1):
            self._looked_at = now
            if self._signalled or cluster.is_draining():
                self._began = now
                self._flag.write(b"")
        if self._began and (not self._controller.active or now - self._began > SECONDS_TO_SAVE):
            raise JobError("Evicted", "A pod is being taken away.", Retry.FREE)
        return self._began is not None


class _Unsaved:
    def __getstate__(self) -> None:
        """Tune pickles its settings into its scratch folder, and never reads them back."""


class _Orders(_Unsaved, Searcher):
    def __init__(
        self, controller: SweepController, departure: _Departure, **for_the_actor: object
    ) -> None:
        super().__init__()
        self._controller, self._departure, self._shared = controller, departure, for_the_actor

    def suggest(self, trial_id: str) -> Any:
        if self._controller.done:
            return Searcher.FINISHED
        assignment = None if self._departure.under_way() else self._controller.next_assignment()
        return assignment and {"order": assignment, **self._shared}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass  # the director has heard

    def save(self, checkpoint_path: str) -> None:
        pass


class _Verdicts(_Unsaved, FIFOScheduler):
    def __init__(self, controller: SweepController, departure: _Departure) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._controller, self._departure = controller, departure

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        number, event = trial.config["order"].trial, result["news"]
        stopping = self._departure.under_way(look_now=isinstance(event, Failed))
        if stopping and isinstance(event, Failed):
            self._controller.interrupt(number, event)
            return self.STOP
        return self.CONTINUE if self._controller.handle(number, event) else self.STOP
