"""What the driver and a worker's training processes tell each other.

The Tune actor between them reads these too. So that it need not import torch, the task is pickled.
"""

from dataclasses import dataclass, field

from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneResults
from tunewright_api.report import Failure


@dataclass(frozen=True)
class Assignment:
    trial: int
    task: bytes = field(repr=False)
    deadline: float | None = None
    """By the wall clock. The trial is then scored where it stands, and ends."""
    export: bool = False
    """Take no step, and export the checkpoint that the task resumes from."""


@dataclass(frozen=True)
class Evaluated:
    """A trial has been evaluated, and waits to hear whether it may go on."""

    loss: float
    state: Json


@dataclass(frozen=True)
class Finished:
    loss: float | None
    """That of a last evaluation which has not been told yet."""
    state: Json
    cut_short: bool


@dataclass(frozen=True)
class Exported:
    results: FineTuneResults


@dataclass(frozen=True)
class Failed:
    failure: Failure
    traceback: str | None = None


TrialEvent = Evaluated | Finished | Exported | Failed
