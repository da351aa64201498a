"""What a classifier is compared with, since beating a head of random weights shows nothing."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tunewright_trainer.data.examples import TokenRows
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation, Sample
from tunewright_trainer.data.formats.labelled import SEPARATOR, as_list, label, labels_in, text_of
from tunewright_trainer.data.label_set import labelled_texts
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.baselines import Asked, Baseline, BaselineAnswers
from tunewright_trainer.evaluation.comparing import ScoringWork, without_an_answer
from tunewright_trainer.inference.classifying import answer_of
from tunewright_trainer.inference.output.parts import StoredAnswer
from tunewright_trainer.metrics.built_in import Turn
from tunewright_trainer.models.head import Head

_INVERSE_PENALTY = 20
"""scikit-learn's default of 1 leaves features of unit length far too little weight."""
_CHARACTERS_FOR_NGRAMS = 20_000_000
"""Of all rows. Above this, n-grams of characters would take gigabytes, and only words count."""
_FENCE = re.compile(r"\A\s*```(?:json)?|```\s*\Z")
_MOST_CHOICES, _LONGEST_CHOICE = 1024, 256


@dataclass(frozen=True, kw_only=True)
class TfidfBaseline(Baseline):
    """Logistic regression for each label, on the very rows that the model was trained on."""

    name: str = "TF-IDF with logistic regression"
    rows: TokenRows
    head: Head
    is_balanced: bool

    def answer(self, asked: Asked, work: ScoringWork) -> BaselineAnswers:
        found = self._pipeline.predict_proba([text_of(each or "") for each in asked.samples])
        labels = [str(answer_of(self.head, each).prediction) for each in found.tolist()]
        work.advance(len(labels))
        return BaselineAnswers(lambda: [StoredAnswer(each, "stop", Turn(each)) for each in labels])

    @cached_property
    def _pipeline(self) -> Any:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.multiclass import OneVsRestClassifier
        from sklearn.pipeline import make_pipeline, make_union

        _, texts, labels = zip(*labelled_texts(self.rows), strict=True)
        targets = np.zeros((len(texts), len(self.head.labels)), np.int8)
        for row, own in zip(targets, labels, strict=True):
            row[own] = 1
        is_small = sum(map(len, texts)) <= _CHARACTERS_FOR_NGRAMS
        words = {"ngram_range": (1, 2), "token_pattern": r"\w+|\S", "min_df": 1 if is_small else 2}
        kinds: list[Any] = [words, *[{"analyzer": "char_wb", "ngram_range": (2, 5)}] * is_small]
        regression = LogisticRegression(
            C=_INVERSE_PENALTY,
            solver="liblinear",
            dual=True,
            class_weight="balanced" if self.is_balanced else None,
            max_iter=1000,
            random_state=0,
        )
        features = make_union(*(TfidfVectorizer(sublinear_tf=True, **each) for each in kinds))
        return make_pipeline(features, OneVsRestClassifier(regression)).fit(texts, targets)


@dataclass(frozen=True, kw_only=True)
class ReadAsLabels(Baseline):
    """Beside a classifier, a baseline does not lose by the way in which it writes its labels. An
    answer that is no label may be the right one by another name, and so is like a failed one."""

    source: Baseline

    def check(self, asked: Asked, preview: int = 0) -> list[str]:
        return self.source.check(asked, preview)

    def answer(self, asked: Asked, work: ScoringWork) -> BaselineAnswers:
        given = self.source.answer(asked, work)
        if (head := asked.head) is None:
            return given
        wanted = (each for row in asked.questions for each in labels_in(row.reference.text))
        known, answers = set(map(label, (*head.labels, *wanted))), list(given.read())
        errors: list[str | None] = [None] * len(answers)
        for number, answer in enumerate(answers):
            if isinstance(turn := answer.scorable, Turn):
                if not (text := _as_labels(turn.text, known, head)):
                    errors[number] = f"{turn.text!r} is not among the labels"
                answers[number] = answer._replace(scorable=Turn(text) if text else None)
            elif head.multi_label:  # a list that was cut may have any order
                answers[number] = answer._replace(scorable=None)
        warnings = [*given.warnings, *without_an_answer(asked.questions, errors)]
        return BaselineAnswers(lambda: answers, warnings)


def _as_labels(text: str, known: set[str], head: Head) -> str | None:
    """As the classifier would write them, if all are `known`."""
    text = _FENCE.sub("", text).strip()
    for found in (labels_in(text), [each.strip() for each in SEPARATOR.split(text)]):
        if text and known.issuperset(map(label, found)):
            return as_list(found) if head.multi_label or len(found) != 1 else found[0]
    return None


def ensure_decoding_applies(asked: Asked, baseline: Baseline) -> None:
    usual, run = {"engine", "precision", "maxFailedRows", "probabilities"}, asked.answering.run
    if run.sends_nothing and run.kind == "BatchInference":  # a smoke test sets it
        usual.add("maxNewTokens")
    unused = sorted(asked.answering.generation.essentials().keys() - usual)
    if asked.head and not baseline.writes and unused:
        message = f"Neither model writes text, so generation.{unused[0]} does not apply. Remove it."
        raise JobError("SettingsInvalid", message)


def with_instructions(asked: Asked, head: Head | None, baseline: Baseline) -> Asked:
    """Beside a classifier, a model that writes and was not trained here is told of the labels. It
    can then write nothing else, unless the job has its own choices or schema."""
    asked = asked._replace(head=head)
    if head is None or baseline.trained or not baseline.writes:
        return asked
    how = "a JSON list of those that apply" if head.multi_label else "one of them"
    task = f"The labels are {as_list(head.labels)}. Answer the text below with {how}, and no more."

    def instructed(sample: Sample) -> Conversation:
        question = ChatMessage(role="user", content=f"{task}\n\n{text_of(sample)}")
        return Conversation([question, ChatMessage(role="assistant", content=".")])

    generation = asked.answering.generation
    fits = len(head.labels) <= _MOST_CHOICES and max(map(len, head.labels)) <= _LONGEST_CHOICE
    is_free = not (generation.choices or generation.json_schema or generation.stop)
    if fits and is_free and not head.multi_label:
        generation = generation.replace(choices=list(head.labels))
    return asked._replace(
        answering=replace(asked.answering, generation=generation),
        samples=[instructed(each) if each else None for each in asked.samples],
    )
