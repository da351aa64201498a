"""HyperSweep: train with many settings, and export the model of the best."""

import json
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from tunewright_api.base import Json, Record
from tunewright_api.conditions import has, in_cel, value, when
from tunewright_api.finetune import (
    CONTINUES,
    FULL,
    MERGES,
    DataSummary,
    FineTuneSpec,
    PreferenceMetrics,
    RolloutMetrics,
    ScoredResults,
    Tracked,
    dtype_needs_a_model,
)
from tunewright_api.kind import SCORE, Column, Kind
from tunewright_api.rules import forbids
from tunewright_api.spec import objective_rules
from tunewright_api.spec.search import Search
from tunewright_api.spec.space import DIMENSIONS
from tunewright_api.spec.training import Training
from tunewright_api.status import (
    Figure,
    JobWarning,
    Message,
    Reason,
    Status,
    StoredUri,
    Tally,
    Upstream,
)

LISTED = 10
"""The most trials in each list of a status."""

_TRIES_LORA = has(*(f"search.space.{in_cel(p)}" for p in DIMENSIONS if p.startswith("lora.")))
_TRIES_METHOD = has("search.space.method")
_TRIES_FULL = value("search.space.method.choice", "'full' in {}", lambda choice: "full" in choice)


class SweepSpec(FineTuneSpec):
    training: Training = Training()
    """Training settings shared by all trials."""
    search: Search
    """The search space, search algorithm and pruning."""

    rules = (
        *(rule for rule in FineTuneSpec.rules if rule.field != "output.dtype"),
        *objective_rules.OF_A_SWEEP,
        forbids(
            CONTINUES & (_TRIES_METHOD | _TRIES_LORA),
            "model.continueAdapter keeps the adapter's shape; remove method and the lora paths",
            "search.space",
        ),
        dtype_needs_a_model(_TRIES_FULL),
        forbids(
            when("data.evalFraction", "==", 0.0),
            "trials are ranked by their eval loss; raise evalFraction, or remove it",
            "data.evalFraction",
        ),
        forbids(
            FULL & ~_TRIES_METHOD & _TRIES_LORA,
            "full fine-tuning has no adapter; remove the lora paths, or training.method",
            "search.space",
        ),
        forbids(
            _TRIES_FULL & (has("model.quantization") | MERGES),
            "model.quantization and output.merge need an adapter; remove them, or method full",
            "search.space",
        ),
    )


def _small(values: Json) -> Json:
    if len(json.dumps(values)) > 4096:
        raise ValueError("too large for a status")
    return values


def _of_training(settings: Json) -> Json:
    Training.model_validate(settings)
    return settings


TrialName = Annotated[str, Field(max_length=16)]


class TrialCounts(Record):
    total: Tally
    """The total number of trials."""
    running: Tally = 0
    """Running trials."""
    completed: Tally = 0
    """Trials that ran to completion."""
    pruned: Tally = 0
    """Trials stopped early by search.asha or the time budget. They are ranked like the others."""
    failed: Tally = 0
    """Trials that diverged or crashed. They cannot be the best trial."""
    skipped: Tally | None = None
    """Trials that never started because the time budget ran out, if any."""

    @property
    def ended(self) -> int:
        return self.completed + self.pruned + self.failed


class TrialSummary(Record):
    trial: TrialName
    """The trial's number."""
    state: Reason
    """Running, Completed, Pruned, Failed, or Interrupted (waiting for a worker to resume it)."""
    params: Annotated[Json, AfterValidator(_small)]
    """The trial's hyperparameters, by their paths in search.space. Lists are shown as short
    strings."""
    eval_loss: Figure | None = None
    """The eval loss of the trial's best checkpoint."""
    score: float | None = None
    """With evaluation.selectBy: that checkpoint's score on the eval rows, which ranks the trial."""
    step: Tally | None = None
    """The step of that eval loss."""
    reason: Reason | None = None
    """The CamelCase reason, if the trial failed."""
    message: Message | None = None
    """The error message, if the trial failed."""


class BestTrial(Record):
    trial: TrialName
    """The trial's number."""
    config: Annotated[Json, AfterValidator(_of_training)]
    """The settings that training.fromSweep inherits: the trial's, except for training length and
    evaluation, checkpoint and logging settings. They can be pasted under training."""
    objective: Annotated[str, Field(max_length=16)] | None = None
    """The objective that those settings are for, unless it is sft."""
    eval_loss: Figure | None = None
    """The eval loss of the best checkpoint: the lowest of all, unless selectBy picks it. grpo has
    none."""
    score: float | None = None
    """With evaluation.selectBy, or under grpo: the best score of any trial on the eval rows."""
    step: Tally
    """The step of that eval loss."""
    checkpoint_uri: StoredUri
    """The checkpoint of that step."""
    model_uri: StoredUri | None = None
    """At the end: the verified export of that checkpoint."""
    base_model_uri: StoredUri | None = None
    """The adapter's base model, if that is in storage rather than on the Hub."""
    merged_model_uri: StoredUri | None = None
    """With output.merge: the verified transformers model with the adapter merged in."""


class SweepMetrics(PreferenceMetrics, RolloutMetrics):
    base_eval_loss: Figure | None = None
    """The base model's eval loss, on the same eval split as the trials."""
    test_loss: Figure | None = None
    """The best trial's loss on the test split."""


def search_warning(message: str) -> JobWarning:
    return JobWarning.of("SearchLimited", message)


class SweepResults(ScoredResults):
    data: DataSummary | None = None
    """Row and token counts."""
    trials: TrialCounts | None = None
    """How many trials are in each state."""
    metrics: SweepMetrics | None = None
    """The base model's eval loss, and the best trial's other metrics."""
    best: BestTrial | None = None
    """The best checkpoint so far."""
    leaderboard: Annotated[list[TrialSummary], Field(max_length=LISTED)] | None = None
    """The best ten trials."""
    failures: Annotated[list[TrialSummary], Field(max_length=LISTED)] | None = None
    """The first ten trials that failed."""
    trials_uri: StoredUri | None = None
    """At the end: a CSV file with a row for every trial."""
    mlflow: Tracked | None = None
    """The state of MLflow tracking."""
    wandb: Tracked | None = None
    """The state of tracking in Weights & Biases."""
    tensorboard: Tracked | None = None
    """The state of TensorBoard's event files."""

    def export(self, *, merged: bool) -> Upstream | None:
        if (best := self.best) is None:
            return None
        preferred = best.merged_model_uri if merged else None
        return Upstream.of(best.model_uri, best.base_model_uri, preferred)

    @property
    def saved(self) -> object:
        if not (self.trials and self.leaderboard):
            return None
        bests = [(row.trial, row.step) for row in self.leaderboard]
        return self.trials.completed + self.trials.pruned, bests

    def at_rest(self) -> Self:
        if not (self.trials and self.trials.running):
            return self
        rows = [
            row.replace(state="Interrupted") if row.state == "Running" else row
            for row in self.leaderboard or ()
        ]
        return self.replace(trials=self.trials.replace(running=0), leaderboard=rows or None)

    def known(self) -> dict[str, object]:
        """The counts vouch for the lists and the best, which may be gone with a failed trial."""
        ranking = ("best", "leaderboard", "failures", "trials_uri") if self.trials else ()
        return super().known() | {name: getattr(self, name) for name in ranking}

    def describe(self) -> str:
        parts = []
        if counts := self.trials:
            parts.append(f"{counts.ended} of {counts.total} trials finished.")
        if best := self.best:
            base = self.metrics and self.metrics.base_eval_loss
            before = "" if base is None else f", {base:.4f} before training"
            name, figure = (
                ("score", best.score) if best.eval_loss is None else ("eval loss", best.eval_loss)
            )
            parts.append(f"Best: trial {best.trial}, {name} {figure:.4f}{before}.")
            parts += self.describe_scores()
            if best.model_uri:
                parts.append(f"Model: {self.quantized_model_uri or best.model_uri}")
        if self.failures:
            named = ", ".join(f"{each.trial} ({each.reason})" for each in self.failures)
            parts.append(f"Failed trials: {named}.")
        return " ".join(parts) or "The driver is running."


class SweepStatus(SweepResults, Status):
    pass


HYPER_SWEEP = Kind(
    name="HyperSweep",
    plural="hypersweeps",
    short_names=("sweep", "sweeps"),
    description="Runs a hyperparameter search, and exports the best trial's verified model.",
    spec=SweepSpec,
    results=SweepResults,
    status=SweepStatus,
    columns=(
        Column("Ended", "integer", ".status.progress.completed"),
        Column("Trials", "integer", ".status.trials.total"),
        Column("Best Eval Loss", "number", ".status.best.evalLoss"),
        SCORE,
    ),
)
