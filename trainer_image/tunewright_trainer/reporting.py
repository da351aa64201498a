"""Collects what a job has found out so far, and hands each new state on as a report."""

import logging
from collections.abc import Callable, Iterable

from tunewright_api.kinds import KINDS
from tunewright_api.report import Failure, Report
from tunewright_api.run import Run
from tunewright_api.status import JobWarning, Progress, Results, bounded

log = logging.getLogger(__name__)

Send = Callable[[Report[Results]], None]


class Reporter:
    def __init__(self, run: Run, send: Send, sequence: int = 0) -> None:
        results = KINDS[run.kind].results()
        self.report = Report[Results](
            uid=run.uid, attempt=run.attempt, sequence=sequence, results=results
        )
        self._send = send

    @property
    def results(self) -> Results:
        return self.report.results

    def update(self, **results: object) -> None:
        self._publish(results=self.results.but(**results))

    def warn(self, warnings: Iterable[JobWarning]) -> None:
        """All of this attempt's. They replace those of an earlier one, also if there are none."""
        self.update(warnings=(kept := bounded(warnings)))
        for warning in kept:
            log.warning("%s: %s", warning.reason, warning.message)

    def stage(self, name: str) -> None:
        progress = self.results.progress
        self.update(progress=progress.but(stage=name) if progress else Progress(stage=name))

    def succeed(self, results: Results, *, reused: bool = False) -> None:
        self._publish(results=results, succeeded=True, reused=reused or None)

    def fail(self, failure: Failure) -> None:
        self._publish(failure=failure)

    def _publish(self, **changes: object) -> None:
        self.report = self.report.but(sequence=self.report.sequence + 1, **changes)
        self._send(self.report)
