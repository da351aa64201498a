"""Scores answers row by row, with the built-in metrics and the user's own."""

import json
import math
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tunewright_api.base import Json
from tunewright_api.run import Run
from tunewright_trainer.metrics import custom
from tunewright_trainer.metrics.built_in import BY_ROW, Turn, applies, label
from tunewright_trainer.storage.location import Location

MACRO_F1 = "macroF1"
ROWS_TO_TRY = 8


class Question(NamedTuple):
    """What scoring needs of a row."""

    place: str
    """For messages."""
    reference: Turn
    cells: Json


@dataclass
class RowScores:
    """Of one model."""

    values: dict[str, list[float | None]]
    """By metric. None where it does not apply, and -inf where a custom one had no answer."""
    labels: list[tuple[str, str | None]] = field(default_factory=list)
    """With macroF1: each row's reference and answer."""
    unanswered: int = 0
    lowest: dict[str, float] = field(default_factory=dict)
    """By custom metric: the lowest of 0 and all that it gave, also for an empty answer."""


@dataclass(frozen=True)
class Metrics:
    """Those of a job. It is small, so that it can be sent to the workers."""

    built_in: tuple[str, ...]
    scorers: dict[str, Location]

    @classmethod
    def of(cls, run: Run, only: str | None = None) -> Self:
        evaluation = run.spec.scoring
        assert evaluation
        return cls(
            tuple(name for name in dict.fromkeys(evaluation.metrics) if only in (None, name)),
            {s.name: Location.of(s.uri, run) for s in evaluation.custom if only in (None, s.name)},
        )

    def score(self, rows: Iterable[tuple[Question, Turn | None]]) -> RowScores:
        """An answer that failed or was cut short is None."""
        found = RowScores({name: [] for name in (*self.built_in, *self.scorers)})
        with ExitStack() as stack:
            scorers = {
                n: stack.enter_context(custom.running(n, f)) for n, f in self.scorers.items()
            }
            for (place, reference, cells), answer in rows:
                found.unanswered += answer is None
                for name in self.built_in:
                    value = float(BY_ROW[name](reference, answer)) if answer else 0.0
                    found.values[name].append(value if applies(name, reference) else None)
                for name, score in scorers.items():
                    value = score(answer and shown(answer), shown(reference), cells, place)
                    found.values[name].append(value if answer else -math.inf)
                    found.lowest[name] = min(value, found.lowest.get(name, 0))
                if MACRO_F1 in self.built_in:
                    found.labels.append((label(reference.text), answer and label(answer.text)))
        return found

    def try_scorers(self, questions: list[Question]) -> None:
        """With the references for answers, so that a broken one fails before a model is loaded."""
        with_reference = [each for each in questions if shown(each.reference)]
        Metrics((), self.scorers).score((each, each.reference) for each in with_reference)


def shown(turn: Turn) -> str:
    """As one text. Calls are a JSON list of objects with name and arguments."""
    return json.dumps(turn.calls, ensure_ascii=False) if turn.calls else turn.text
