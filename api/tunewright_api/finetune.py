"""FineTuneJob: train a model on a data set, and export the result."""

from typing import ClassVar, Self

from tunewright_api.base import Json, Record
from tunewright_api.kind import Column, Kind
from tunewright_api.rules import Rule
from tunewright_api.spec.data import Data
from tunewright_api.spec.job import FROM_SWEEP, JobSpec, Output
from tunewright_api.spec.model import ModelSource, Reference
from tunewright_api.spec.source import Source
from tunewright_api.spec.tracking import Tracking
from tunewright_api.spec.training import Training, overlaid
from tunewright_api.status import Figure, Message, Results, Status, StoredUri, Tally, Upstream

_FULL = "(has(self.training) && has(self.training.method) && self.training.method == 'full')"


class FineTuneOutput(Output):
    merge: bool = False
    """Also write the adapter merged into its base model, as status.mergedModelUri."""


class FineTuneSpec(JobSpec):
    output: FineTuneOutput = FineTuneOutput()
    """Where results are stored. Deleting the resource never deletes them."""
    model: ModelSource
    """The model to start from."""
    data: Data
    """The rows to learn from."""
    training: Training = Training()
    """How to train."""
    tracking: Tracking = Tracking()
    """Where to send the curves, besides metrics.jsonl in the run directory."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            f"!(has(self.model.quantization) && {_FULL})",
            lambda spec: not spec.model.quantization or spec.training.method != "full",
            "quantized weights cannot be trained; use training.method lora, or remove quantization",
            field="model.quantization",
        ),
        Rule(
            "!has(self.model.quantization) || !has(self.compute) || !has(self.compute.strategy)"
            " || self.compute.strategy == 'ddp'",
            lambda spec: not spec.model.quantization or spec.compute.strategy == "ddp",
            "a quantized model cannot be sharded; use ddp, or remove model.quantization",
            field="compute.strategy",
        ),
        Rule(
            f"!(has(self.output) && has(self.output.merge) && self.output.merge && {_FULL})",
            lambda spec: not spec.output.merge or spec.training.method != "full",
            "the method full has no adapter to merge, and exports a whole model; remove merge",
            field="output.merge",
        ),
    )

    @property
    def reference(self) -> Reference | None:
        return self.model.from_

    def with_model_at(self, uri: str) -> Self:
        return self.but(model=self.model.but(uri=uri, from_=None))

    @property
    def references(self) -> dict[str, Reference]:
        if (name := self.training.from_sweep) is None:
            return super().references
        return super().references | {FROM_SWEEP: Reference(kind="HyperSweep", name=name)}

    def given(self, upstream: Upstream) -> Self:
        spec = super().given(upstream)
        if upstream.training is None:
            return spec
        training = overlaid(upstream.training, self.training.as_written()) | {"fromSweep": None}
        return self.model_validate(spec.essentials() | {"training": training})

    def computation(self) -> Json:
        written = {"training": self.training.as_written()} if self.training.from_sweep else {}
        return super().computation() | written

    def model_uris(self) -> list[str]:
        return [self.model.uri] if self.model.uri else []

    @property
    def sources(self) -> dict[str, Source]:
        return self.data.sources


class DataSummary(Record):
    train_rows: Tally
    """Rows trained on."""
    eval_rows: Tally
    """Rows scored on."""
    test_rows: Tally | None = None
    """Rows of the test, if there is one."""
    dropped_rows: Tally
    """Rows left out. data/issues.jsonl in the run directory gives each one's line and reason."""
    truncated_rows: Tally
    """Rows that were cut at maxLength or maxTargetLength."""
    unspellable_rows: Tally | None = None
    """Rows with characters that the tokenizer turns into its unknown token, if there are any."""
    incomplete_rows: Tally | None = None
    """Rows with a message that the chat template leaves out or changes, if there are any."""
    overlapping_rows: Tally | None = None
    """Eval and test rows that are also trained on, if there are any. They flatter the loss.
    Under concatenate it counts documents, not blocks."""
    supervised_tokens: Tally
    """Tokens that the loss counts in one pass over the training rows."""


class Metrics(Record):
    train_loss: Figure | None = None
    """The loss of the latest step."""
    eval_loss: Figure | None = None
    """The best loss so far on the eval rows: the sum over supervised tokens by their count."""
    base_eval_loss: Figure | None = None
    """The same loss before training."""
    test_loss: Figure | None = None
    """The loss of the exported weights on the test rows."""
    perplexity: Figure | None = None
    """e to the power of evalLoss."""
    tokens_per_second: Figure | None = None
    """Training speed over all workers, without padding."""


class Tracked(Record):
    run_id: Message | None = None
    """The run in MLflow."""
    problem: Message | None = None
    """Why MLflow is behind, if it is."""


class FineTuneResults(Results):
    checkpoint_uri: StoredUri | None = None
    """The latest complete checkpoint."""
    data: DataSummary | None = None
    """What became of the rows."""
    metrics: Metrics | None = None
    """Losses and speed."""
    model_uri: StoredUri | None = None
    """The verified export: a PEFT or transformers folder with the weights that scored evalLoss."""
    base_model_uri: StoredUri | None = None
    """The model that the adapter belongs on, if that is a folder and not on the Hub."""
    merged_model_uri: StoredUri | None = None
    """With output.merge: the adapter merged into its base, as a verified transformers folder."""
    stopped_early: bool | None = None
    """Whether training.earlyStopping ended the run."""
    mlflow: Tracked | None = None
    """What became of tracking.mlflow."""

    @property
    def complete(self) -> bool:
        return self.model_uri is not None

    @property
    def model(self) -> Upstream | None:
        return Upstream.of(self.model_uri, self.base_model_uri, self.merged_model_uri)

    @property
    def saved(self) -> object:
        return self.checkpoint_uri

    def describe(self) -> str:
        parts = []
        if self.progress and self.progress.total:
            parts.append(f"Step {self.progress.completed} of {self.progress.total}.")
        if (metrics := self.metrics) and metrics.base_eval_loss is not None:
            best = "" if metrics.eval_loss is None else f"{metrics.eval_loss:.4f}, "
            parts.append(f"Eval loss {best}{metrics.base_eval_loss:.4f} before training.")
        if self.checkpoint_uri:
            parts.append(f"Checkpoint: {self.checkpoint_uri}")
        if self.model_uri:
            parts.append(f"Model: {self.model_uri}")
        return " ".join(parts) or "The driver is running."


class FineTuneStatus(FineTuneResults, Status):
    pass


FINE_TUNE_JOB = Kind(
    name="FineTuneJob",
    plural="finetunejobs",
    short_names=("ftj", "finetune"),
    description="Fine-tunes a Hugging Face language model, and exports the verified result.",
    spec=FineTuneSpec,
    results=FineTuneResults,
    status=FineTuneStatus,
    columns=(Column("Eval Loss", "number", ".status.metrics.evalLoss"),),
)
