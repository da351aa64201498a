"""Holds scores against `evaluation.require`, for the driver and the operator alike."""

from collections.abc import Iterator

from tunewright_api.report import Failure, Retry
from tunewright_api.spec.evaluation import PREFERENCE_ACCURACY, Requirement
from tunewright_api.spec.job import JobSpec
from tunewright_api.status import MetricScore, Results

GATE_FAILED = "GateFailed"
FEW_ROWS = 30
"""Below this, an interval is too wide for most decisions."""


def missed_gates(spec: JobSpec, results: Results) -> Failure | None:
    scores, gates = dict(results.scores or {}), spec.gates
    accuracy = results.to_json().get("metrics", {}).get(PREFERENCE_ACCURACY)
    if accuracy is not None:
        scores[PREFERENCE_ACCURACY] = MetricScore(value=accuracy, low=0, high=1)
    if not (misses := [miss for gate in gates for miss in _misses(gate, scores.get(gate.metric))]):
        return None
    fix = "The result is kept. To decide again, change evaluation.require and runPolicy.retryToken."
    return Failure.of(GATE_FAILED, " ".join([*misses, fix]), Retry.NEVER)


def _misses(gate: Requirement, score: MetricScore | None) -> Iterator[str]:
    if score is None:
        yield f"{gate.metric} has no score, since no row has a reference."
        return
    if gate.at_least is not None and score.value < gate.at_least:
        yield f"{gate.metric} is {score.value:g}, and at least {gate.at_least:g} is required."
    if gate.beats_baseline and (gain := score.gain) and gain.low <= 0:
        yield (
            f"{gate.metric} is {score.value:g} against the baseline's {score.baseline:g}. The gain "
            f"is {gain}, and its interval is required to lie above 0."
        )
        if gain.value > 0:
            yield f"{score.rows} row(s) are too few to tell such a gain from chance."
