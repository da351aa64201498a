"""The life of a run, for every kind: take the directory, do the work, leave a result or a cause."""

import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name

from tunewright_api.report import UNCHANGED, Failure, Retry
from tunewright_api.run import Run
from tunewright_api.status import Results
from tunewright_api.verdict import rejection, verdict_of
from tunewright_trainer.check.reuse import noting_changed_rewards, reusable_result
from tunewright_trainer.endpoints.journal import usage_of
from tunewright_trainer.errors import JobError, explaining_full_disk, failure_of
from tunewright_trainer.evaluation.foregone import ForegoneVerdictError
from tunewright_trainer.evaluation.scored_inputs import why_outdated
from tunewright_trainer.export.card_results import add_verdict
from tunewright_trainer.publishing.problems import raise_worst
from tunewright_trainer.publishing.publish import check_targets, publish
from tunewright_trainer.publishing.unchanged import Unchanged
from tunewright_trainer.publishing.versioning import Versioning
from tunewright_trainer.runtime.garbage_collection import heavy_imports
from tunewright_trainer.runtime.in_process import InProcess
from tunewright_trainer.runtime.logs import keeping_log, with_traceback
from tunewright_trainer.runtime.on_ray import OnRay
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.runtime.workers import Connect, Workers
from tunewright_trainer.storage.node_cache import NodeCache
from tunewright_trainer.storage.run_directory import RESULT_FILE, RunDirectory
from tunewright_trainer.storage.version_pins import PinnedRun, pinned_run
from tunewright_trainer.storage.versions import AliasMovedError

log = logging.getLogger(__name__)
Work = Callable[[Run, RunDirectory, Reporter, Workers], Results]

# By name, since importing these takes seconds that a finished run need not spend.
_WORK = {
    "FineTuneJob": "tunewright_trainer.jobs.finetune:fine_tune",
    "BatchInference": "tunewright_trainer.jobs.inference:infer",
    "HyperSweep": "tunewright_trainer.jobs.sweep:sweep",
}


def drive(run: Run, reporter: Reporter, connect: Connect) -> None:
    """Always ends with a final report."""
    driver = _Driver(run, reporter, connect)
    try:
        driver.drive()
    except Exception as error:
        failure, directory = failure_of(error), driver.directory
        # A known cause speaks for itself, unless it wraps a worker's traceback.
        explained = isinstance(error, JobError) and not error.traceback
        if not explained:
            log.exception("The job crashed")
            if directory:
                trace = traceback.format_exc()
                failure = with_traceback(failure, directory, "traceback.txt", trace)
        if directory and failure.reason != "StorageUnavailable":
            directory.fail(failure)
            with suppress(OSError):
                if usage := usage_of(run):
                    reporter.update(usage=usage)
        if isinstance(error, ForegoneVerdictError):
            reporter.update(verdict=error.verdict)
        reporter.fail(failure)


@dataclass
class _Driver:
    """One start of a run."""

    asked: Run
    reporter: Reporter
    connect: Connect
    directory: RunDirectory | None = None
    """Once it has work to do."""

    def drive(self) -> None:
        pinned, reporter = pinned_run(self.asked), self.reporter
        if (versioning := Versioning.of(pinned)) and (unchanged := versioning.unchanged()):
            raise_worst(versioning.follow(), f"After the fix, {self.asked.how_to_retry}.")
            return self._repeat(unchanged)
        results = noting_changed_rewards(pinned.run, self._decided(pinned))
        while not (missed := rejection(results.verdict, retry=self.asked.how_to_retry)):
            try:
                if pinned.run.spec.publishing:
                    results = publish(pinned.run, results, reporter, Versioning.of(pinned))
            except AliasMovedError as moved:
                cause = f"the alias has moved to version {moved.version}"
                self._ensure_workers(cause, Retry.FREE)
                if pinned.pins == (pinned := pinned.against(moved.version)).pins and self.directory:
                    message = f"The model is scored, but not against the baseline: {cause}."
                    raise JobError("ScoresOutdated", message, Retry.COUNTED) from None
                results = self._worked(pinned)
            else:
                return reporter.succeed(results, reused=self.directory is None)
        reporter.update(**results.known())
        if versioning := Versioning.of(pinned):
            versioning.note_verdict(results)
        return reporter.fail(missed)

    def _repeat(self, unchanged: Unchanged) -> None:
        log.info("%s", unchanged.message)
        if rejection(unchanged.results.verdict):
            self.reporter.update(**unchanged.results.known())
            self.reporter.fail(Failure.of(UNCHANGED, unchanged.message, Retry.NEVER))
        else:
            self.reporter.succeed(unchanged.results, reused=True, unchanged=unchanged.message)

    def _decided(self, pinned: PinnedRun) -> Results:
        """The stored result if it still stands, with the verdict of today's gates."""
        if (results := reusable_result(run := pinned.run)) is None:
            return self._worked(pinned)
        if cause := why_outdated(run, results):
            self._ensure_workers(cause, Retry.COUNTED)
            return self._worked(pinned)
        if results.verdict == verdict_of(run.spec, results):
            return results
        with keeping_log(directory := RunDirectory.claim(self.asked)):
            return _conclude(run, directory, results)

    def _ensure_workers(self, cause: str, retry: Retry) -> None:
        """For scoring again. An attempt has them if the last one's stage was not Publishing."""
        if self.asked.only_publish:
            self.reporter.stage("Checking")
            message = f"The model must be scored again before it is published: {cause}."
            raise JobError("ScoresOutdated", message, retry)
        log.info("Scoring again, since %s", cause)

    def _worked(self, pinned: PinnedRun) -> Results:
        self.directory = directory = RunDirectory.claim(self.asked)
        pinned.save(directory)
        self.reporter.update(run_uri=directory.root.uri, verdict=None, published=None)
        self.reporter.stage("Checking")
        with keeping_log(directory), explaining_full_disk(), NodeCache(directory.root).in_use():
            return _work(pinned, directory, self.reporter, self.connect)


def _work(
    pinned: PinnedRun, directory: RunDirectory, reporter: Reporter, connect: Connect
) -> Results:
    if (run := pinned.run).only_publish:  # the next attempt has workers again
        message = f"There is nothing to publish: {(directory / RESULT_FILE).uri} is gone."
        raise JobError("RunDamaged", message, Retry.COUNTED)
    if run.spec.publishing:
        check_targets(run, directory, Versioning.of(pinned))
    with InProcess(connect) if run.without_ray else OnRay(connect) as workers:
        # Only a cluster has Ray up already. Elsewhere a mistake should not wait for it.
        if run.kind == "FineTuneJob" and run.report_to:
            workers.expect_training(run.spec.compute, "tunewright_trainer.training.process")
        with heavy_imports():
            work: Work = resolve_name(_WORK[run.kind])
        results = work(run, directory, reporter, workers)
    return _conclude(run, directory, results)


def _conclude(run: Run, directory: RunDirectory, results: Results) -> Results:
    results = results.replace(verdict=verdict_of(run.spec, results), usage=usage_of(run))
    if results.verdict:
        log.info("Verdict: %s", results.verdict)
    if results.model:
        directory.ensure_current()
        add_verdict(directory.root, results.verdict)
    directory.finish(results)
    return results
