"""Has a job's export scored after its training, which a later attempt does not repeat."""

from collections.abc import Callable
from typing import cast

from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.evaluation import PREFERENCE_ACCURACY
from tunewright_trainer.data.rendering.texts import keys_as_read
from tunewright_trainer.evaluation.comparing import AnswerRows
from tunewright_trainer.evaluation.evidence import ScoredSplit
from tunewright_trainer.evaluation.export_scoring import (
    Export,
    score_export,
    score_pairs,
)
from tunewright_trainer.export.card_results import add_scores
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.tensors import OVERFLOW_IN_FP16
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.artifacts import JsonArtifact
from tunewright_trainer.storage.exports import EXPORTS, damage_to_exports
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.task import TrainingPlan


class ResultsOfTraining(JsonArtifact):
    """The results of a job that has only quantizing and scoring left."""

    file_name = "exported.json"

    precision: str
    results: Json


def train_and_score(
    run: Run,
    planned: TrainingPlan,
    reporter: Reporter,
    answer: AnswerRows,
    train: Callable[[], str],
    quantize: Callable[[], None] | None = None,
) -> None:
    """`train` leaves an export in the reporter's results, and returns its precision. `quantize`
    adds another."""
    spec, directory = cast(FineTuneSpec, run.spec), planned.directory
    precision = _train_once(planned, reporter, train) if spec.scoring or quantize else train()
    if quantize:
        quantize()
    if spec.evaluation is None and planned.scored_pairs is None:
        return
    keys = keys_as_read(planned.data.prompts, lambda: planned.model_settings().tokenizer())
    split = ScoredSplit.of(planned.data, directory / "data", is_gated=bool(spec.gates), keys=keys)
    if spec.scoring:
        precisions = precision, precision_of_export(planned, precision)
        steps = Schedule(planned.training, planned.data.summary.train_rows).steps
        export = Export(directory, planned.starting_model, planned.quantization, *precisions, steps)
        scores = score_export(run, export, split, reporter, answer)
        for name in EXPORTS.values():
            add_scores(directory / name, scores, split.name)
    if planned.scored_pairs is not None:
        score_pairs(split, reporter)
    if spec.evaluation and spec.evaluation.select_by == PREFERENCE_ACCURACY:
        reporter.update(score=reporter.results.to_json()["metrics"][PREFERENCE_ACCURACY])


def precision_of_export(planned: TrainingPlan, precision: str) -> str:
    """Loaded in fewer bits than `output.dtype`, a merged adapter would be rounded away."""
    stored = planned.export_dtype if planned.merge and precision != "fp32" else None
    if stored == "fp16":
        model = pretrained.read_config(planned.source.fetch_config())
        return "fp32" if model.model_type in OVERFLOW_IN_FP16 else stored
    return stored if stored == "fp32" else precision


def _train_once(planned: TrainingPlan, reporter: Reporter, train: Callable[[], str]) -> str:
    directory = planned.directory
    stored = ResultsOfTraining.load(directory / "evaluation")
    if stored is None or damage_to_exports(directory.root, stored.results, hashing=True):
        stored = ResultsOfTraining(precision=train(), results=reporter.results.to_json())
        directory.ensure_current()
        stored.save(directory / "evaluation")
    reporter.update(**type(reporter.results).model_validate(stored.results).known())
    return stored.precision
