"""What a FineTuneJob and a HyperSweep share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.training import Training
from tunewright_api.status import Results
from tunewright_trainer.check import requirements
from tunewright_trainer.jobs.inference import answer_rows
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.runtime.workers import Workers
from tunewright_trainer.storage.node_cache import MOST_BYTES
from tunewright_trainer.tracking.mirror import tracking
from tunewright_trainer.tracking.runs import TrackedRun
from tunewright_trainer.training.base_adapter import BaseAdapter
from tunewright_trainer.training.collapse import warn_of_collapse
from tunewright_trainer.training.quantizing import quantize_export
from tunewright_trainer.training.rollout_metrics import warn_of_cut_answers
from tunewright_trainer.training.scoring import train_and_score
from tunewright_trainer.training.task import TrainingPlan, TrainingTask

Report = Callable[[Results], None]


def run_training(
    run: Run,
    planned: TrainingPlan,
    reporter: Reporter,
    workers: Workers,
    train: Callable[[Report], str],
    trials: Callable[[], list[TrackedRun]] = list,
) -> Results:
    """Tracks the job, trains, quantizes and scores.

    `train` reports an export, and returns its precision.
    """

    def report(updates: Results) -> None:
        reporter.update(**updates.known(), **trackers)
        warn_of_collapse(reporter)
        warn_of_cut_answers(reporter)

    with tracking(
        run, planned.directory, lambda: reporter.results, trials, planned.width
    ) as trackers:
        answer = partial(answer_rows, run, workers)
        name = cast(FineTuneSpec, run.spec).output.quantization
        quantize = partial(quantize_export, name, run, planned, reporter, workers) if name else None
        train_and_score(run, planned, reporter, answer, partial(train, report), quantize)
    reporter.update(**trackers)
    reporter.stage("Done")
    return reporter.results


def fetch_on_workers(
    run: Run,
    planned: TrainingPlan,
    base_adapter: BaseAdapter | None,
    smallest: Training,
    precisions: set[str],
    workers: Workers,
) -> TrainingTask:
    """Brings the weights to each node that shares the run directory and can hold the `smallest`
    training. The task has a precision that holds all `precisions`."""
    directory, source, adapter = planned.directory, planned.source, planned.adapter
    teacher, narrowest = planned.teacher, min(precisions)  # bf16 if any
    widest = "fp32" if len(precisions) > 1 else narrowest
    requirements.ensure_scorable(run, planned, widest, workers)
    required = requirements.to_train(run, planned, smallest, narrowest)

    def check() -> None:
        directory.ensure_shared()
        required.ensure_memory()

    def fetch() -> tuple[Path, int]:  # one task for all, as each costs a new process
        check()
        required.ensure_download(source)
        if adapter:
            adapter.fetch_adapter()
        if teacher:
            teacher.fetch()
        return (folder := source.fetch_weights()), required.ensure_disk(folder)

    required.ensure_output(directory.root)
    if base_adapter:
        workers.on_each_node(check)
        workers.on_one_node(partial(base_adapter.complete, directory, widest))
    folders, spare = zip(*workers.on_each_node(fetch), strict=True)
    return replace(planned.on(folders[0], widest), cache_bytes=min(MOST_BYTES, min(spare) // 2))
