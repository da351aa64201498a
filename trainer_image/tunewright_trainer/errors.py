"""Failures, sorted by whether another attempt could end differently."""

import re
from typing import Self

from tunewright_api.report import Failure, Retry

_OUTAGE = re.compile(
    "NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|UNAVAILABLE|HTTP status 5"
)


class JobError(Exception):
    """A failure whose cause is known. The message gives that, and the fix."""

    def __init__(self, reason: str, message: str, retry: Retry = Retry.NEVER) -> None:
        super().__init__(reason, message, retry)
        self.failure = Failure.of(reason, message, retry)

    @classmethod
    def of(cls, failure: Failure, traceback: str | None = None) -> Self:
        """To raise here what another process has met."""
        error = cls(failure.reason, failure.message, failure.retry)
        if traceback:
            error.add_note(traceback)
        return error

    def __str__(self) -> str:
        return self.failure.message


def storage_error(reason: str, message: str, error: Exception) -> JobError:
    """An outage of the store is worth a retry. A missing right or bucket is not."""
    return _outage(error) or JobError(reason, f"{message} ({error})")


def unreadable_input(uri: str, error: OSError) -> JobError:
    message = f"Cannot read {uri}. Check the URI, and the job's rights to it."
    return storage_error("InputNotFound", message, error)


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, JobError):
        return error.failure
    if isinstance(error, OSError) and (outage := _outage(error)):
        return outage.failure
    return Failure.of("Crashed", f"{type(error).__name__}: {error}", Retry.COUNTED)


def _outage(error: Exception) -> JobError | None:
    if not _OUTAGE.search(str(error)):
        return None
    return JobError("StorageUnavailable", f"The store does not answer: {error}", Retry.COUNTED)
