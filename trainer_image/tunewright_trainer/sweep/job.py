"""The driver's side of a HyperSweep. Whatever can fail cheaply comes before any trial."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import cast

from tunewright_api.run import Run
from tunewright_api.status import Results
from tunewright_api.sweep import SweepResults, SweepSpec, search_warning
from tunewright_trainer import hardware
from tunewright_trainer.driver import Connect
from tunewright_trainer.groundwork import Groundwork, on_workers
from tunewright_trainer.inheritance import Inheritance
from tunewright_trainer.reporting import Reporter
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sweep import rehearsal
from tunewright_trainer.sweep.board import Board
from tunewright_trainer.tracking import tracking
from tunewright_trainer.training.checkpoints import Sharding
from tunewright_trainer.training.rehearsal import with_libraries
from tunewright_trainer.training.task import Plan

log = logging.getLogger(__name__)


def sweep(run: Run, directory: RunDirectory, reporter: Reporter, connect: Connect) -> Results:
    spec = cast(SweepSpec, run.spec)
    with ExitStack() as stack:
        start_ray = cache(lambda: stack.enter_context(connect()))
        planned, inheritance = plan(run, directory, reporter, start_ray)
        board = Board(directory, Sharding.of(planned.compute))
        reporter.stage("LoadingModel")
        start_ray()
        # These import Ray, so they come after its start.
        from tunewright_trainer.sweep.director import Director
        from tunewright_trainer.sweep.tuning import search

        precisions = _pin_precisions(spec, directory)
        widest = "fp32" if len(used := set(precisions.values())) > 1 else used.pop()
        shared = on_workers(planned, inheritance, widest)

        def report(news: SweepResults) -> None:
            reporter.update(**news.known(), mlflow=mlflow_state())

        director = Director(spec, board, shared, precisions, report)
        mlflow_state = stack.enter_context(
            tracking(run, directory, lambda: reporter.results, director.standings.children)
        )
        stack.callback(director.close)
        search(director, spec.compute, directory / f"starts/{directory.start}-leaving")
    reporter.update(mlflow=mlflow_state())
    reporter.stage("Done")
    return reporter.results


def plan(
    run: Run, directory: RunDirectory, reporter: Reporter, start_ray: Callable[[], object] | None
) -> tuple[Plan, Inheritance | None]:
    """What all trials share: above all the rows, which are split and tokenized once."""
    spec = cast(SweepSpec, run.spec)
    with_libraries(spec)
    groundwork = Groundwork.lay(run, directory, begun=bool((directory / "trials").children()))
    rehearsal.with_model(spec, groundwork.model)
    reporter.stage("PreparingData")
    planned = groundwork.plan(start_ray)
    log.info("Rows: %s.", planned.data.summary.to_json())
    warning = rehearsal.with_rows(spec, planned.data.summary)
    reporter.update(data=planned.data.summary, warning=warning)
    reporter.warn([*([search_warning(warning)] if warning else []), *planned.data.warnings])
    return replace(planned, compute=spec.compute.but(workers=1)), groundwork.inheritance


def _pin_precisions(spec: SweepSpec, directory: RunDirectory) -> dict[str, str]:
    pinned = directory.pinned("precisions") or {}
    chosen = {
        wanted: hardware.choose_precision(pinned.get(wanted, wanted), spec.compute)
        for wanted in spec.search.choices("precision") or [spec.training.precision]
    }
    return directory.pin("precisions", chosen)
