"""What one training process does from start to end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from tunewright_api.finetune import FineTuneResults
from tunewright_trainer.errors import JobError
from tunewright_trainer.training import export
from tunewright_trainer.training.journal import Emit
from tunewright_trainer.training.loop import Loop, Notice
from tunewright_trainer.training.task import Task

_PROBE_ROWS = 2


def train_and_export(
    task: Task, device: torch.device, emit: Emit, notice: Notice = lambda: False
) -> None:
    with naming_gpu_oom(task):
        _publish(task, _draft(task, Loop(task, device, emit, notice), Loop.run), device, emit)


def export_checkpoint(task: Task, device: torch.device, emit: Emit) -> None:
    """The one that the task resumes from. No step is taken, so nothing is worth compiling."""
    task = replace(task, compute=task.compute.but(acceleration="none"))
    _publish(task, _draft(task, Loop(task, device, emit), Loop.take_best), device, emit)


@contextmanager
def naming_gpu_oom(task: Task) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        fix = "use strategy fsdp" if task.compute.strategy == "ddp" else "lower microBatchSize"
        raise JobError(
            "GpuOutOfMemory",
            f"A GPU ran out of memory. Under compute, set activationCheckpointing, {fix}, or "
            f"choose more or larger GPUs; `tunewright check` says what fits. ({error})",
        ) from error


def _draft(task: Task, loop: Loop, work: Callable[[Loop], None]) -> export.Draft | None:
    """Nothing else holds the loop, so that the model and the optimizer are freed on return."""
    work(loop)
    loop.journal.show("Exporting", loop.state)
    probe = loop.train_rows.select(slice(_PROBE_ROWS)).examples()[:_PROBE_ROWS]
    draft = export.write(task, loop.strategy, loop.state, probe)
    loop.strategy.close()
    return draft


def _publish(task: Task, draft: export.Draft | None, device: torch.device, emit: Emit) -> None:
    if draft is None:
        return
    export.verify(task, draft, device)
    merged = export.merge(task, draft, device).uri if task.merge else None
    on_folder = task.training.method == "lora" and task.source.folder
    emit(
        FineTuneResults(
            model_uri=(task.directory / "model").uri,
            base_model_uri=task.source.name if on_folder else None,
            merged_model_uri=merged,
        )
    )
