"""What one training process does from start to end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import torch

from tunewright_api.finetune import FineTuneResults
from tunewright_trainer.data.examples import TokenSequence
from tunewright_trainer.errors import JobError
from tunewright_trainer.export import saving
from tunewright_trainer.export.config import ExportConfig
from tunewright_trainer.export.saving import UnverifiedExport
from tunewright_trainer.export.verification import Probe
from tunewright_trainer.models.methods import method_of
from tunewright_trainer.training.checkpoints import TrainerState
from tunewright_trainer.training.loop import StopRequested, TrainingLoop
from tunewright_trainer.training.metrics_logger import Emit
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask

_PROBE_ROWS = 2


def train_and_export(
    task: TrainingTask,
    device: torch.device,
    emit: Emit,
    stop_requested: StopRequested = lambda: False,
) -> None:
    with explaining_gpu_oom(task):
        export = _run_and_save(
            task, TrainingLoop(task, device, emit, stop_requested), TrainingLoop.run
        )
        _verify_and_report(task, export, device, emit)


def export_checkpoint(task: TrainingTask, device: torch.device, emit: Emit) -> None:
    """The one that the task resumes from. No step is taken, so nothing is worth compiling."""
    task = replace(task, compute=task.compute.but(acceleration="none"))
    export = _run_and_save(task, TrainingLoop(task, device, emit), TrainingLoop.take_best)
    _verify_and_report(task, export, device, emit)


@contextmanager
def explaining_gpu_oom(task: TrainingTask) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        fix = "use strategy fsdp" if task.compute.strategy == "ddp" else "lower microBatchSize"
        raise JobError(
            "GpuOutOfMemory",
            f"A GPU ran out of memory. Under compute, set activationCheckpointing, {fix}, or "
            f"choose more or larger GPUs; `tunewright check` says what fits. ({error})",
        ) from error


def save_export(
    task: TrainingTask, strategy: Strategy, state: TrainerState, probe_rows: list[TokenSequence]
) -> UnverifiedExport | None:
    """All ranks call this. Only rank 0 gets the export, and needs host memory for its weights."""
    method, group = method_of(task.training), strategy.group
    probe = Probe.of(strategy.model, probe_rows, task.precision, group.device, strategy.wrapper)

    @cache  # tied weights stay tied
    def gathered(weight: torch.Tensor) -> torch.Tensor:
        full = strategy.full_tensor(weight)
        return full.cpu() if group.rank == 0 else torch.empty(0)

    named = strategy.model.state_dict(keep_vars=True).items()
    weights = {name: gathered(weight) for name, weight in named if method.exports(weight)}
    if group.rank != 0:
        return None
    config = ExportConfig(
        directory=task.directory,
        source=task.source,
        model_folder=task.model_folder,
        quantization=task.quantization,
        fits_one_device=task.compute.strategy == "ddp",
        training=task.training,
        precision=task.precision,
        prompts=task.data.prompts,
        train_rows=task.data.summary.train_rows,
        step=state.best.step if state.best else state.step,
        last_step=state.step,
        eval_loss=state.best.eval_loss if state.best else None,
        base_eval_loss=state.base_eval_loss,
    )
    return saving.save(config, strategy.model, weights, probe)


def _run_and_save(
    task: TrainingTask, loop: TrainingLoop, run: Callable[[TrainingLoop], None]
) -> UnverifiedExport | None:
    """Nothing else holds the loop, so that the model and the optimizer are freed on return."""
    run(loop)
    loop.logger.show("Exporting", loop.state)
    probe_rows = loop.train_rows.select(slice(_PROBE_ROWS)).sequences()[:_PROBE_ROWS]
    export = save_export(task, loop.strategy, loop.state, probe_rows)
    loop.strategy.close()
    return export


def _verify_and_report(
    task: TrainingTask, export: UnverifiedExport | None, device: torch.device, emit: Emit
) -> None:
    if export is None:
        return
    saving.verify(export, device)
    merged = saving.merge(export, device).uri if task.merge else None
    on_folder = task.training.method == "lora" and task.source.folder
    emit(
        FineTuneResults(
            model_uri=export.folder.uri,
            base_model_uri=task.source.name if on_folder else None,
            merged_model_uri=merged,
        )
    )
