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
def stopping_on_signals(
    request_stop: Callable[[], object] | None = None,
) -> Iterator[Callable[[], None]]:
    """After either signal the block raises `KeyboardInterrupt`: at once, without `request_stop`.

    That function asks the workers to save a checkpoint and stop. A later SIGINT goes to the handler
    that was there before, and is sent `seconds_to_save` after a SIGTERM. The block gets a function
    to call if a library has put in a handler of its own, as Ray Train does to stop its workers.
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

    def intercept_sigint() -> None:
        at_once = signal.getsignal(signal.SIGINT)

        def on_sigint(number: int, frame: FrameType | None) -> None:
            if requested:
                (at_once if callable(at_once) else signal.default_int_handler)(number, frame)
            else:
                request()
                os.write(2, _SAVING)  # print may be in the middle of a line

        signal.signal(signal.SIGINT, on_sigint)

    before = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    signal.signal(signal.SIGTERM, on_sigterm)
    intercept_sigint()
    try:
        yield intercept_sigint
    except JobError:
        if not requested:
            raise
    finally:
        timeout.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
    if requested:
        raise KeyboardInterrupt
