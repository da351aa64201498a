"""What SIGTERM and Ctrl-C do to a running job: it ends, if need be once it has saved."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from tunewright_api.run import DEFAULT_GRACE_PERIOD, GRACE_PERIOD_VARIABLE
from tunewright_trainer.errors import JobError

_SECONDS_TO_END = 10
_SAVING = b"\nSaving a checkpoint. Press Ctrl-C again to stop at once.\n"


def seconds_to_save() -> float:
    """The pod's grace period, less the time that it takes to report and to stop the workers."""
    grace = float(os.environ.get(GRACE_PERIOD_VARIABLE) or DEFAULT_GRACE_PERIOD)
    return max(grace - _SECONDS_TO_END, grace * 2 / 3)


@contextmanager
def stopping_on_signals(request_stop: Callable[[], object] | None = None) -> Iterator[None]:
    """After either signal the block raises `KeyboardInterrupt`: at once, without `request_stop`.

    That function asks the workers to save a checkpoint and stop. A later SIGINT goes to the handler
    that was there before, and is sent `seconds_to_save` after a SIGTERM.
    """
    timeout = threading.Timer(seconds_to_save(), os.kill, (os.getpid(), signal.SIGINT))
    requested = False

    def request() -> None:
        nonlocal requested
        if request_stop is None:
            raise KeyboardInterrupt
        requested = True
        request_stop()

    def on_sigterm(*_: object) -> None:
        if not requested:
            request()
            timeout.start()

    def on_sigint(number: int, frame: FrameType | None) -> None:
        if requested:
            at_once = before[signal.SIGINT]
            (at_once if callable(at_once) else signal.default_int_handler)(number, frame)
        else:
            request()
            os.write(2, _SAVING)  # print may be in the middle of a line

    before = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGTERM, on_sigterm)
    signal.signal(signal.SIGINT, on_sigint)
    try:
        yield
    except JobError:
        if not requested:
            raise
    finally:
        timeout.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
    if requested:
        raise KeyboardInterrupt
