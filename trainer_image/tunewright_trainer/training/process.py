"""What one training process does from start to end."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import torch

from tunewright_api.finetune import FineTuneResults
from tunewright_trainer.data.examples import TokenSequence, sequences_of
from tunewright_trainer.errors import JobError
from tunewright_trainer.export import saving
from tunewright_trainer.export.config import ExportConfig
from tunewright_trainer.export.probe import Probe
from tunewright_trainer.export.saving import UnverifiedExport
from tunewright_trainer.models.blocks import independent_blocks, weights_by_part
from tunewright_trainer.models.head import output_weights
from tunewright_trainer.models.tensors import Weights
from tunewright_trainer.runtime.garbage_collection import release_freed_memory
from tunewright_trainer.runtime.workers import StopRequested
from tunewright_trainer.training.calibration import calibrate
from tunewright_trainer.training.checkpoints import TrainerState
from tunewright_trainer.training.loop import TrainingLoop
from tunewright_trainer.training.loop_builder import build_loop
from tunewright_trainer.training.metrics_logger import Emit, metrics_of
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask


def train_and_export(
    task: TrainingTask,
    device: torch.device,
    emit: Emit,
    stop_requested: StopRequested = lambda: False,
) -> None:
    with explaining_gpu_oom(task):
        export = _run_and_save(
            task, build_loop(task, device, emit, stop_requested), TrainingLoop.run
        )
        _verify_and_report(task, export, device, emit)


def export_checkpoint(task: TrainingTask, device: torch.device, emit: Emit) -> None:
    """The one that the task resumes from. No step is taken, so nothing is worth compiling."""
    task = replace(task, compute=task.compute.replace(acceleration="none"))
    export = _run_and_save(
        task, build_loop(task, device, emit, only_to_export=True), TrainingLoop.take_best
    )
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
    task: TrainingTask,
    strategy: Strategy,
    state: TrainerState,
    probe_rows: list[TokenSequence],
    temperature: float | None = None,
) -> UnverifiedExport | None:
    """All ranks call this. Rank 0 gets the export, and holds one shard of it at a time.

    A classifier's `temperature` is folded into its last layer.
    """
    model, group, is_adapter = strategy.model, strategy.group, task.training.method == "lora"
    gathers_on_host = task.compute.stage == 3 and group.device.type == "cpu"
    with ExitStack() as hooks:
        for block in independent_blocks(model).values() if gathers_on_host else ():
            hooks.enter_context(block.register_forward_hook(lambda *_: release_freed_memory()))
        probe = Probe.of(model, probe_rows, task.precision, group.device, strategy.wrapper)
    probe = replace(probe, logits=probe.logits / (temperature or 1))
    divisors = dict.fromkeys(output_weights(model).values(), temperature) if temperature else {}

    def gathered(part: Weights) -> Weights:
        @cache  # tied weights stay tied
        def gather(weight: torch.Tensor) -> torch.Tensor:
            full = strategy.full_tensor(weight)
            full = full / divisors[weight] if weight in divisors else full
            return full.cpu() if group.rank == 0 else torch.empty(0)

        storing.close()
        release_freed_memory()
        whole = {name: gather(weight) for name, weight in part.items()}
        storing.enter_context(group.waiting())
        return whole

    if is_adapter:
        named = model.state_dict(keep_vars=True).items()
        parts = map(gathered, [{name: weight for name, weight in named if weight.requires_grad}])
    else:
        parts = map(gathered, weights_by_part(model).values())
    with ExitStack() as storing:  # between two parts, the others wait for rank 0 to store the first
        storing.enter_context(group.waiting())
        if group.rank != 0:
            list(parts)
            return None
        config = replace(_export_config(task, state), temperature=temperature)
        if is_adapter:
            return saving.save_adapter(config, model, next(parts), probe)
        return saving.save_whole(config, model, parts, probe)


def _export_config(task: TrainingTask, state: TrainerState) -> ExportConfig:
    return ExportConfig(
        directory=task.directory,
        source=task.source,
        model_folder=task.model_folder,
        quantization=task.quantization,
        dtype=task.export_dtype,
        training=task.training,
        objective=task.objective.name,
        precision=task.precision,
        prompts=task.data.prompts,
        generation=None if task.data.prompts.head else task.generation,
        train_rows=task.data.summary.train_rows,
        sources=task.data.sources,
        step=state.best.step if state.best else state.step,
        last_step=state.step,
        eval_loss=state.best.eval_loss if state.best else None,
        base_eval_loss=state.base_eval_loss,
        eval_reward=(metrics := metrics_of(state)).eval_reward,
        base_eval_reward=metrics.base_eval_reward,
        rewards=tuple(task.rewards.names),
        teacher=task.teacher.name if task.teacher else None,
    )


def _run_and_save(
    task: TrainingTask, loop: TrainingLoop, run: Callable[[TrainingLoop], None]
) -> UnverifiedExport | None:
    """Nothing else holds the loop, so that the model and the optimizer are freed on return."""
    run(loop)
    loop.logger.show("Exporting", loop.state)
    probe_rows = [*_with_an_image(task), *sequences_of(loop.batches.probe_examples())]
    temperature = calibrate(task, loop.strategy)
    export = save_export(task, loop.strategy, loop.state, probe_rows, temperature)
    loop.strategy.close()
    return export


def _with_an_image(task: TrainingTask) -> list[TokenSequence]:
    """A training sequence, if any has one."""
    if not task.data.prompts.has_images:
        return []
    rows = task.data.open(task.directory / "data").train.with_an_image().select(slice(1))
    return [each for each in rows.sequences() if each.images][:1]


def _verify_and_report(
    task: TrainingTask, export: UnverifiedExport | None, device: torch.device, emit: Emit
) -> None:
    if export is None:
        return
    if export.is_adapter and task.data.prompts.head:  # only a whole model has the labels' names
        folder = saving.merge(export, device, "model")
        export.folder.remove()
        emit(FineTuneResults(model_uri=folder.uri))
        return
    saving.verify(export, device)
    merges = task.merge or task.training.train_vision  # vLLM passes over an adapter on the tower
    merged = saving.merge(export, device).uri if merges and export.is_adapter else None
    on_folder = task.training.method == "lora" and task.source.folder
    emit(
        FineTuneResults(
            model_uri=export.folder.uri,
            base_model_uri=task.source.name if on_folder else None,
            merged_model_uri=merged,
        )
    )
