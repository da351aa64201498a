"""The training processes of one worker: one for each GPU, or one in all.

They are children of the worker's Tune actor, and not a Ray Train run inside Tune, which would start
new processes for every trial and can keep its resources after it is stopped. A crash takes only
the crew with it, and the next order starts another.
"""

import json
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from tunewright_api.report import Failure, Retry
from tunewright_trainer.sweep.messages import Assignment, Evaluated, Failed, TrialEvent


@dataclass(frozen=True)
class Hands:
    size: int
    gpus: bool
    threads: int


class WorkerGroup:
    def __init__(self, hands: Hands) -> None:
        self._hands, self._stack = hands, ExitStack()
        self._ranks: dict[Connection, subprocess.Popen[bytes]] = {}
        self._outcomes: dict[Connection, TrialEvent] = {}
        self._paused = False

    def begin(self, assignment: Assignment) -> None:
        """Drops a trial that waits after an evaluation."""
        if self._paused:
            self._tell(False)
            self.listen(timeout=None)
        if any(process.poll() is not None for process in self._ranks.values()):
            self.close()
        if not self._ranks:
            self._start()
        self._tell(assignment)

    def listen(self, timeout: float | None) -> TrialEvent | None:
        """Lets a trial that waits go on. None if there is no news in time."""
        if self._paused:
            self._tell(True)
        while len(self._outcomes) < len(self._ranks):
            if not (ready := wait(list(self._ranks.keys() - self._outcomes.keys()), timeout)):
                return None
            event = self._receive(channel := cast(Connection, ready[0]))
            if isinstance(event, Evaluated):
                self._paused = True
                return event
            # All ranks see a loss diverge. After anything else, the others may wait for ever.
            if isinstance(event, Failed) and event.failure.reason != "Diverged":
                self.close()
                return event
            self._outcomes[channel] = event
        first, self._outcomes = self._outcomes[next(iter(self._ranks))], {}
        return first

    def ask_to_leave(self) -> None:
        """The trial saves its step, and ends as `Evicted`."""
        (self._folder / "leave").touch()

    def close(self) -> None:
        self._stack.close()
        self._ranks, self._outcomes, self._paused = {}, {}, False

    def _start(self) -> None:
        self._folder = Path(self._stack.enter_context(TemporaryDirectory()))
        for rank in range(self._hands.size):
            ours, theirs = Pipe()
            own = {"channel": theirs.fileno(), "rank": rank, "folder": str(self._folder)}
            settings = json.dumps(asdict(self._hands) | own)
            command = [sys.executable, "-m", "tunewright_trainer.sweep.worker", settings]
            with theirs:
                process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()]
                )
            self._ranks[self._stack.enter_context(ours)] = self._stack.enter_context(process)
            self._stack.callback(process.kill)

    def _tell(self, message: Assignment | bool) -> None:
        self._paused = False
        for channel in self._ranks:
            with suppress(ConnectionError):  # a rank has died, which `listen` will find
                channel.send(message)

    def _receive(self, channel: Connection) -> TrialEvent:
        try:
            return cast(TrialEvent, channel.recv())
        except (EOFError, ConnectionError):
            message = f"A training process died with exit code {self._ranks[channel].wait()}."
            return Failed(Failure.of("WorkerDied", message, Retry.COUNTED))
