"""The files that show the scored rows: highlights for the report, and both models' answers."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tunewright_api.status import shorten
from tunewright_trainer.evaluation.confidence import Threshold
from tunewright_trainer.inference.output.parts import StoredAnswer
from tunewright_trainer.inference.output.preview import thumbnails
from tunewright_trainer.metrics.label_lists import ListScores
from tunewright_trainer.metrics.missing_answers import row_values
from tunewright_trainer.metrics.scoring import OVER_LABELS, Question, RowScores, shown
from tunewright_trainer.storage.artifacts import JsonArtifact
from tunewright_trainer.storage.location import Location

OTHER, NO_ANSWER = "(other)", "(no answer)"
_SHOWN, _CHARACTERS, _MAX_LABELS = 10, 600, 200
_JUDGEMENTS_SHOWN = 1000
_PREFIXES = ("", "baseline_")
_Shown = dict[str, str | list[str]]
"""A row's texts by their headings. A list is of thumbnails."""


class Highlights(JsonArtifact):
    """What the report shows. Users' text stays in the run directory, and out of the status."""

    file_name = "highlights.json"

    metric: str
    confusion: dict[str, dict[str, int]] | None = None
    """By the reference's label, and then by the answer's."""
    thresholds: list[Threshold] | None = None
    """If the answers have a confidence."""
    better: list[_Shown] = []  # noqa: RUF012 (pydantic copies it)
    worse: list[_Shown] = []  # noqa: RUF012
    judgements: list[dict[str, str]] | None = None
    judgement_count: int | None = None


def confusion_of(scores: RowScores) -> dict[str, dict[str, int]] | None:
    """For answers that are labels: under macroF1 or minRecall, with few enough to show."""
    pairs = [pair for pair in scores.labels if pair[0] and not isinstance(scores, ListScores)]
    labels = sorted({reference for reference, _ in pairs})
    if scores.values.keys().isdisjoint(OVER_LABELS) or not 0 < len(labels) <= _MAX_LABELS:
        return None
    known, other, absent = set(labels), OTHER, NO_ANSWER
    while other in known or absent in known:  # or a stray answer would count as that label
        other, absent = f"({other})", f"({absent})"
    counts = Counter(
        (wanted, absent if given is None else given if given in known else other)
        for wanted, given in pairs
    )
    columns = labels + [name for name in (other, absent) if any(name == k[1] for k in counts)]
    return {wanted: {given: counts[wanted, given] for given in columns} for wanted in labels}


def save_judgements(
    folder: Location, highlights: Highlights, scores: list[RowScores]
) -> Highlights:
    """The model comes before its baseline. Adds its own first, from those with no score upwards."""
    rows = [
        {"whose": whose, **each._asdict()}
        for whose, own in zip(("model", "baseline"), scores, strict=False)
        for each in sorted(own.judgements, key=lambda j: (j.score is not None, j.score))
    ]
    if not rows:
        (folder / "judgements.jsonl").remove()
        return highlights
    (folder / "judgements.jsonl").write("".join(f"{json.dumps(row)}\n" for row in rows).encode())
    first = [
        row | {"score": "none" if row["score"] is None else f"{row['score']:g}"}
        for row in rows[:_JUDGEMENTS_SHOWN]
    ]
    texts = [{name: shorten(text, _CHARACTERS) for name, text in row.items()} for row in first]
    return highlights.replace(judgements=texts, judgement_count=len(rows))


def save_comparison(
    folder: Location,
    highlights: Highlights,
    questions: list[Question],
    answers: list[list[StoredAnswer]],
    scores: list[RowScores],
) -> Highlights:
    """The model comes before its baseline. Adds the rows whose scores differ the most."""
    texts = {
        "prompt": [each.prompt for each in questions],
        "reference": [shown(each.reference) for each in questions],
    }
    columns: dict[str, object] = {"source": [each.place for each in questions], **texts}
    for prefix, own in zip(_PREFIXES, answers, strict=True):
        columns[f"{prefix}prediction"] = pa.array([each.prediction for each in own], pa.string())
        columns[f"{prefix}finish_reason"] = [each.finish_reason for each in own]
    for name in scores[0].values:
        for prefix, column in zip(_PREFIXES, row_values(name, scores).T, strict=True):
            columns[f"{prefix}score_{name}"] = pa.array(column, from_pandas=True)
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    (folder / "part-0.parquet").write(bytes(sink.getvalue()))
    for whose, own in (("baseline", answers[1]), ("model", answers[0])):
        texts[whose] = [each.prediction or NO_ANSWER for each in own]
    values = row_values(highlights.metric, scores)

    has_images = any(each.images for each in questions)

    def changed(sign: int) -> list[_Shown]:
        gains = np.nan_to_num(sign * (values[:, 0] - values[:, 1]))
        return [
            ({"image(s)": thumbnails(questions[row].images)} if has_images else {})
            | {name: shorten(column[row], _CHARACTERS) for name, column in texts.items()}
            | {highlights.metric: "{1:.3g} to {0:.3g}".format(*values[row])}
            for row in np.argsort(-gains, kind="stable")[:_SHOWN].tolist()
            if gains[row] > 0
        ]

    return highlights.replace(better=changed(1), worse=changed(-1))
