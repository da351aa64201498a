"""The life of a run, for every kind: take the directory, do the work, leave a result or a cause."""

import logging
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from pkgutil import resolve_name

from tunewright_api.run import Run
from tunewright_api.status import Results
from tunewright_trainer.errors import JobError, failure_of, naming_full_disk
from tunewright_trainer.imports import heavy_imports
from tunewright_trainer.logs import keeping_log, with_traceback
from tunewright_trainer.reporting import Reporter
from tunewright_trainer.reuse import reusable_result
from tunewright_trainer.rundir import RunDirectory

log = logging.getLogger(__name__)

Connect = Callable[[], AbstractContextManager[None]]
"""Gives a connection to Ray. A job calls it late, so that a mistake fails without waiting."""
Work = Callable[[Run, RunDirectory, Reporter, Connect], Results]

# By name, since importing these takes seconds that a finished run need not spend.
_WORK = {
    "FineTuneJob": "tunewright_trainer.finetune:fine_tune",
    "BatchInference": "tunewright_trainer.inference.job:infer",
    "HyperSweep": "tunewright_trainer.sweep.job:sweep",
}


def drive(run: Run, reporter: Reporter, connect: Connect) -> None:
    """Always ends with a final report."""
    directory = None
    try:
        results = reusable_result(run)
        if results is None:
            directory = RunDirectory.claim(run)
            reporter.update(run_uri=directory.root.uri)
            reporter.stage("Checking")
            with keeping_log(directory), naming_full_disk():
                with heavy_imports():
                    work: Work = resolve_name(_WORK[run.kind])
                results = work(run, directory, reporter, connect)
                directory.finish(results)
    except Exception as error:
        failure = failure_of(error)
        # A known cause speaks for itself, unless it wraps a worker's traceback.
        explained = isinstance(error, JobError) and not getattr(error, "__notes__", None)
        if not explained:
            log.exception("The job crashed")
            if directory:
                story = traceback.format_exc()
                failure = with_traceback(failure, directory, "traceback.txt", story)
        reporter.fail(failure)
    else:
        reporter.succeed(results, reused=directory is None)
