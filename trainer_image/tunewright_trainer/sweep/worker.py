"""One training process of a worker. It serves order after order: `python -m ...rank SETTINGS`.

Keeps the base model loaded from one LoRA trial to the next.

A trial gets modules of its own around the shared, frozen weights. Whatever it hangs on them, such
as adapters and hooks, goes when it ends. FSDP and DeepSpeed cut the weights themselves into shards,
and the method full changes them, so those trials load the model again.
"""

import gc
import json
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from copy import deepcopy
from multiprocessing.connection import Connection
from pathlib import Path

from tunewright_trainer.models.tensors import Model
from tunewright_trainer.runtime.garbage_collection import heavy_imports
from tunewright_trainer.training.model import load_base_model
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies import start_strategy
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.strategies.ddp import Ddp
from tunewright_trainer.training.task import TrainingTask

with heavy_imports():
    import torch
    import torch.distributed as dist
    import transformers

    from tunewright_api.finetune import FineTuneResults
    from tunewright_api.report import Failure, Retry
    from tunewright_trainer.errors import JobError, explaining_full_disk, failure_of
    from tunewright_trainer.sweep.messages import (
        Assignment,
        Evaluated,
        Exported,
        Failed,
        Finished,
        TrialEvent,
    )
    from tunewright_trainer.training.loop import StopRequested, TrainingLoop
    from tunewright_trainer.training.process import explaining_gpu_oom, export_checkpoint
    from tunewright_trainer.training.task import TrainingTask


class BaseModelCache:
    def __init__(self) -> None:
        self._base: Model = None
        self._precision: str | None = None

    def start_strategy(self, task: TrainingTask, group: ProcessGroup) -> Strategy:
        shares = task.training.method == "lora" and task.compute.strategy == "ddp"
        if not shares or task.precision != self._precision:
            self.clear()
        if not shares:
            return start_strategy(task, group)
        if self._base is None:
            self._base, self._precision = load_base_model(task, group.device), task.precision
        weights = {id(weight): weight for weight in self._base.parameters()}
        return Ddp(task, group, deepcopy(self._base, weights))

    def clear(self) -> None:
        if self._base is not None:
            self._base = self._precision = None
            gc.collect()


class Rank:
    def __init__(
        self, channel: Connection, device: torch.device, stop_requested: StopRequested
    ) -> None:
        self._channel, self._device, self._stop_requested = channel, device, stop_requested
        self._base_models = BaseModelCache()

    def serve(self) -> None:
        while True:
            self._channel.send(self._outcome(self._channel.recv()))
            gc.collect()  # a model has cycles, and the next trial needs its memory

    def _outcome(self, assignment: Assignment) -> TrialEvent:
        task: TrainingTask = pickle.loads(assignment.task)
        try:
            with explaining_gpu_oom(task), explaining_full_disk():
                return (
                    self._export(task)
                    if assignment.export
                    else self._trial(task, assignment.deadline)
                )
        except JobError as error:
            return Failed(error.failure)
        except OSError as error:  # no setting is to blame for a lost file
            message = f"A worker's storage failed: {error}"
            outage = Failure.of("StorageUnavailable", message, Retry.COUNTED)
            return Failed(outage, traceback.format_exc())
        except Exception as error:
            return Failed(failure_of(error), traceback.format_exc())

    def _trial(self, task: TrainingTask, deadline: float | None) -> Finished:
        loop = TrainingLoop(
            task,
            self._device,
            lambda _: None,
            self._stop_requested,
            self._base_models.start_strategy,
        )
        try:
            for loss in loop.steps():
                if loop.state.step == loop.schedule.steps:
                    return Finished(loss, loop.state.to_json(), cut_short=False)
                has_learnt = loop.schedule.rate_at(loop.state.step) > 0  # warm-up starts at zero
                if deadline and has_learnt and loop.group.any(time.time() > deadline)[0]:
                    loss = loop.score_now() if loss is None else loss
                    loop.logger.flush()
                    return Finished(loss, loop.state.to_json(), cut_short=True)
                if loss is not None and not self._may_go_on(loop, loss):
                    break
            return Finished(None, loop.state.to_json(), cut_short=False)
        finally:
            loop.strategy.close()

    def _may_go_on(self, loop: TrainingLoop, loss: float) -> bool:
        loop.logger.flush()
        if loop.group.rank == 0:
            self._channel.send(Evaluated(loss, loop.state.to_json()))
        return bool(self._channel.recv())

    def _export(self, task: TrainingTask) -> Exported:
        self._base_models.clear()
        known: dict[str, object] = {}
        export_checkpoint(task, self._device, lambda event: known.update(event.known()))
        return Exported(FineTuneResults().but(**known))


def main(channel: int, rank: int, size: int, gpus: bool, threads: int, folder: str) -> None:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    for library in ("GLOO", "NCCL"):  # all ranks are on this machine
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
    device = torch.device("cuda", rank) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    backend = "nccl" if gpus else "gloo"
    dist.init_process_group(backend, f"file://{folder}/group", rank=rank, world_size=size)
    Rank(Connection(channel), device, Path(folder, "leave").exists).serve()


def _end_with_the_parent() -> None:
    """Which holds the other end of standard input, however it dies."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
