"""What comes of scoring: the status's scores and warnings, and the files that show the rows."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tunewright_api.gates import FEW_ROWS
from tunewright_api.status import JobWarning, MetricScore, shorten
from tunewright_trainer.evaluation.intervals import row_values, summarize
from tunewright_trainer.metrics.scoring import MACRO_F1, Question, RowScores, shown
from tunewright_trainer.storage.artifacts import JsonArtifact
from tunewright_trainer.storage.location import Location

OTHER, NO_ANSWER = "(other)", "(no answer)"
_SHOWN, _CHARACTERS, _MAX_LABELS = 10, 600, 30


class Answered(NamedTuple):
    """One model's answers to the rows, and their scores."""

    predictions: list[str | None]
    finish_reasons: list[str]
    scores: RowScores


class Highlights(JsonArtifact):
    """What the report shows. Users' text stays in the run directory, and out of the status."""

    file_name = "highlights.json"

    metric: str
    confusion: dict[str, dict[str, int]] | None = None
    """By the reference's label, and then by the answer's."""
    better: list[dict[str, str]] = []  # noqa: RUF012 (pydantic copies it)
    worse: list[dict[str, str]] = []  # noqa: RUF012


def scores_of(own: RowScores, baseline: RowScores | None = None) -> dict[str, MetricScore]:
    found = {name: summarize(name, own, baseline) for name in own.values}
    return {name: score for name, score in found.items() if score}


def warnings_of(
    own: RowScores, baseline: RowScores | None, scores: dict[str, MetricScore]
) -> list[JobWarning]:
    found, rows = [], len(next(iter(own.values.values())))
    if unscored := [name for name in own.values if name not in scores]:
        message = f"No row has a reference that {', '.join(unscored)} could be computed from."
        found.append(JobWarning.of("NoReferences", message))
    if 0 < (fewest := min((each.rows or 0 for each in scores.values()), default=0)) < FEW_ROWS:
        message = f"Scores are from only {fewest} row(s), too few to tell small differences."
        found.append(JobWarning.of("FewRowsScored", f"{message} Use a few hundred."))
    for whose, model in (("model", own), ("baseline", baseline)):
        if model and model.unanswered >= rows / 10:
            message = (
                f"{model.unanswered:,} of the {whose}'s {rows:,} answers failed or were cut short, "
                "and count as wrong. If good answers are that long, raise maxNewTokens."
            )
            found.append(JobWarning.of("AnswersCutShort", message))
    return found


def confusion_of(scores: RowScores) -> dict[str, dict[str, int]] | None:
    """For answers that are labels: under macroF1, with few enough of them to show."""
    pairs = [pair for pair in scores.labels if pair[0]]
    labels = sorted({reference for reference, _ in pairs})
    if MACRO_F1 not in scores.values or not 0 < len(labels) <= _MAX_LABELS:
        return None
    counts = Counter(
        (wanted, NO_ANSWER if given is None else given if given in labels else OTHER)
        for wanted, given in pairs
    )
    columns = labels + [name for name in (OTHER, NO_ANSWER) if any(name == k[1] for k in counts)]
    return {wanted: {given: counts[wanted, given] for given in columns} for wanted in labels}


def save_comparison(
    folder: Location,
    metric: str,
    prompts: list[str],
    questions: list[Question],
    own: Answered,
    baseline: Answered,
) -> Location:
    """Returns the folder of the predictions."""
    references = [shown(each.reference) for each in questions]
    columns: dict[str, object] = {"source": [each.place for each in questions], "prompt": prompts}
    columns["reference"] = references
    for prefix, model in (("", own), ("baseline_", baseline)):
        columns[f"{prefix}prediction"] = pa.array(model.predictions, pa.string())
        columns[f"{prefix}finish_reason"] = model.finish_reasons
    values = {name: row_values(name, [own.scores, baseline.scores]) for name in own.scores.values}
    for name, both in values.items():
        for prefix, column in zip(("", "baseline_"), both.T, strict=True):
            columns[f"{prefix}score_{name}"] = pa.array(column, from_pandas=True)
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    (folder / "predictions" / "part-0.parquet").write(bytes(sink.getvalue()))

    def changed(sign: int) -> list[dict[str, str]]:
        gains = np.nan_to_num(sign * (values[metric][:, 0] - values[metric][:, 1]))
        return [
            {
                "prompt": shorten(prompts[row], _CHARACTERS),
                "reference": shorten(references[row], _CHARACTERS),
                "baseline": shorten(baseline.predictions[row] or NO_ANSWER, _CHARACTERS),
                "model": shorten(own.predictions[row] or NO_ANSWER, _CHARACTERS),
                metric: "{1:.3g} to {0:.3g}".format(*values[metric][row]),
            }
            for row in np.argsort(-gains, kind="stable")[:_SHOWN].tolist()
            if gains[row] > 0
        ]

    confusion = confusion_of(own.scores)
    Highlights(metric=metric, confusion=confusion, better=changed(1), worse=changed(-1)).save(
        folder
    )
    return folder / "predictions"
