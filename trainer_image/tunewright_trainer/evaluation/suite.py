"""Scores a model's answers to some rows, and compares them with a baseline's, for every kind."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from tunewright_api.status import Evidence, JobWarning, MetricScore
from tunewright_trainer.evaluation.choices import labels_without_rows
from tunewright_trainer.evaluation.confidence import Confidences
from tunewright_trainer.evaluation.intervals import scores_of
from tunewright_trainer.evaluation.results import (
    Highlights,
    confusion_of,
    save_comparison,
    save_judgements,
)
from tunewright_trainer.evaluation.rewarded import SKIPPING, add_rewards
from tunewright_trainer.evaluation.warnings import labels_left_out, warnings_of
from tunewright_trainer.inference.output.parts import StoredAnswer
from tunewright_trainer.metrics.label_lists import with_lists
from tunewright_trainer.metrics.scoring import MIN_RECALL, Metrics, Question, RowScores
from tunewright_trainer.storage.run_directory import RunDirectory


class Answers(NamedTuple):
    """One model's, to each row of a suite."""

    read: Callable[[], Iterable[StoredAnswer]]
    misprompted: Container[int] = ()
    """The rows in which it did not get the prompt that it was trained with."""


class Outcome(NamedTuple):
    """Of one suite."""

    scores: dict[str, MetricScore]
    headline: MetricScore | None
    evidence: Evidence
    warnings: list[JobWarning]
    predictions_uri: str | None = None
    """Both models' answers, if there is a baseline."""
    calibration_error: float | None = None

    def results(self) -> dict[str, object]:
        score = self.headline.value if self.headline else None
        found = {"scores": self.scores or None, "score": score, "evidence": self.evidence}
        return found | {
            "predictions_uri": self.predictions_uri,
            "calibration_error": self.calibration_error,
        }


class Suite(NamedTuple):
    """The rows to score, and by what. Without a baseline they are never all in memory."""

    metrics: Metrics
    headline: str
    questions: Callable[[], Iterable[Question]]
    evidence: Evidence
    groups: Sequence[str] = ()
    """Each row's, if rows may depend on each other."""
    folder: str = "evaluation"
    """Within the run directory."""
    choices: Sequence[str] = ()
    """The labels that a model should know."""
    has_label_lists: bool = False
    """Whether references and answers are lists of labels."""

    def evaluate(
        self,
        directory: RunDirectory,
        own: Answers,
        baseline: Answers | None = None,
        rewards: Sequence[str] = (),
        weights: Mapping[str, float] | None = None,
    ) -> Outcome:
        """`rewards` are the names of the scores that come with the answers, and `weights` those of
        the terms of their sum."""
        rows, theirs = self._score(own), self._score(baseline) if baseline else None
        if rewards:
            both = ((rows, own), (theirs, baseline))
            models = [(s, m.read(), m.misprompted) for s, m in both if s and m]
            add_rewards(rewards, models, weights, (directory / SKIPPING).children())
        scores, folder, uri = scores_of(rows, theirs, self.groups), directory / self.folder, None
        highlights = Highlights(metric=self.headline, confusion=confusion_of(rows))
        if confident := Confidences.of([each.confidence for each in own.read()], rows):
            highlights = highlights.replace(thresholds=confident.thresholds())
        directory.ensure_current()
        if baseline and theirs:
            stored, answers = folder / "predictions", [list(m.read()) for m in (own, baseline)]
            questions, uri = list(self.questions()), stored.uri
            highlights = save_comparison(stored, highlights, questions, answers, [rows, theirs])
        save_judgements(folder, highlights, [rows, theirs] if theirs else [rows]).save(folder)
        evidence = self.evidence.replace(unanswered_rows=rows.unanswered)
        if MIN_RECALL in scores:
            absent = labels_without_rows(
                self.choices, (wanted for wanted, _ in rows.labels), in_lists=self.has_label_lists
            )
            evidence = evidence.replace(labels_without_rows=absent)
        warnings = [*warnings_of(rows, theirs, scores), *labels_left_out(evidence)]
        error = confident.calibration_error() if confident else None
        return Outcome(scores, scores.get(self.headline), evidence, warnings, uri, error)

    def _score(self, answers: Answers) -> RowScores:
        rows = zip(self.questions(), (each.scorable for each in answers.read()), strict=True)
        return with_lists(self.metrics, self.has_label_lists).score(rows, answers.misprompted)
