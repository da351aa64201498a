"""The job's clock, which runs only while it starts or works, and the limits on it."""

from datetime import datetime, timedelta

from tunewright_api.report import Failure, Retry
from tunewright_api.spec.job import RunPolicy
from tunewright_api.status import Phase, Status


def keep_time(before: Status, after: Status, now: datetime) -> Status:
    """Bank the time at every change of phase, so that `activeSince` is when the phase began."""
    if after.ledger is None or before.phase is after.phase:
        return after
    since = after.ledger.active_since
    spent = max(0, int((now - since).total_seconds())) if since else 0
    return after.noting(
        active_seconds=after.ledger.active_seconds + spent,
        active_since=now if after.phase in (Phase.STARTING, Phase.RUNNING) else None,
    )


def upcoming(status: Status, policy: RunPolicy) -> list[tuple[datetime, Failure]]:
    """When each deadline falls, and the failure that it then is."""
    since = status.notes.active_since
    if since is None:
        return []

    def deadline(seconds: int, reason: str, message: str) -> tuple[datetime, Failure]:
        return since + timedelta(seconds=seconds), Failure.of(reason, message, Retry.NEVER)

    deadlines = []
    if status.phase is Phase.STARTING:
        limit = policy.start_deadline_seconds
        message = f"Did not start within runPolicy.startDeadlineSeconds ({limit}). {status.message}"
        deadlines.append(deadline(limit, "StartDeadlineExceeded", message))
    if total := policy.active_deadline_seconds:
        message = f"The job ran for longer than runPolicy.activeDeadlineSeconds ({total})."
        deadlines.append(deadline(total - status.notes.active_seconds, "DeadlineExceeded", message))
    return deadlines


def missed(status: Status, policy: RunPolicy, now: datetime) -> Failure | None:
    return next((failure for due, failure in upcoming(status, policy) if due <= now), None)
