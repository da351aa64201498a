"""What one training process does from start to end."""

import torch

from tunewright_api.finetune import FineTuneResults
from tunewright_trainer.errors import JobError
from tunewright_trainer.training import export
from tunewright_trainer.training.journal import Emit
from tunewright_trainer.training.loop import Loop
from tunewright_trainer.training.task import Task

_PROBE_ROWS = 2


def train_and_export(task: Task, device: torch.device, emit: Emit) -> None:
    try:
        if draft := _train(task, device, emit):
            export.verify(task, draft, device)
            emit(FineTuneResults(model_uri=(task.directory / "model").uri))
    except torch.OutOfMemoryError as error:
        raise JobError(
            "GpuOutOfMemory",
            "A GPU ran out of memory. Set compute.activationCheckpointing, lower "
            f"compute.microBatchSize, or choose a larger compute.gpuType. ({error})",
        ) from error


def _train(task: Task, device: torch.device, emit: Emit) -> export.Draft | None:
    """A function of its own, so that the model and the optimizer are freed on return."""
    loop = Loop(task, device, emit)
    loop.run()
    if loop.ddp.rank != 0:
        return None
    loop.journal.show("Exporting", loop.state)
    probe = loop.train_rows.select(slice(_PROBE_ROWS)).examples()
    return export.write(task, loop.model, loop.state, probe)
