"""The settings that decide what is learnt. Hardware is in `compute`, and changes none of it."""

from typing import Annotated, Literal

from pydantic import Field

from tunewright_api.base import Json, Section
from tunewright_api.rules import Rule, exclusive
from tunewright_api.spec.pod import ObjectName
from tunewright_api.spec.source import Count

Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
ModuleName = Annotated[str, Field(min_length=1, max_length=256)]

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
    """The rank of each adapter."""
    alpha: Positive | None = None
    """Adapters are scaled by alpha / rank. Unset: alphaRatio times rank."""
    alpha_ratio: Positive | None = None
    """Alpha as a multiple of rank. Unset: 2."""
    dropout: Share = 0.0
    """Dropout on the adapters' input."""
    target_modules: Annotated[list[ModuleName], Field(min_length=1, max_length=256)] | None = None
    """The layers to adapt, such as q_proj. Unset: every linear layer but the output head."""
    dora: bool = False
    """Also learn the magnitude of each adapted weight (DoRA). A step takes longer."""

    rules = (exclusive("alpha", "alpha_ratio"),)

    @property
    def effective_alpha(self) -> float:
        return self.alpha or (self.alpha_ratio or 2) * self.rank


class Adam(Section):
    beta1: Share = 0.9
    """Decay of the gradient's running mean."""
    beta2: Share = 0.999
    """Decay of the squared gradient's running mean."""
    epsilon: Positive = 1e-8
    """Added to the denominator."""


class EarlyStopping(Section):
    patience: Count = 3
    """Stop after this many evaluations in a row that bring no improvement."""
    min_delta: Annotated[float, Field(ge=0)] = 0.0
    """By how much the eval loss must fall to count as one."""


class Training(Section):
    from_sweep: ObjectName | None = None
    """A HyperSweep in this namespace. This job waits for it, and takes from its best.config every
    setting that is not written here."""
    method: Literal["lora", "full"] = "lora"
    """Which weights are trained: those of an adapter, or all."""
    lora: Lora = Lora()
    """The shape of the LoRA adapter."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The peak learning rate. Unset: 0.0002 for lora, and 0.00002 for full."""
    scheduler: Literal["linear", "cosine", "constant"] = "linear"
    """How the learning rate falls after warm-up."""
    warmup_steps: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0
    """Steps over which the learning rate rises from zero."""
    adam: Adam = Adam()
    """Settings of the AdamW optimizer."""
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.0
    """AdamW's decoupled weight decay. It leaves out biases and norms."""
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    """Clip the gradient to this norm. 0 turns clipping off."""
    batch_size: Count = 16
    """Rows per optimizer step, over all workers."""
    epochs: Count | None = None
    """Passes over the training rows. With neither epochs nor maxSteps: 1."""
    max_steps: Count | None = None
    """Optimizer steps to take, in place of epochs."""
    eval_every_steps: Count | None = None
    """Steps between evaluations. Unset: once an epoch. The last step is always evaluated."""
    early_stopping: EarlyStopping | None = None
    """Stop once the eval loss no longer falls. Unset: take every step."""
    checkpoint_every_steps: Count | None = None
    """Steps between checkpoints, besides those by time, at each best eval loss and at the end."""
    checkpoint_every_seconds: Count = 600
    """Seconds between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=1, le=1000)] = 2
    """How many of the latest checkpoints to keep, besides the one with the best eval loss."""
    log_every_steps: Count = 10
    """Steps between lines of metrics.jsonl."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The number format of the passes; auto is bf16 on GPUs that have it, else fp32. The weights
    that are trained are always kept in fp32."""
    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 42
    """Seeds the eval split, the order of rows, the adapter's first weights and dropout."""

    rules = (
        exclusive("epochs", "max_steps"),
        Rule(
            "!(has(self.lora) && has(self.method) && self.method == 'full')",
            lambda training: training.method != "full" or "lora" not in training.model_fields_set,
            "the method full trains no adapter; remove lora or method",
            field="lora",
        ),
        Rule(
            "!has(self.warmupSteps) || !has(self.maxSteps) || self.warmupSteps < self.maxSteps",
            lambda training: not training.max_steps or training.warmup_steps < training.max_steps,
            "warm-up would last the whole run; make warmupSteps smaller than maxSteps",
            field="warmupSteps",
        ),
    )

    @property
    def peak_learning_rate(self) -> float:
        return self.learning_rate or (2e-4 if self.method == "lora" else 2e-5)

    def in_effect(self) -> Json:
        """For people to read: with the defaults spelt out, and no adapter if none is trained."""
        settings = self.to_json() | {"learningRate": self.peak_learning_rate}
        if self.method == "full":
            del settings["lora"]
        return settings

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
