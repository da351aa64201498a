"""The metrics that score one prediction against its reference."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple
from unicodedata import category, east_asian_width


class AnswerMetric(NamedTuple):
    """A score from 0 to 1, of which a job reports the mean over its rows."""

    name: str
    """The field of `InferenceMetrics`."""
    score: Callable[[str, str], float]
    """Takes the reference and the prediction."""
    stored_as: str
    """The key of its sum in a run directory."""


def exact_match(reference: str, prediction: str) -> int:
    return int(reference.strip() == prediction.strip())


def rouge_l(reference: str, prediction: str) -> float:
    return float(_rouge_scorer().score(reference, prediction)["rougeL"].fmeasure)


METRICS = [
    AnswerMetric("exact_match", exact_match, stored_as="exact"),
    AnswerMetric("rouge_l", rouge_l, stored_as="rouge"),
]


class _UnicodeTokenizer:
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
def _rouge_scorer() -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # takes a second

    return RougeScorer(["rougeL"], tokenizer=_UnicodeTokenizer())
