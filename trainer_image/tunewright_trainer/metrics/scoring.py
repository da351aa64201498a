"""Scores answers row by row, with the built-in metrics and the user's own."""

import json
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, Self

from tunewright_api.base import Json
from tunewright_api.run import Run
from tunewright_api.spec.evaluation import Scoring, is_grader
from tunewright_api.status import JobWarning, shorten
from tunewright_trainer.data.formats.conversation import ChatMessage
from tunewright_trainer.errors import JobError
from tunewright_trainer.metrics.built_in import BY_ROW, Turn, applies, label
from tunewright_trainer.metrics.cut_answers import (
    BY_LABEL,
    BY_OVERLAP,
    CutAnswer,
    might_have_been_right,
)
from tunewright_trainer.metrics.grades import Case, Grade, Grader, Scale
from tunewright_trainer.metrics.judges import answer_of
from tunewright_trainer.metrics.opening import Judging, open_graders
from tunewright_trainer.models.images import Image
from tunewright_trainer.storage.location import Location

if TYPE_CHECKING:
    from tunewright_trainer.endpoints.client import Client

MACRO_F1, MIN_RECALL = "macroF1", "minRecall"
OVER_LABELS = (MACRO_F1, MIN_RECALL)
"""These are no mean over rows."""
ROWS_TO_TRY = 8
_ROWS_AT_ONCE, _KEPT = 4096, 2000
_REPLIES_KEPT = 10_000
"""Of a reward's, for the steps that a resumed job takes again."""
_STAND_IN = Turn("I do not know.")


class Question(NamedTuple):
    """What scoring needs of a row."""

    place: str
    """For messages."""
    reference: Turn
    cells: Json
    prompt: str = ""
    """Its last message, to show beside the answers."""
    messages: Sequence[ChatMessage] = ()
    """For a judge: all that comes before the answer, if it is a chat."""
    images: Mapping[str, Image] = {}
    """By the labels that those have."""
    urls: Mapping[str, Json] = {}
    """Likewise, the parts with images that only an endpoint fetches."""

    def of_chat(self, messages: Sequence[ChatMessage], images: Mapping[str, Image] = {}) -> Self:
        """They end with the reference."""
        return self._replace(prompt=messages[-2]["content"], messages=messages[:-1], images=images)


Scorable = Turn | CutAnswer | None
"""An answer: one that ended, one that was cut short, or one that failed."""
Rows = Iterable[tuple[Question, Scorable]]


class Judgement(NamedTuple):
    """What a model said of an answer, or what a grader raised on it."""

    metric: str
    source: str
    score: float | None
    prompt: str
    answer: str
    reply: str


@dataclass
class RowScores:
    """Of one model."""

    values: dict[str, list[float | None]]
    """By metric. None where it does not apply, and -inf where a custom one had no answer."""
    labels: list[tuple[str, str | None]] = field(default_factory=list)
    """With a metric that compares labels: each row's reference and answer."""
    unanswered: int = 0
    undecided: dict[str, dict[int, float]] = field(default_factory=dict)
    """By metric: the rows that the model might have got right, with the score of a right answer."""
    of_empty: dict[str, list[float]] = field(default_factory=dict)
    """By custom metric: its score for an empty text in place of each missing answer, or infinity
    if it refused that."""
    scales: dict[str, Scale] = field(default_factory=dict)
    """Of the judges and graders that have one."""
    judgements: list[Judgement] = field(default_factory=list)
    raised: dict[str, list[int]] = field(default_factory=dict)
    """By grader: the rows on which its code or its formula has raised."""
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many rows, by the metric and by what they lack."""
    warnings: list[JobWarning] = field(default_factory=list)
    """Of the settings."""

    def unjudged(self, metric: str) -> list[Judgement]:
        return [each for each in self.judgements if each.metric == metric and each.score is None]


@dataclass(frozen=True)
class Metrics:
    """Those of a job or a suite. It is small, so that it can be sent to the workers."""

    built_in: tuple[str, ...]
    scorers: dict[str, Location]
    judging: Judging | None = None
    """If any of them asks a model."""

    @classmethod
    def of(
        cls,
        run: Run,
        only: str | None = None,
        suite: Scoring | None = None,
        processes: int | None = None,
    ) -> Self:
        """`processes` score at the same time: by default one, or a sweep's trials if they do."""
        evaluation = suite or run.spec.scoring
        assert evaluation
        names = [name for name in evaluation.names if only in (None, name)]
        trials = run.spec.compute.workers if only and run.kind == "HyperSweep" else 1
        files = {each.name: each.uri for each in evaluation.custom if each.name in names}
        if not (only or suite):  # a reward's figure would not tell where its grader has raised
            files |= {name: uri for name, uri in run.spec.reward_files.items() if is_grader(uri)}
        return cls(
            tuple(name for name in names if name in evaluation.metrics),
            {name: Location.of(uri, run) for name, uri in files.items()},
            Judging.of(run, evaluation, names, processes or trials),
        )

    @contextmanager
    def opened(self) -> Iterator["OpenMetrics"]:
        """With their processes and connections."""
        with open_graders(self.scorers, self.judging) as (graders, clients):
            yield OpenMetrics(self.built_in, graders, clients)

    def score(self, rows: Rows, misprompted: Container[int] = ()) -> RowScores:
        with self.opened() as metrics:
            return metrics.score(rows, misprompted)

    def try_scorers(self, questions: list[Question]) -> list[JobWarning]:
        """With the references for answers, so that a broken one fails before a model is loaded."""
        cases = [_case(q, q.reference if shown(q.reference) else _STAND_IN) for q in questions]
        with self.opened() as metrics:
            for name, grader in metrics.graders.items() if cases else ():
                if not (usable := [case for case in cases if not grader.lacks(case)]):
                    problem: str | None = f"it reads {grader.lacks(cases[0])}, which the rows lack"
                elif self.judging and self.judging.is_mute(name):
                    continue
                else:
                    problem = grader.try_out(usable)
                if problem:
                    message = f"{name} cannot score the first rows, since {problem}."
                    raise JobError("ScorerFailed", f"{message} Correct it, or the data.")
            return metrics.warnings()


class OpenMetrics(NamedTuple):
    """Any thread may call it."""

    built_in: tuple[str, ...]
    graders: dict[str, Grader]
    clients: list["Client"]

    def warnings(self) -> list[JobWarning]:
        return [each for client in self.clients for each in client.warnings()]

    def score(self, rows: Rows, misprompted: Container[int] = ()) -> RowScores:
        """In the `misprompted` rows, the model did not get the prompt that it was trained with."""
        names, numbered = (*self.built_in, *self.graders), enumerate(rows)
        found = RowScores({name: [] for name in names}, undecided={name: {} for name in names})
        found.scales = {name: each.scale for name, each in self.graders.items() if each.scale}
        while batch := dict(islice(numbered, _ROWS_AT_ONCE)):
            for row, (question, given) in batch.items():
                self._add_built_in(found, row, question.reference, given, row in misprompted)
            for name in self.graders:
                self._add_grades(found, name, batch, misprompted)
        found.warnings = self.warnings()
        return found

    def rewards(self, name: str, rows: Rows, *, is_penalty: bool = False) -> list[float | None]:
        """Of one prompt's answers. One that got no score is never better than another."""
        found = self.score(rows)
        given = [each for each in found.values[name] if each is not None and each > -math.inf]
        worst = (max if is_penalty else min)(found.scales.get(name) or [0, *given])
        doubted = {*found.undecided[name]}
        if is_penalty or worst < 0:  # where the 0 of an answer that raises would pay
            doubted |= {*found.raised.get(name, ())}
        for client in self.clients:
            client.journal.keep_newest(_REPLIES_KEPT)
        return [worst if row in doubted else each for row, each in enumerate(found.values[name])]

    def _add_built_in(
        self, found: RowScores, row: int, reference: Turn, given: Scorable, is_misprompted: bool
    ) -> None:
        answer = given if isinstance(given, Turn) else None
        found.unanswered += answer is None
        for name in self.built_in:
            value, is_open = built_in_score(name, reference, given)
            found.values[name].append(value if applies(name, reference) else None)
            if applies(name, reference) and (is_open or is_misprompted) and value < 1:
                found.undecided[name][row] = 1
        if any(name in BY_LABEL for name in self.built_in):
            found.labels.append((label(reference.text), answer and label(answer.text)))

    def _add_grades(
        self,
        found: RowScores,
        name: str,
        batch: dict[int, tuple[Question, Scorable]],
        misprompted: Container[int],
    ) -> None:
        """Where the scale is not known, an empty answer and the reference hint at its ends."""
        grader, scale = self.graders[name], self.graders[name].scale

        def graded(cases: dict[int, Case]) -> dict[int, Grade]:
            return dict(zip(cases, grader.grade(list(cases.values())), strict=True))

        cases = {row: _case(*each) for row, each in batch.items()}
        lacking = {row: what for row, case in cases.items() if (what := grader.lacks(case))}
        found.left_out.update((name, what) for what in lacking.values())
        cases = {row: case for row, case in cases.items() if row not in lacking}
        grades = graded({row: case for row, case in cases.items() if case.answer or not scale})
        values = {row: grades[row].value if case.answer else None for row, case in cases.items()}
        doubted = [row for row in cases if values[row] is None or row in misprompted]
        asked = (batch[row][0] for row in doubted)
        right = {row: _case(q, q.reference) for row, q in zip(doubted, asked, strict=True)}
        best = graded({row: case for row, case in right.items() if case.reference and not scale})
        low, high = scale or (-math.inf, -math.inf)
        for row in doubted:
            found.undecided[name][row] = _or(best[row].value, high) if row in best else high
        found.values[name] += [_or(values[row], low) if row in cases else None for row in batch]
        for row, (value, reply, has_raised) in grades.items():
            if values[row] is None and not scale:
                found.of_empty.setdefault(name, []).append(_or(value, math.inf))
            if (case := cases[row]).answer and reply is not None:
                texts = (shorten(each, _KEPT) for each in (case.prompt, answer_of(case), reply))
                found.judgements.append(Judgement(name, case.place, value, *texts))
                if has_raised:
                    found.raised.setdefault(name, []).append(row)


def _case(question: Question, given: Scorable) -> Case:
    place, reference, cells, prompt, messages, images, urls = question
    answer = given if isinstance(given, Turn) else None
    prediction = shown(answer) if answer else ""
    return Case(place, cells, prompt, messages, shown(reference), prediction, answer, images, urls)


def _or(value: float | None, otherwise: float) -> float:
    return otherwise if value is None else value


def built_in_score(name: str, reference: Turn, answer: Scorable) -> tuple[float, bool]:
    """The score, and whether a whole answer might have been right where this one is not."""
    if isinstance(answer, CutAnswer):
        value = BY_ROW[name](reference, Turn(answer.text)) if name in BY_OVERLAP else 0
        return float(value), might_have_been_right(name, reference, answer)
    return (0.0, True) if answer is None else (float(BY_ROW[name](reference, answer)), False)


def shown(turn: Turn) -> str:
    """As one text. Calls are a JSON list of objects with name and arguments."""
    return json.dumps(turn.calls, ensure_ascii=False) if turn.calls else turn.text
