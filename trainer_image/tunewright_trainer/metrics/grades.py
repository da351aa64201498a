"""What a user's scorer, a judge and each of OpenAI's graders have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tunewright_api.base import Json
from tunewright_trainer.data.formats.conversation import ChatMessage
from tunewright_trainer.metrics.built_in import Turn
from tunewright_trainer.models.images import Image

Scale = tuple[float, float]


class Case(NamedTuple):
    """One answer with its row. Calls are part of `reference` and `prediction`, as JSON."""

    place: str
    cells: Json
    prompt: str
    messages: Sequence[ChatMessage]
    reference: str
    prediction: str
    answer: Turn | None
    """None where an empty prediction stands in for a missing one."""
    images: Mapping[str, Image] = {}
    urls: Mapping[str, Json] = {}


class Grade(NamedTuple):
    """Of one answer."""

    value: float | None
    """None if a model was asked, and gave no score."""
    reply: str | None = None
    """What that model said, or what went wrong."""
    has_raised: bool = False
    """The value is then the 0 that OpenAI gives."""


class Grader(ABC):
    """Any thread may call it. Higher is better."""

    scale: Scale | None = None
    """Its lowest and highest score, if those are known."""

    def lacks(self, case: Case) -> str | None:
        """What it reads, and the row does not have. Such a row is left out for every model."""
        return None

    @abstractmethod
    def grade(self, cases: list[Case]) -> list[Grade]: ...

    def try_out(self, cases: list[Case]) -> str | None:
        """What shows that it cannot work, if anything."""
        self.grade(cases)
        return None
