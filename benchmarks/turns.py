"""Lets processes take turns, a step each, so that a change in the machine's pace hits all alike."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from harness import child_command, peak_memory
from tunewright_api.base import Json


class Turn:
    """In a child. It counts CPU time, or on a GPU wall time, and never the time spent waiting."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._began = device, 0.0
        self._parent = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print

    def end(self, **figures: float) -> None:
        """Returns when the next turn begins. The first call ends the set-up."""
        on_gpu = self._device.type == "cuda"
        seconds = now(self._device) - self._began
        peak = torch.cuda.max_memory_allocated() / (1 << 30) if on_gpu else peak_memory()
        print(json.dumps({"seconds": seconds, "peak": peak, **figures}), file=self._parent)
        self._parent.flush()
        if not sys.stdin.readline():
            os._exit(0)
        self._began = now(self._device)


def now(device: torch.device) -> float:
    if device.type != "cuda":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def take_turns(children: dict[str, Json], rounds: int) -> dict[str, list[Json]]:
    """Starts this script once for each set of arguments, and returns the figures of each turn."""
    figures: dict[str, list[Json]] = {name: [] for name in children}
    with ExitStack() as stack:
        started = {name: stack.enter_context(_child(name, each)) for name, each in children.items()}
        for done in range(rounds):
            for name, turns in started.items():
                figures[name].append(next(turns))
            print(f"{done + 1} of {rounds} steps", file=sys.stderr)
    return figures


@contextmanager
def _child(name: str, arguments: Json) -> Iterator[Iterator[Json]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(child_command(arguments), stdin=pipe, stdout=pipe, text=True) as child:

        def read() -> Json:
            if not (line := child.stdout and child.stdout.readline()):
                sys.exit(f"{name} ended with code {child.wait()}")
            return dict(json.loads(line))

        def turns() -> Iterator[Json]:
            while True:
                print(file=child.stdin, flush=True)
                yield read()

        read()
        yield turns()
