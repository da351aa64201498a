"""Where a baseline's answers come from. Whatever scores against one knows only this interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tunewright_api.base import Json
from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats.conversation import Sample
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.lineage import Lineage
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.evaluation.answering import Answering
from tunewright_trainer.evaluation.comparing import ScoringWork
from tunewright_trainer.evaluation.held_out import HeldOutRow
from tunewright_trainer.inference.output.parts import StoredAnswer
from tunewright_trainer.metrics.scoring import Question
from tunewright_trainer.models.head import Head


class Asked(NamedTuple):
    """The rows that a baseline is to answer."""

    answering: Answering
    layout: Layout
    """By which their cells made their prompts."""
    questions: Sequence[Question]
    samples: Sequence[Sample | None]
    """As the baseline was trained to be prompted. None for a row that has no prompt."""
    earlier_turns: Container[int] = ()
    """Those of the rows that end at an earlier call of a tool."""
    template_args: Json | None = None
    head: Head | None = None
    """That of the model which it is compared with, if that is a classifier."""

    @classmethod
    def of(
        cls, answering: Answering, layout: Layout, rows: list[HeldOutRow], chats: Sequence[Sample]
    ) -> "Asked":
        earlier = {number for number, row in enumerate(rows) if not row.is_whole}
        return cls(answering, layout, [row.question for row in rows], chats, earlier)


class BaselineAnswers(NamedTuple):
    """One to each row, in order. One that is not `scorable` counts against the new model."""

    read: Callable[[], Iterable[StoredAnswer]]
    warnings: Sequence[JobWarning] = ()


@dataclass(frozen=True)
class Baseline(ABC):
    """What is known of its training, which decides the rows and the prompts that it gets."""

    name: str = ""
    """As `status.evidence.baseline` has it."""
    trained: PromptFormat | None = None
    lineage: Lineage = Lineage()  # noqa: RUF009
    writes: bool = False
    """Whether it generates its answers from a prompt."""

    def check(self, asked: Asked, preview: int = 0) -> list[str]:
        """Before any training: raises if it would lose by default. Returns the first prompts."""
        return []

    @abstractmethod
    def answer(self, asked: Asked, work: ScoringWork) -> BaselineAnswers: ...


class FutureBaseline(Baseline):
    """Before training, for one that is yet to be trained or loaded. It has no answers."""

    def answer(self, asked: Asked, work: ScoringWork) -> BaselineAnswers:
        return BaselineAnswers(lambda: [StoredAnswer(None, "error", None)] * len(asked.questions))
