"""Puts a training loop together, and brings it to where its run stands."""

from collections.abc import Callable
from dataclasses import replace

import torch

from tunewright_trainer.runtime.workers import StopRequested
from tunewright_trainer.training.batch_source import StoredRows
from tunewright_trainer.training.checkpointer import Checkpointer
from tunewright_trainer.training.checkpoints import Checkpoints, Sharding, TrainerState
from tunewright_trainer.training.evaluator import Evaluator
from tunewright_trainer.training.generation import AnswerScorer
from tunewright_trainer.training.graphs.choice import choose_path
from tunewright_trainer.training.images import attach_vision
from tunewright_trainer.training.label_scorer import LabelScorer
from tunewright_trainer.training.loop import TrainingLoop
from tunewright_trainer.training.metrics_logger import Emit, MetricsLogger
from tunewright_trainer.training.microbatches import MicrobatchRunner
from tunewright_trainer.training.objectives.on_policy import OnPolicyObjective
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.reference import ReferenceStore
from tunewright_trainer.training.rollout_source import RolloutSource
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.strategies import start_strategy
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask
from tunewright_trainer.training.teacher import load_teacher


def build_loop(
    task: TrainingTask,
    device: torch.device,
    emit: Emit,
    stop_requested: StopRequested = lambda: False,
    start: Callable[[TrainingTask, ProcessGroup], Strategy] = start_strategy,
    *,
    only_to_export: bool = False,
) -> TrainingLoop:
    data, compute = task.data, task.compute
    splits = task.objective.open(data.open(task.directory / "data"), data.seed, data.max_length)
    schedule, state = Schedule(task.training, len(splits.train)), TrainerState()
    strategy = start(task, group := ProcessGroup(device))
    if data.prompts.has_images:
        attach_vision(task, strategy)
    with group.waiting():
        base = task.base_content() if group.rank == 0 else None
    if task.resume_from:
        checkpoints = Checkpoints(task.directory, task.within)
        state = checkpoints.open(task.resume_from, Sharding.of(compute)).state
    will_train = not (only_to_export or state.is_over(schedule))

    # The path is chosen on the first weights and rows, so that every attempt comes to the same.
    stored, earlier = StoredRows(splits.train, schedule), state.acceleration
    by_row = compute.acceleration == "none" or bool(earlier and earlier.fell_back)
    teacher = task.teacher and load_teacher(task.teacher, task.precision, device)
    runner = MicrobatchRunner(
        strategy,
        task.objective,
        compute.micro_batch_size,
        task.precision,
        by_row=by_row,
        teacher=teacher,
    )
    stored = replace(stored, announce=runner.expect) if data.prompts.has_images else stored
    batches: StoredRows | RolloutSource = stored
    measure = runner.evaluate
    if isinstance(task.objective, OnPolicyObjective):
        batches = RolloutSource(task, task.objective, stored, strategy, runner, state)
        measure = batches.evaluate
    if not state.is_over(schedule):
        choice = choose_path(task, strategy, batches.planned_tokens(), earlier)
        runner.choose_path(choice, batches.probe_examples())
        state = state.replace(acceleration=runner.choice)
    file = task.directory.folder(task.within) / "metrics.jsonl" if group.rank == 0 else None
    logger = MetricsLogger(file, emit, state, schedule.steps)

    # The reference is the model that the job starts from, so it comes before any checkpoint.
    reference = ReferenceStore(
        task, group, runner.logprobs, lambda: logger.show("ComputingReference", state)
    )
    if will_train and task.objective.reference_columns:
        ahead = schedule.rows_after(state.step)
        batches = replace(stored, rows=reference.attach("train", splits.train, ahead))
    held_out = reference.attach("eval", splits.eval), reference.attach("test", splits.test)

    checkpointer = Checkpointer(task, strategy, logger, stop_requested, base)
    if task.resume_from:
        checkpointer.load(task.resume_from, weights_only=not will_train)
    by_score = None if only_to_export else task.by_score
    scorer_class = LabelScorer if data.prompts.head else AnswerScorer
    scorer = scorer_class(task, by_score, strategy) if by_score else None
    evaluator = Evaluator(task, runner, logger, *held_out, scorer, measure)
    return TrainingLoop(
        state, schedule, batches, group, strategy, runner, evaluator, checkpointer, logger
    )
