"""The function that Ray Train runs in each process.

The driver loads this module before it starts the workers, and our queues load it too. So that they
need not wait for torch and transformers, the task comes pickled and the imports come late.
"""

import pickle
import traceback
from typing import Any, NamedTuple

from tunewright_api.report import Failure
from tunewright_trainer.errors import JobError, explaining_full_disk, failure_of
from tunewright_trainer.runtime.garbage_collection import heavy_imports


class WorkerFailure(NamedTuple):
    """An error in a training process, on its way to the driver."""

    failure: Failure
    traceback: str | None


def train_loop_per_worker(config: dict[str, Any]) -> None:
    with heavy_imports():
        import ray.train.torch
        import torch
        import transformers

        from tunewright_trainer.training.process import train_and_export

    emit = config["updates"].put
    if (device := ray.train.torch.get_device()).type == "cuda":
        torch.cuda.set_device(device)  # for this thread, which is not the one that joined the group
    torch.set_num_threads(config["threads"])
    transformers.logging.disable_progress_bar()

    def stop_requested() -> bool:
        """A pod's processes get no SIGTERM. Ray does, and tells of it as a preemption."""
        return ray.train.get_preemption_info() is not None or config["stop_file"].exists()

    try:
        with explaining_full_disk():
            task = pickle.loads(config["tasks"].get())
            train_and_export(task, device, emit, stop_requested)
    except JobError as error:
        emit(WorkerFailure(error.failure, None))
        raise
    except Exception as error:
        failure, rank = failure_of(error), ray.train.get_context().get_world_rank()
        emit(
            WorkerFailure(
                failure.but(message=f"Rank {rank}: {failure.message}"), traceback.format_exc()
            )
        )
        raise
