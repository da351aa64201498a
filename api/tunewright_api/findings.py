"""What a check finds. As JSON it is the resource's status."""

from collections.abc import Sequence
from statistics import median_low
from typing import Literal

from tunewright_api.base import Record
from tunewright_api.finetune import DataSummary
from tunewright_api.inference import RowCounts
from tunewright_api.status import JobWarning

Outcome = Literal["dropped", "duplicate", "truncated", "unspellable", "incomplete", "overlapping"]
UNKNOWN_TOKENS: Outcome = "unspellable"
"""As that outcome is spelt in `issues.jsonl`."""


class IssueGroup(Record):
    """The rows that have the same issue."""

    outcome: Outcome
    rows: int
    first: str
    reason: str
    """That of the first."""


class PreviewPart(Record):
    """A stretch of a row's text that is all supervised, or all context."""

    text: str
    supervised: bool
    sequence: int | None = None
    """From 1, if the row is trained as several."""


class Preview(Record):
    """A row as the model sees it, special tokens included."""

    context: str
    supervised: str
    parts: list[PreviewPart] | None = None
    """In their order, if the row is more than its context and then what is supervised."""
    source: str | None = None
    """For a row of `data.mix`: its field, such as `mix[0]`."""
    rejected: "Preview | None" = None
    """For a pair, whose chosen answer the rest shows."""
    label: bool | None = None
    """For an answer that is labelled good or bad."""

    def in_order(self) -> list[PreviewPart]:
        plain = [
            PreviewPart(text=self.context, supervised=False),
            PreviewPart(text=self.supervised, supervised=True),
        ]
        return self.parts or [part for part in plain if part.text]


class SourceSummary(Record):
    """How one source is read."""

    uri: str
    files: int
    skipped_files: list[str]
    format: str
    columns: list[str]
    unused_columns: list[str]


class Bin(Record):
    """One bar of the histogram of lengths."""

    up_to: int
    rows: int


class Lengths(Record):
    """Of the training rows, in tokens. A row of several sequences counts as its longest."""

    shortest: int
    median: int
    longest: int
    histogram: list[Bin]


class LabelCount(Record):
    """The rows of each split that have one answer."""

    label: str
    train: int
    eval: int
    test: int


class Memory(Record):
    """Of one GPU, or of a process on a CPU, in GiB."""

    device: str
    precision: str
    weights: float
    optimizer: float
    """With the gradients."""
    activations: float | None
    """Unset if the model cannot be run without weights; the total is then a lower bound.
    In inference: the longest row's KV cache, and its pass through one block."""
    sampling: float | None = None
    """Of rollouts: the KV cache, and any copy of the model. The total has the larger of this and
    the activations."""
    runtime: float
    total: float
    offloaded: float | None = None
    """In host memory, and not in the total."""
    available: float | None = None
    fits: bool | None = None
    advice: str | None = None


class Disk(Record):
    """The local disk of a worker's pod, in GiB."""

    model: float
    """0 if it is read from a volume."""
    checkpoint: float
    """On its way to or from a bucket; 0 if the output is a volume."""
    export: float
    """The same for the shards of an export."""
    images: float | None = None
    """The images' files while they are prepared, and their stored features."""
    total: float
    """The model, the images, the larger of the other two, and Ray's own files."""
    advice: str | None = None


class Stage(Record):
    """The peaks of one stage of a job, in GiB."""

    name: str
    gpu_memory: float | None
    """Of each GPU."""
    host_memory: float
    """Of a worker's pod, with all its processes and Ray."""
    disk: float


class HostMemory(Record):
    """Of a worker's pod, over all stages, in GiB."""

    total: float
    available: float
    fits: bool
    advice: str | None = None


class Resources(Record):
    """What a job of any kind needs."""

    memory: Memory
    host_memory: HostMemory
    disk: Disk
    stages: list[Stage]


class SearchSummary(Record):
    """The size of a sweep."""

    trials: int
    warning: str | None = None


class SuitePreview(Record):
    """One of `evaluation.suites`."""

    source: SourceSummary
    rows: int
    """With a prompt and a reference. A warning counts those that are left out as seen."""
    preview: list[Preview]
    """The prompts as the model sees them, each with its reference."""


class TrainingFindings(Resources):
    """What `check` finds for a FineTuneJob or a HyperSweep."""

    data: DataSummary
    preview: list[Preview]
    sources: dict[str, SourceSummary]
    lengths: Lengths
    labels: list[LabelCount] | None = None
    """If the answers are a few short texts. The commonest comes first."""
    issues: list[IssueGroup]
    steps: int
    output_size: float
    """In GiB: the most that the run directory holds of checkpoints and exports."""
    quantized_size: float | None = None
    """With `output.quantization`: the GiB of that export's weights."""
    search: SearchSummary | None = None
    suites: dict[str, SuitePreview] | None = None
    warnings: list[JobWarning] | None = None


class PromptPreview(Record):
    """One prompt, as the model sees it."""

    context: str
    """As the model sees it, special tokens included."""


class PromptLengths(Record):
    """The lengths of the prompts, in tokens."""

    shortest: int
    median: int
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "PromptLengths":
        return cls(shortest=min(lengths), median=median_low(lengths), longest=max(lengths))


class PromptFindings(Record):
    """What `check` finds for a BatchInference of an endpoint, whose tokenizer it has not."""

    rows: RowCounts
    first_error: str | None
    prompt_columns: list[str]
    columns: dict[str, str]
    """All that the input has, with their types in Parquet."""
    preview: list[PromptPreview]
    baseline_preview: list[PromptPreview] | None = None
    """The first prompts as `evaluation.baseline` gets them."""
    lengths: PromptLengths | None = None
    warnings: list[JobWarning] | None = None


class InferenceFindings(PromptFindings, Resources):
    """What `check` finds for any other BatchInference."""


class SmokeFindings(Record):
    """All that a smoke test leaves of a job."""

    smoke_test: Literal["Passed"] = "Passed"
    stages: list[str]
