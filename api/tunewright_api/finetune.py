"""FineTuneJob: train a model on a data set, and export the result."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from tunewright_api.base import Json, Record
from tunewright_api.conditions import Condition, any_of, has, is_true, not_empty, when
from tunewright_api.kind import SCORE, Column, Kind
from tunewright_api.rules import Rule, forbids
from tunewright_api.spec import objective_rules, reward_rules
from tunewright_api.spec.data import Data
from tunewright_api.spec.evaluation import REWARD, Requirement, TrainingEvaluation
from tunewright_api.spec.job import FROM_SWEEP, FROM_TRAIN, JobSpec, Output
from tunewright_api.spec.model import AnsweringModel, AnyReference, ModelSource, Reference
from tunewright_api.spec.objective import ObjectiveName, Rollout
from tunewright_api.spec.publish import Publish, Published
from tunewright_api.spec.rewards import ENVIRONMENT, EnvironmentSpec, Reward
from tunewright_api.spec.tracking import Tracking
from tunewright_api.spec.training import Training, overlaid
from tunewright_api.status import Figure, Message, Results, Status, StoredUri, Tally, Upstream

CONTINUES, MERGES = is_true("model.continueAdapter"), is_true("output.merge")
FROM_TEACHER = "teacher.from"
_QUANTIZES = has("output.quantization")
FULL = when("training.method", "==", "full")
_CLASSIFIES = when("objective", "==", "classification")


class FineTuneOutput(Output):
    merge: bool = False
    """Also export the adapter merged into its base model, at status.mergedModelUri."""
    dtype: Literal["bf16", "fp16", "fp32"] | None = None
    """The dtype of a merged or fully fine-tuned model; an adapter stays in fp32. Unset: fp32 for
    full fine-tuning, and training.precision for a merged model."""
    quantization: Literal["fp8", "int8", "int4", "gguf"] | None = None
    """Also export a quantized model, which is then the one that is scored, gated and published:
    fp8, int8 or int4 in the format of compressed-tensors, for vLLM, or gguf (Q8_0), for llama.cpp
    and Ollama. An adapter is merged first, as with merge."""

    @property
    def is_whole(self) -> bool:
        """Whether an adapter is to be merged."""
        return self.merge or bool(self.quantization)


def dtype_needs_a_model(*may_be_full: Condition) -> Rule:
    return forbids(
        has("output.dtype")
        & ~any_of(MERGES, _QUANTIZES, FULL, has("training.fromSweep"), _CLASSIFIES, *may_be_full),
        "dtype applies to a merged or fully fine-tuned model; set merge, or remove dtype",
        "output.dtype",
    )


class FineTuneSpec(JobSpec):
    output: FineTuneOutput = FineTuneOutput()
    """Where results are stored. Deleting the resource never deletes them."""
    objective: ObjectiveName = "sft"
    """What training minimizes. sft is supervised fine-tuning. dpo and orpo learn from pairs of a
    chosen and a rejected answer, and kto from answers labelled good or bad. grpo learns
    from rewards on the model's own answers, and distill from a teacher that grades them."""
    model: ModelSource
    """The model to start from."""
    teacher: AnsweringModel | None = None
    """For distill: the model that grades each token of the student's answers. It must have the
    student's vocabulary. Each training process holds all of it."""
    data: Data
    """The dataset, its format and its splits."""
    rewards: Annotated[list[Reward], Field(max_length=16)] = []
    """For grpo: an answer's reward is the weighted sum of these. Their code runs in the job."""
    environment: EnvironmentSpec | None = None
    """For grpo: tools that the model calls over several turns, in training and in evaluation."""
    training: Training = Training()
    """The training method and hyperparameters."""
    evaluation: TrainingEvaluation | None = None
    """Scores the export's answers against a baseline's, on the test rows or else the eval rows."""
    tracking: Tracking = Tracking()
    """Experiment tracking, in addition to metrics.jsonl in the run directory."""
    publish: Publish = Publish()
    """Where the model goes once it is verified and evaluation.require holds: the quantized model
    with output.quantization, the merged one with output.merge, and else the export as it is.
    Changes apply from the next attempt."""

    mutable: ClassVar[frozenset[str]] = JobSpec.mutable | {"publish"}

    rules: ClassVar[tuple[Rule, ...]] = (
        forbids(
            has("publish.mlflow") & ~has("tracking.mlflow"),
            "the registry is that of the tracking server; set tracking.mlflow.trackingUri",
            "publish.mlflow",
        ),
        forbids(
            has("model.quantization") & FULL,
            "quantized weights cannot be trained; use training.method lora, or remove quantization",
            "model.quantization",
        ),
        forbids(
            has("model.quantization") & when("compute.strategy", "!=", "ddp"),
            "a quantized model cannot be sharded; use ddp, or remove model.quantization",
            "compute.strategy",
        ),
        forbids(
            MERGES & FULL, "full fine-tuning has no adapter to merge; remove merge", "output.merge"
        ),
        forbids(
            when("compute.gpusPerModel", "!=", 1),
            "gpusPerModel applies only to a BatchInference; to shard a model, set strategy fsdp",
            "compute.gpusPerModel",
        ),
        forbids(
            CONTINUES & any_of(FULL, has("training.lora"), not_empty("model.addTokens")),
            "the adapter keeps its shape; remove training.lora, training.method and "
            "model.addTokens, or continueAdapter",
            "model.continueAdapter",
        ),
        dtype_needs_a_model(),
        *objective_rules.OF_A_JOB,
        *reward_rules.OF_A_JOB,
    )

    @property
    def scoring(self) -> TrainingEvaluation | None:
        if (settings := self.evaluation) is None or not self.reward_scores:
            return settings if settings and settings.names else None
        if "max_new_tokens" in (generation := settings.generation).model_fields_set:
            return settings
        most = max(generation.max_new_tokens, (self.training.rollout or Rollout()).max_new_tokens)
        return settings.replace(generation=generation.replace(max_new_tokens=most))

    @property
    def gates(self) -> list[Requirement]:
        return self.evaluation.require if self.evaluation else []

    @property
    def publishing(self) -> Publish | None:
        return self.publish if self.publish.essentials() else None

    @property
    def references(self) -> dict[str, AnyReference]:
        sweep = self.training.from_sweep
        named = {
            FROM_SWEEP: Reference(kind="HyperSweep", name=sweep) if sweep else None,
            FROM_TRAIN: self.data.train.from_,
            FROM_TEACHER: self.teacher.from_ if self.teacher else None,
        }
        return super().references | {field: each for field, each in named.items() if each}

    def given(self, upstream: Upstream) -> Self:
        spec = super().given(upstream)
        if upstream.teacher_uri:
            spec = spec.replace(teacher=AnsweringModel(uri=upstream.teacher_uri))
        if upstream.predictions_uri:
            train = self.data.train.replace(uri=upstream.predictions_uri, from_=None)
            spec = spec.replace(data=self.data.replace(train=train))
        if upstream.training is None:
            return spec
        training = overlaid(upstream.training, self.training.as_written()) | {"fromSweep": None}
        return self.model_validate(spec.essentials() | {"training": training})

    def model_uris(self) -> list[str]:
        return [*super().model_uris(), *(self.teacher.uris if self.teacher else ())]

    @property
    def reward_files(self) -> dict[str, str]:
        own = {each.shown: each.uri for each in self.rewards if each.uri}
        return own | ({ENVIRONMENT: self.environment.uri} if self.environment else {})

    @property
    def reward_scores(self) -> list[str]:
        """The names of the scores that the rewards give."""
        return [REWARD, *self.reward_files] if self.rewards or self.environment else []

    def computation(self) -> Json:
        is_usual = self.objective != "classification" and not self.training.from_sweep
        if self.training.warmup_steps == 0 and is_usual:  # a default that is spelt out
            return self.replace(training=self.training.replace(warmup_steps=None)).computation()
        written = {"training": self.training.as_written()} if self.training.from_sweep else {}
        found = self._with_written_limit(super().computation()) | written
        return {name: part for name, part in found.items() if (name, part) != ("evaluation", {})}

    def essentials(self) -> Json:
        return self._with_written_limit(super().essentials())

    def _with_written_limit(self, found: Json) -> Json:
        """With rewards, a maxNewTokens that is written differs from none, even at its default."""
        generation = self.evaluation.generation if self.evaluation and self.reward_scores else None
        if generation and "max_new_tokens" in generation.model_fields_set:
            section = found.setdefault("evaluation", {}).setdefault("generation", {})
            section["maxNewTokens"] = generation.max_new_tokens
        return found


class SourceRows(Record):
    uri: StoredUri
    """The source's URI."""
    train_rows: Tally
    """Its rows in one epoch, after repeat."""


class DataSummary(Record):
    train_rows: Tally
    """Rows in the training split. A row that data.mix repeats counts each time."""
    eval_rows: Tally
    """Rows in the eval split."""
    test_rows: Tally | None = None
    """Rows in the test split, if there is one."""
    dropped_rows: Tally
    """Dropped rows. data/issues.jsonl in the run directory has the line and reason for each."""
    duplicate_rows: Tally | None = None
    """With dedupe: rows left out because an earlier one is the same, if any."""
    truncated_rows: Tally
    """Rows truncated to maxLength or maxTargetLength."""
    unspellable_rows: Tally | None = None
    """Rows with unknown tokens (characters missing from the tokenizer's vocabulary), if any."""
    incomplete_rows: Tally | None = None
    """Rows with a message, reasoning or tools that the chat template drops or changes, if any."""
    overlapping_rows: Tally | None = None
    """Eval and test rows that are also in the training data, if any. They make the loss look too
    good. With concatenate, this counts documents, not blocks."""
    supervised_tokens: Tally
    """Tokens that contribute to the loss in one epoch."""
    images: Tally | None = None
    """Distinct images in all splits, if there are any."""
    scaled_images: Tally | None = None
    """Of those: the ones that have more pixels than the model is given."""
    image_tokens: Tally | None = None
    """Tokens that images take in one epoch."""
    sources: Annotated[list[SourceRows], Field(max_length=17)] | None = None
    """With data.mix: the training rows from data.train, and from each source in the list."""


class PreferenceMetrics(Record):
    preference_accuracy: Figure | None = None
    """Under dpo and orpo: the share of pairs whose chosen answer has the higher reward. This and
    the next four are from the best checkpoint's evaluation, or without one from the latest step."""
    reward_margin: float | None = None
    """The mean reward of the chosen answers, less that of the rejected ones."""
    chosen_logprob: float | None = None
    """The mean log-probability of a chosen answer. Under kto, those are the good ones."""
    rejected_logprob: float | None = None
    """The mean log-probability of a rejected answer."""
    base_chosen_logprob: float | None = None
    """Under dpo and kto: chosenLogprob before training, on the same rows."""
    unseen_preference_accuracy: Figure | None = None
    """Under dpo and orpo: preferenceAccuracy of the exported weights on the test pairs, or else the
    eval pairs, without those whose prompts it has seen."""


class RolloutMetrics(Record):
    reward: float | None = None
    """Under grpo: the mean reward of the latest step's answers."""
    eval_reward: float | None = None
    """The mean reward of the best checkpoint's answers to the eval rows."""
    base_eval_reward: float | None = None
    """evalReward before training."""
    answer_length: Figure | None = None
    """Under grpo and distill: the mean tokens of the latest step's answers."""
    cut_share: Figure | None = None
    """The share of those answers that reached a limit before they ended."""
    no_signal_share: Figure | None = None
    """Under grpo: the share of the latest step's prompts whose answers all got the same reward, and
    so taught nothing."""

    def of_rollouts(self) -> list[str]:
        """The latest step's in words, the reward first. The loss of grpo says nothing."""
        figures = {
            "reward {:.4g}": self.reward,
            "{:.0f} tokens an answer": self.answer_length,
            "{:.0%} cut short": self.cut_share or None,
            "{:.0%} of prompts without signal": self.no_signal_share or None,
        }
        return [words.format(value) for words, value in figures.items() if value is not None]


class Metrics(PreferenceMetrics, RolloutMetrics):
    train_loss: Figure | None = None
    """The training loss of the latest step."""
    eval_loss: Figure | None = None
    """The best eval loss so far, averaged over supervised tokens, pairs or rated answers."""
    base_eval_loss: Figure | None = None
    """The eval loss before training."""
    test_loss: Figure | None = None
    """The loss of the exported weights on the test split."""
    perplexity: Figure | None = None
    """Under sft: exp(evalLoss)."""
    tokens_per_second: Figure | None = None
    """Training throughput over all workers, excluding padding."""
    shared_token_fraction: Figure | None = None
    """The share of the training tokens that needed no computing, since another sequence of their
    micro-batch began with the same. tokensPerSecond counts them too."""


class Tracked(Record):
    run_id: Message | None = None
    """The run's ID in MLflow or W&B."""
    uri: StoredUri | None = None
    """The run's page in W&B, or the folder of its offline files or of TensorBoard's."""
    problem: Message | None = None
    """The error, if logging is failing."""


class ScoredResults(Results):
    scored_on: Literal["test", "eval"] | None = None
    """With evaluation: the split that the scores are from."""
    published: Published | None = None
    """With publish: the targets that have the model."""
    quantized_model_uri: StoredUri | None = None
    """With output.quantization: the verified quantized model, which the scores are of."""

    @property
    def model(self) -> Upstream | None:
        uri = self.quantized_model_uri
        return Upstream(model_uri=uri) if uri else self.export(merged=True)


class FineTuneResults(ScoredResults):
    checkpoint_uri: StoredUri | None = None
    """The latest complete checkpoint."""
    data: DataSummary | None = None
    """Row and token counts."""
    metrics: Metrics | None = None
    """Losses and throughput."""
    model_uri: StoredUri | None = None
    """The verified export: a PEFT or transformers folder with the weights that achieved
    evalLoss."""
    base_model_uri: StoredUri | None = None
    """The adapter's base model, if that is in storage rather than on the Hub."""
    merged_model_uri: StoredUri | None = None
    """With output.merge or trainVision: the verified model with the adapter merged in."""
    stopped_early: bool | None = None
    """Whether training.earlyStopping ended the run."""
    mlflow: Tracked | None = None
    """The state of MLflow tracking."""
    wandb: Tracked | None = None
    """The state of tracking in Weights & Biases."""
    tensorboard: Tracked | None = None
    """The state of TensorBoard's event files."""

    def export(self, *, merged: bool) -> Upstream | None:
        preferred = self.merged_model_uri if merged else None
        return Upstream.of(self.model_uri, self.base_model_uri, preferred)

    @property
    def saved(self) -> object:
        return self.checkpoint_uri

    def describe(self) -> str:
        parts = []
        if self.progress and self.progress.total:
            parts.append(f"Step {self.progress.completed} of {self.progress.total}.")
        if of_rollouts := (metrics := self.metrics or Metrics()).of_rollouts():
            parts.append(f"{', '.join(of_rollouts).capitalize()}.")
        for name, best, base in (
            ("reward", metrics.eval_reward, metrics.base_eval_reward),
            ("loss", metrics.eval_loss, metrics.base_eval_loss),
        ):
            if base is not None:
                now = "" if best is None else f"{best:.4f}, "
                parts.append(f"Eval {name} {now}{base:.4f} before training.")
        if metrics.preference_accuracy is not None:
            parts.append(f"Preference accuracy {metrics.preference_accuracy:.4g}.")
        parts += self.describe_scores()
        if self.checkpoint_uri:
            parts.append(f"Checkpoint: {self.checkpoint_uri}")
        if self.model_uri:
            parts.append(f"Model: {self.quantized_model_uri or self.model_uri}")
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
    columns=(
        Column("Reward", "number", ".status.metrics.reward", priority=1),
        Column("Eval Loss", "number", ".status.metrics.evalLoss"),
        SCORE,
    ),
)
