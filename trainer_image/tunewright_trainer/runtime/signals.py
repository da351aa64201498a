"""What SIGTERM does to a running job: it ends as after Ctrl-C, if need be once it has saved."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tunewright_api.run import DEFAULT_GRACE_PERIOD, GRACE_PERIOD_VARIABLE
from tunewright_trainer.errors import JobError

_SECONDS_TO_END = 10


def seconds_to_save() -> float:
    """The pod's grace period, less the time that it takes to report and to stop the workers."""
    grace = float(os.environ.get(GRACE_PERIOD_VARIABLE) or DEFAULT_GRACE_PERIOD)
    return max(grace - _SECONDS_TO_END, grace * 2 / 3)


@contextmanager
def stopping_on_sigterm(request_stop: Callable[[], object] | None = None) -> Iterator[None]:
    """After SIGTERM the block raises `KeyboardInterrupt`: at once, without `request_stop`.

    That function asks the workers to save a checkpoint and stop. If the block has not ended
    `seconds_to_save` later, it gets SIGINT, the only signal for which Ray Train stops its workers.
    """
    timeout = threading.Timer(seconds_to_save(), os.kill, (os.getpid(), signal.SIGINT))
    requested = False

    def handle(*_: object) -> None:
        nonlocal requested
        if request_stop is None:
            raise KeyboardInterrupt
        if not requested:
            requested = True
            request_stop()
            timeout.start()

    on_sigint = signal.getsignal(signal.SIGINT)  # Ray Train replaces it for good
    on_sigterm = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    except JobError:
        if not requested:
            raise
    finally:
        timeout.cancel()
        signal.signal(signal.SIGINT, on_sigint)
        signal.signal(signal.SIGTERM, on_sigterm)
    if requested:
        raise KeyboardInterrupt
