"""One training process of a worker. It serves order after order: `python -m ...rank SETTINGS`."""

import gc
import json
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from tunewright_trainer.imports import heavy_imports

with heavy_imports():
    import torch
    import torch.distributed as dist
    import transformers

    from tunewright_api.finetune import FineTuneResults
    from tunewright_api.report import Failure, Retry
    from tunewright_trainer.errors import JobError, failure_of, naming_full_disk
    from tunewright_trainer.sweep.messages import Broken, Exported, Finished, News, Order, Scored
    from tunewright_trainer.sweep.shelf import Shelf
    from tunewright_trainer.training.loop import Loop, Notice
    from tunewright_trainer.training.process import export_checkpoint, naming_gpu_oom
    from tunewright_trainer.training.task import Task


class Rank:
    def __init__(self, channel: Connection, device: torch.device, notice: Notice) -> None:
        self._channel, self._device, self._notice = channel, device, notice
        self._shelf = Shelf()

    def serve(self) -> None:
        while True:
            self._channel.send(self._outcome(self._channel.recv()))
            gc.collect()  # a model has cycles, and the next trial needs its memory

    def _outcome(self, order: Order) -> News:
        task: Task = pickle.loads(order.task)
        try:
            with naming_gpu_oom(task), naming_full_disk():
                return self._export(task) if order.export else self._trial(task, order.deadline)
        except JobError as error:
            return Broken(error.failure)
        except OSError as error:  # no setting is to blame for a lost file
            message = f"A worker's storage failed: {error}"
            outage = Failure.of("StorageUnavailable", message, Retry.COUNTED)
            return Broken(outage, traceback.format_exc())
        except Exception as error:
            return Broken(failure_of(error), traceback.format_exc())

    def _trial(self, task: Task, deadline: float | None) -> Finished:
        loop = Loop(task, self._device, lambda _: None, self._notice, self._shelf.start_strategy)
        try:
            for loss in loop.steps():
                if loop.state.step == loop.schedule.steps:
                    return Finished(loss, loop.state.to_json(), cut_short=False)
                has_learnt = loop.schedule.rate_at(loop.state.step) > 0  # warm-up starts at zero
                if deadline and has_learnt and loop.group.any(time.time() > deadline)[0]:
                    loss = loop.score_now() if loss is None else loss
                    loop.journal.flush()
                    return Finished(loss, loop.state.to_json(), cut_short=True)
                if loss is not None and not self._may_go_on(loop, loss):
                    break
            return Finished(None, loop.state.to_json(), cut_short=False)
        finally:
            loop.strategy.close()

    def _may_go_on(self, loop: Loop, loss: float) -> bool:
        loop.journal.flush()
        if loop.group.rank == 0:
            self._channel.send(Scored(loss, loop.state.to_json()))
        return bool(self._channel.recv())

    def _export(self, task: Task) -> Exported:
        self._shelf.clear()
        known: dict[str, object] = {}
        export_checkpoint(task, self._device, lambda news: known.update(news.known()))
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
