"""Runs the training processes on Ray Train, and relays what they say.

Ray Train places the processes, forms their group and watches them. Its retries and checkpoints
are not used: the operator decides what is retried, and a run directory outlives any Ray.
`ray.train.report` would hold every rank for up to two seconds, so updates go through a queue.
"""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray.train
import ray.train.torch
from ray.train.v2.api.config import FailureConfig
from ray.util.queue import Empty, Queue

from tunewright_api.report import Retry
from tunewright_trainer.errors import JobError, failure_of
from tunewright_trainer.runtime.hardware import cpus_per_process
from tunewright_trainer.runtime.signals import stopping_on_signals
from tunewright_trainer.training.metrics_logger import Emit
from tunewright_trainer.training.task import TrainingTask
from tunewright_trainer.training.worker import WorkerFailure, train_loop_per_worker


class _Trainer(ray.train.torch.TorchTrainer):
    """Ray Train's own answer to Ctrl-C ends the workers unsaved, so it is left for the second."""

    intercept_sigint: Callable[[], None]

    def _register_sigint_handler(self, controller: Any) -> None:
        super()._register_sigint_handler(controller)  # type: ignore[misc]
        self.intercept_sigint()


def launch(task: TrainingTask, emit: Emit) -> None:
    updates = Queue(actor_options={"num_cpus": 0})
    cpus, gpus = cpus_per_process(task.compute), min(1, task.compute.gpus_per_worker)
    with TemporaryDirectory() as scratch:
        stop_file = Path(scratch, "stop")
        trainer = _Trainer(
            train_loop_per_worker,
            train_loop_config={
                "task": pickle.dumps(task),
                "updates": updates,
                "stop_file": stop_file,
                "threads": max(1, int(cpus)),
            },
            scaling_config=ray.train.ScalingConfig(
                num_workers=task.compute.processes,
                use_gpu=bool(gpus),
                resources_per_worker={"CPU": cpus, "GPU": gpus},
            ),
            run_config=ray.train.RunConfig(
                name="training",
                storage_path=scratch,
                failure_config=FailureConfig(
                    max_failures=0, max_preemption_failures=0, controller_failure_limit=3
                ),
            ),
        )
        # No thread may outlive this block. One that calls Ray while that shuts down ends the
        # process without a word, or starts a second Ray.
        ended = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            relay = pool.submit(_relay, updates, emit, ended)
            try:
                with stopping_on_signals(stop_file.touch) as trainer.intercept_sigint:
                    error = _fit(trainer)
            finally:
                ended.set()
    if not (_deaths(error) and _is_unexplained(relay.exception())):  # or it has only lost a peer
        relay.result()
    if error:
        raise _explain_death(error) from error


def _fit(trainer: Any) -> Exception | None:
    try:
        trainer.fit()
    except SystemExit:  # how Ray Train answers SIGINT, once it has stopped its workers
        raise KeyboardInterrupt from None
    except Exception as error:
        return error
    return None


def _relay(updates: Queue, emit: Emit, ended: threading.Event) -> None:
    try:
        while not (ended.is_set() and updates.empty()):
            with suppress(Empty):
                item = updates.get(timeout=0.5)
                if isinstance(
                    item, WorkerFailure
                ):  # the first is the cause; the others lost a peer
                    raise JobError.of(*item)
                emit(item)
    finally:
        updates.shutdown(force=True)  # if nobody listens, rank 0's next word ends the training


def _is_unexplained(crash: BaseException | None) -> bool:
    return crash is not None and failure_of(crash).reason == "Crashed"


def _failures(error: BaseException | None) -> list[Any]:
    return list(getattr(error, "worker_failures", {}).values())


def _deaths(error: BaseException | None) -> list[Any]:
    return [each for each in _failures(error) if hasattr(each, "health_check_failure")]


def _explain_death(error: BaseException) -> BaseException:
    """For a process that ended with no chance to say why."""
    causes = [getattr(failure, "health_check_failure", failure) for failure in _failures(error)]
    if isinstance(error, ray.train.PreemptionError) or any(
        getattr(cause, "preempted", False) for cause in causes
    ):
        return JobError("Evicted", "A worker's pod was evicted.", Retry.FREE)
    died = JobError("WorkerDied", "A training process died without an error.", Retry.COUNTED)
    died.add_note(str(error))
    return died
