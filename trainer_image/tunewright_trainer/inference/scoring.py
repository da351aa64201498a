"""Counts and scores a run of answers, in sums that can be added up in any order."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Self
from unicodedata import category, east_asian_width

from tunewright_api.base import Record
from tunewright_trainer.inference.engines.decoding import Answer, Request
from tunewright_trainer.inference.questions import Question

_SUMS = ("rows", "failed", "cut_short", "unspellable", "scored", "exact", "rouge", "size")


class Tally(Record):
    rows: int = 0
    failed: int = 0
    cut_short: int = 0
    unspellable: int = 0
    scored: int = 0
    exact: int = 0
    rouge: float = 0
    size: int = 0
    """Of the stored parts, in bytes."""
    first_error: tuple[int, str] | None = None
    """With its row's index."""

    @classmethod
    def of(cls, indices: range, questions: list[Question], answers: list[Answer]) -> Self:
        pairs = [
            (question.reference, answer.prediction or "")
            for question, answer in zip(questions, answers, strict=True)
            if question.reference
        ]
        errors = [(n, a.error) for n, a in zip(indices, answers, strict=True) if a.error]
        return cls(
            rows=len(answers),
            failed=len(errors),
            cut_short=sum(answer.finish_reason == "length" for answer in answers),
            scored=len(pairs),
            exact=sum(wanted.strip() == given.strip() for wanted, given in pairs),
            rouge=sum(_scorer().score(*pair)["rougeL"].fmeasure for pair in pairs),
            first_error=min(errors, default=None),
        )

    def __add__(self, other: Self) -> Self:
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMS}
        errors = filter(None, (self.first_error, other.first_error))
        return self.but(**sums, first_error=min(errors, default=None))


def failures_among(asked: Iterable[Request | Answer]) -> Tally:
    """Of the rows from the first on."""
    tally = Tally()
    for index, each in enumerate(asked):
        if isinstance(each, Answer):
            tally += Tally(failed=1, first_error=(index, str(each.error)))
    return tally


class _AnyScript:
    """On ASCII it is rouge-score's own tokenizer, which drops every other letter."""

    def tokenize(self, text: str) -> list[str]:
        return "".join(map(_spaced, text.lower())).split()


@cache
def _spaced(character: str) -> str:
    """Chinese and Japanese have no spaces, so each wide character counts as a word."""
    if category(character)[0] not in "LMN":
        return " "
    return f" {character} " if east_asian_width(character) == "W" else character


@cache
def _scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # takes a second

    return RougeScorer(["rougeL"], tokenizer=_AnyScript())
