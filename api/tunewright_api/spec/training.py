"""The settings that decide what is learnt. Hardware is in `compute`, and changes none of it."""

from typing import Annotated, Literal, Self

from pydantic import Field

from tunewright_api.base import Json, Section
from tunewright_api.conditions import has, when
from tunewright_api.rules import Rule, exclusive, forbids
from tunewright_api.spec.objective import (
    GENERATIONS,
    LEARNING_RATES,
    Classification,
    Grpo,
    Preference,
    Rollout,
)
from tunewright_api.spec.pod import ObjectName
from tunewright_api.spec.source import Count

Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
ModuleName = Annotated[str, Field(min_length=1, max_length=256)]

_USUAL_WIDTH = 768

ALTERNATIVES = (("epochs", "maxSteps"), ("lora.alpha", "lora.alphaRatio"))
"""Pairs of settings that say one thing in two ways."""
DURATION_AND_CADENCE = (
    "epochs",
    "maxSteps",
    "earlyStopping",
    "evalEverySteps",
    "checkpointEverySteps",
    "checkpointEverySeconds",
    "keepCheckpoints",
    "logEverySteps",
)
"""What a job does not inherit from a sweep, whose trials are mostly short."""


class Lora(Section):
    rank: Annotated[int, Field(ge=1, le=4096)] = 16
    """The LoRA rank (r)."""
    alpha: Positive | None = None
    """The LoRA alpha. The update is scaled by alpha / rank. Unset: alphaRatio times rank."""
    alpha_ratio: Positive | None = None
    """Alpha as a multiple of rank. Unset: 2."""
    dropout: Share = 0.0
    """Dropout on the input of the LoRA layers."""
    target_modules: Annotated[list[ModuleName], Field(min_length=1, max_length=256)] | None = None
    """The modules to adapt, such as q_proj. Unset, or [all-linear]: every linear layer of the
    language model except the LM head, and a mixture of experts' router and routed experts."""
    target_experts: bool = False
    """Also adapt the routed experts of a mixture of experts. This takes much more memory, and vLLM
    can then serve only the merged model."""
    dora: bool = False
    """Use DoRA, which also trains the magnitude of each adapted weight. Steps take longer."""

    rules = (exclusive("alpha", "alphaRatio"),)

    @property
    def named_targets(self) -> list[str] | None:
        """None for the default, which peft calls all-linear."""
        return None if self.target_modules == ["all-linear"] else self.target_modules

    @property
    def effective_alpha(self) -> float:
        return self.alpha or (self.alpha_ratio or 2) * self.rank


class Adam(Section):
    beta1: Share = 0.9
    """The decay rate of the first moment estimate."""
    beta2: Share = 0.999
    """The decay rate of the second moment estimate."""
    epsilon: Positive = 1e-8
    """Added to the denominator for numerical stability."""


class EarlyStopping(Section):
    patience: Count = 3
    """Stop after this many consecutive evaluations without improvement."""
    min_delta: Annotated[float, Field(ge=0)] = 0.0
    """The minimum decrease in eval loss that counts as an improvement."""


class Training(Section):
    from_sweep: ObjectName | None = None
    """A HyperSweep in the same namespace. This job waits for it, and inherits from its best.config
    every setting that is not set here."""
    method: Literal["lora", "full"] = "lora"
    """lora trains an adapter; full is full fine-tuning."""
    lora: Lora = Lora()
    """The LoRA configuration."""
    train_vision: bool = False
    """For rows with images: also train the vision tower and the projector. If false they are
    frozen, and each image's features are computed once."""
    preference: Preference | None = None
    """The settings of the objectives dpo, orpo and kto."""
    rollout: Rollout | None = None
    """For grpo and distill: how each step's answers are sampled."""
    grpo: Grpo | None = None
    """The settings of the objective grpo."""
    classification: Classification | None = None
    """The settings of the objective classification."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The peak learning rate. Unset, for lora and for full: 0.0002 and 0.00002 under sft, 0.00005
    and 0.000001 under dpo, kto and grpo, 0.00008 and 0.000008 under orpo, and 0.0001 and 0.00001
    under distill. Under classification they are 0.0005 and 0.00005 for a hidden size of 768, and
    go by its inverse, up to twice as much."""
    scheduler: Literal["linear", "cosine", "constant"] = "linear"
    """The learning rate schedule after warmup."""
    warmup_steps: Annotated[int, Field(ge=0, le=2**31 - 1)] | None = None
    """Warmup steps, over which the learning rate rises from zero. Unset: none, or under
    classification a tenth of the steps."""
    adam: Adam = Adam()
    """Settings of the AdamW optimizer."""
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.0
    """AdamW weight decay. It does not apply to biases and normalization layers."""
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    """The gradient clipping norm. 0 disables clipping."""
    batch_size: Count = 16
    """The global batch size: rows per optimizer step, over all workers. Under grpo and distill, a
    row is a prompt with all its answers."""
    epochs: Count | None = None
    """The number of epochs. If neither epochs nor maxSteps is set: 1. Under classification, as
    many as make 2,000 steps, from 2 to 10."""
    max_steps: Count | None = None
    """The number of optimizer steps, instead of epochs."""
    eval_every_steps: Count | None = None
    """Steps between evaluations. Unset: once per epoch. The last step is always evaluated."""
    early_stopping: EarlyStopping | None = None
    """Stop when the eval loss stops improving. Unset: no early stopping."""
    checkpoint_every_steps: Count | None = None
    """Steps between checkpoints. They are also saved by time, at each best eval loss and at the
    end."""
    checkpoint_every_seconds: Count = 600
    """Seconds between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=1, le=1000)] = 2
    """How many recent checkpoints to keep, in addition to the one with the best eval loss."""
    log_every_steps: Count = 10
    """Steps between entries in metrics.jsonl. At the default, a run of fewer than 500 steps logs
    more often: every step, or enough for 50 entries."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The compute dtype for mixed precision. auto is bf16 on GPUs that support it, and otherwise
    fp32. Trainable parameters always stay in fp32."""
    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 42
    """The seed for data order, adapter initialization and dropout."""

    rules = (
        exclusive("epochs", "maxSteps"),
        forbids(
            has("lora") & when("method", "==", "full"),
            "full fine-tuning has no adapter; remove lora or method",
            "lora",
        ),
        Rule(
            "!has(self.warmupSteps) || !has(self.maxSteps) || self.warmupSteps < self.maxSteps",
            lambda training: (
                not training.max_steps or (training.warmup_steps or 0) < training.max_steps
            ),
            "warmup would last the entire run; make warmupSteps smaller than maxSteps",
            field="warmupSteps",
        ),
    )

    @property
    def peak_learning_rate(self) -> float:
        return self.learning_rate or LEARNING_RATES["sft"][self.method]

    def under(self, objective: str, width: int | None = None) -> Self:
        """With that objective's defaults, for a model of that hidden size."""
        if objective == "sft":
            return self
        if objective == "classification":
            usual = width and LEARNING_RATES[objective][self.method] * min(2, _USUAL_WIDTH / width)
            return self.replace(
                learning_rate=self.learning_rate or (usual and float(f"{usual:.2g}")),
                classification=self.classification or Classification(),
            )
        rate = self.learning_rate or LEARNING_RATES[objective][self.method]
        if objective not in GENERATIONS:
            return self.replace(learning_rate=rate, preference=self.preference or Preference())
        rollout = self.rollout or Rollout()
        count = rollout.num_generations or GENERATIONS[objective]
        return self.replace(
            learning_rate=rate,
            lora=self.lora.replace(dropout=0.0),  # which an adapter that is continued may have
            rollout=rollout.replace(num_generations=count),
            grpo=self.grpo or (Grpo() if objective == "grpo" else None),
        )

    def in_effect(self) -> Json:
        """For people to read: with the defaults spelt out, and no adapter if none is trained."""
        settings = self.to_json() | {"learningRate": self.peak_learning_rate}
        if self.method == "full":
            del settings["lora"]
        if not self.train_vision:
            del settings["trainVision"]
        return (
            settings if self.classification or self.warmup_steps else settings | {"warmupSteps": 0}
        )

    def as_written(self) -> Json:
        """Also the fields that are set to their default, since those win over a sweep's."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


def overlaid(under: Json, over: Json, prefix: str = "") -> Json:
    """Settings of `training`, without those of `under` that `over` replaces or rules out."""
    merged = dict(under)
    for name, value in over.items():
        if isinstance(value, dict):
            value = overlaid(under.get(name, {}), value, f"{prefix}{name}.")
        for pair in ALTERNATIVES:
            for path in pair if prefix + name in pair else ():
                merged.pop(path.removeprefix(prefix), None)
        merged[name] = value
    if over.get("method") == "full":
        merged.pop("lora", None)
    return merged
