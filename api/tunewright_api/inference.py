"""BatchInference: have a model answer every row of a data set, once."""

from typing import Annotated, Literal, Self

from pydantic import Field

from tunewright_api.base import Json, Record
from tunewright_api.conditions import Condition, has, is_true, value, when
from tunewright_api.kind import SCORE, Column, Kind
from tunewright_api.rules import Rule, forbids, matches
from tunewright_api.spec.evaluation import Evaluation
from tunewright_api.spec.generation import Generation
from tunewright_api.spec.job import FROM_INPUT, JobSpec, Output
from tunewright_api.spec.model import AnyModel, AnyReference
from tunewright_api.spec.questions import Questions
from tunewright_api.status import Figure, Results, Status, StoredUri, Tally, Upstream

OutputFormat = Literal["parquet", "jsonl", "csv"]
Score = Annotated[float, Field(ge=0, le=1)]

_PREFIX = "start with a letter, and use only letters, digits and _"
_COMPARES = value(
    "evaluation.metrics", "{}.exists(m, m != 'jsonValid')", lambda names: set(names) - {"jsonValid"}
)

_LOADS_A_BASELINE = has(*(f"evaluation.baseline.{field}" for field in ("name", "uri", "from")))


def _only_for_training(field: str, is_used: Condition) -> Rule:
    return forbids(is_used, f"{field} applies only to training; remove it", f"compute.{field}")


def _not_for_an_endpoint(
    field: str, is_used: Condition | None = None, fix: str = "remove it"
) -> Rule:
    message = f"{field} does not apply to model.endpoint; {fix}"
    return forbids(has("model.endpoint") & (is_used or has(field)), message, field)


class InferenceOutput(Output):
    format: OutputFormat = "parquet"
    """The file format of the predictions in status.outputUri."""
    column_prefix: (
        Annotated[str, Field(max_length=32), matches("[a-zA-Z][a-zA-Z0-9_]*", _PREFIX)] | None
    ) = None
    """Goes before the name of each column that this job adds, such as judge_. An input that has
    another job's predictions needs one."""


class InferenceSpec(JobSpec):
    output: InferenceOutput = InferenceOutput()
    """Where results are stored. Deleting the resource never deletes them."""
    model: AnyModel
    """The model to run. It is loaded once for every compute.gpusPerModel GPUs, or CPU worker."""
    data: Questions
    """The input data, and how prompts are built from it."""
    generation: Generation = Generation()
    """The engine and decoding settings."""
    evaluation: Evaluation | None = None
    """Scores the predictions, with confidence intervals, a baseline and quality gates."""

    rules = (
        forbids(
            when("generation.engine", "==", "vllm") & ~when("compute.gpusPerWorker", ">", 0),
            "vllm needs a GPU; set compute.gpusPerWorker, or use the transformers engine",
            "generation.engine",
        ).on_a_cluster(),
        forbids(
            _COMPARES & ~has("data.columns.reference"),
            "these metrics need reference answers; name their column as data.columns.reference",
            "evaluation.metrics",
        ),
        _only_for_training("strategy", when("compute.strategy", "!=", "ddp")),
        _only_for_training("activationCheckpointing", is_true("compute.activationCheckpointing")),
        _not_for_an_endpoint("data.chatTemplate"),
        _not_for_an_endpoint("data.maxLength"),
        _not_for_an_endpoint("data.columns.text", fix="name the column as prompt"),
        _not_for_an_endpoint("generation.engine", when("generation.engine", "==", "vllm")),
        _not_for_an_endpoint("generation.probabilities", is_true("generation.probabilities")),
        _not_for_an_endpoint(
            "generation.precision", when("generation.precision", "!=", "auto") & ~_LOADS_A_BASELINE
        ),
        _not_for_an_endpoint(
            "compute.gpusPerWorker", when("compute.gpusPerWorker", ">", 0) & ~_LOADS_A_BASELINE
        ),
        _not_for_an_endpoint(
            "compute.workers",
            when("compute.workers", ">", 1) & ~_LOADS_A_BASELINE,
            "raise its concurrency instead",
        ),
    )

    @property
    def scoring(self) -> Evaluation | None:
        return self.evaluation

    @property
    def references(self) -> dict[str, AnyReference]:
        named = self.data.input.from_
        return super().references | ({FROM_INPUT: named} if named else {})

    def given(self, upstream: Upstream) -> Self:
        if upstream.predictions_uri is None:
            return super().given(upstream)
        source = self.data.input.replace(uri=upstream.predictions_uri, from_=None)
        return super().given(upstream).replace(data=self.data.replace(input=source))

    def computation(self) -> Json:
        """Replies that are paid for are kept when more rows are allowed to fail."""
        found = super().computation()
        if self.model.endpoint:
            found.get("generation", {}).pop("maxFailedRows", None)
        return {name: part for name, part in found.items() if (name, part) != ("generation", {})}

    @property
    def image_suffix(self) -> str:
        return "-vllm" if self.generation.engine == "vllm" else ""


class RowCounts(Record):
    total: Tally
    """Rows in the input."""
    succeeded: Tally = 0
    """Rows written with a prediction."""
    failed: Tally = 0
    """Rows written with an error."""
    cut_short: Tally | None = None
    """Predictions that reached maxNewTokens or the context length, if any."""
    unspellable: Tally | None = None
    """Prompts with unknown tokens (characters missing from the tokenizer's vocabulary), if any."""
    unparsed: Tally | None = None
    """Predictions with a tool call that does not parse, if any. They count as succeeded."""
    scored: Tally | None = None
    """Rows with a reference. Failed rows score 0."""


class InferenceMetrics(Record):
    exact_match: Score | None = None
    """The metric exactMatch of the rows that are scored so far, also without evaluation."""
    rouge_l: Score | None = None
    """Likewise the metric rougeL."""
    rows_per_second: Figure | None = None
    """The throughput of this attempt over all workers, excluding model loading."""


class InferenceResults(Results):
    rows: RowCounts | None = None
    """Row counts."""
    metrics: InferenceMetrics | None = None
    """Scores and throughput."""
    choices: Annotated[dict[str, Tally], Field(max_length=1024)] | None = None
    """With generation.choices: how many rows got each."""
    output_uri: StoredUri | None = None
    """The predictions folder, set once all rows are written. Its files have the input columns plus
    row_index, prediction, finish_reason and error; with tools or a reasoning model, also tool_calls
    and reasoning."""

    @property
    def complete(self) -> bool:
        return self.output_uri is not None

    @property
    def saved(self) -> object:
        return (self.rows and self.rows.succeeded + self.rows.failed) or None

    def describe(self) -> str:
        parts = []
        if rows := self.rows:
            failed = f", {rows.failed} failed" if rows.failed else ""
            parts.append(f"{rows.succeeded} of {rows.total} rows answered{failed}.")
        if (metrics := self.metrics) and metrics.exact_match is not None and not self.scores:
            parts.append(f"Exact match {metrics.exact_match:.4f}, ROUGE-L {metrics.rouge_l:.4f}.")
        parts += self.describe_scores()
        if self.output_uri:
            parts.append(f"Output: {self.output_uri}")
        return " ".join(parts) or "The driver is running."


class InferenceStatus(InferenceResults, Status):
    pass


BATCH_INFERENCE = Kind(
    name="BatchInference",
    plural="batchinferences",
    short_names=("infer", "inference"),
    description="Generates a prediction for every row of a dataset, and stores the results.",
    spec=InferenceSpec,
    results=InferenceResults,
    status=InferenceStatus,
    columns=(
        Column("Answered", "integer", ".status.rows.succeeded"),
        Column("Failed", "integer", ".status.rows.failed"),
        SCORE,
    ),
)
