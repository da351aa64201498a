"""The one work queue. A key waits in it once, and is never with two workers at a time."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from tunewright_operator.cache import Key
from tunewright_operator.logs import about

log = logging.getLogger(__name__)

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 60.0
_STUCK_SECONDS = 600
"""More than all the calls of one pass can take, since each has a time limit."""

Handler = Callable[[Key], Awaitable[float | None]]
"""It may return the seconds after which it wants the key again."""


class WorkQueue:
    def __init__(self) -> None:
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._busy: dict[Key, float] = {}
        self._alarms: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    def depth(self) -> int:
        return len(self._wanted)

    def stuck(self, seconds: float = _STUCK_SECONDS) -> list[Key]:
        return [key for key, since in self._busy.items() if time.monotonic() - since > seconds]

    async def work(self, handle: Handler) -> None:
        """Serve keys for ever."""
        while True:
            key = await self._ready.get()
            self._wanted.discard(key)
            self._busy[key] = time.monotonic()
            if alarm := self._alarms.pop(key, None):
                alarm.cancel()
            try:
                delay = await handle(key)
                del self._failures[key]
            except Exception:
                delay = min(_FIRST_DELAY * 2 ** min(self._failures[key], 10), _LONGEST_DELAY)
                self._failures[key] += 1
                message = "Could not reconcile %s; trying again in %g s"
                log.exception(message, "/".join(key), delay, extra=about(key))
            del self._busy[key]
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif delay is not None:
                self._alarms[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
