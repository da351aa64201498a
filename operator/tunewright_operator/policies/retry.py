"""What follows when an attempt has failed."""

from datetime import datetime, timedelta

from tunewright_api.report import Failure, Retry
from tunewright_api.spec.job import RunPolicy
from tunewright_api.status import Phase, Status
from tunewright_api.transitions import enter

_FIRST_DELAY, _LONGEST_DELAY = 10, 300


def after(failure: Failure, status: Status, policy: RunPolicy, now: datetime) -> Status:
    """Close the attempt, and either fail the job or have it wait for the next one."""
    status = status.noting(attempt_state="Closed")
    if failure.retry is Retry.NEVER:
        return enter(status, Phase.FAILED, failure.reason, failure.message)
    if failure.retry is Retry.FREE:
        return enter(status, Phase.PENDING, failure.reason, f"{failure.message} Trying again.")
    crashes = status.notes.crashes + 1
    status = status.noting(crashes=crashes)
    if crashes > policy.backoff_limit:
        spent = f"No retries left (runPolicy.backoffLimit is {policy.backoff_limit})."
        return enter(status, Phase.FAILED, failure.reason, f"{failure.message} {spent}")
    delay = min(_FIRST_DELAY * 2 ** (crashes - 1), _LONGEST_DELAY)
    plan = f"Retry {crashes} of {policy.backoff_limit} starts in {delay} s."
    status = status.noting(not_before=now + timedelta(seconds=delay))
    return enter(status, Phase.PENDING, failure.reason, f"{failure.message} {plan}")


def reopen(status: Status) -> Status:
    """Give a failed job its retries and its time afresh.

    With no checkpoint to protect, it also takes up the chart's present defaults, since a wrong
    default image or output may be what failed it.
    """
    pins = status.notes.pins if status.saved else None
    status = status.noting(pins=pins, crashes=0, not_before=None, active_seconds=0)
    return enter(status, Phase.PENDING, "Retrying", "runPolicy.retryToken has changed.")
