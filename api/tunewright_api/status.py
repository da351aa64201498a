"""What the status of every kind has."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from itertools import chain, zip_longest
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from tunewright_api.base import Json, Record
from tunewright_api.masking import masked

MESSAGE_LIMIT = 2000
MAX_WARNINGS = 20
PUBLISHING = "Publishing"
"""The stage of a job whose result is stored."""
_WARNING_LIMIT = 1000

Reason = Annotated[str, Field(max_length=64, pattern="^[A-Z][a-zA-Z]*$")]
Message = Annotated[str, Field(max_length=MESSAGE_LIMIT), AfterValidator(masked)]
"""All free text of a report or a status, so that none of it can quote a secret."""
StoredUri = Annotated[str, Field(max_length=2048)]
Tally = Annotated[int, Field(ge=0, le=2**53)]
Figure = Annotated[float, Field(ge=0)]


class Phase(StrEnum):
    PENDING = "Pending"
    QUEUED = "Queued"
    STARTING = "Starting"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def finished(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)


class Progress(Record):
    stage: Reason
    """What the job is doing, such as PreparingData or Training."""
    completed: Tally = 0
    """Completed steps; trials for a HyperSweep; rows for a BatchInference."""
    total: Tally = 0
    """The total number of steps, trials or rows; 0 until it is known."""
    percent: Annotated[int, Field(ge=0, le=100)] = 0
    """completed as a percentage of total."""
    eta_seconds: Tally | None = None
    """An estimate of the time left."""

    @classmethod
    def of(cls, stage: str, completed: int, total: int, eta: float | None = None) -> "Progress":
        return cls(
            stage=stage,
            completed=completed,
            total=total,
            percent=100 * completed // total,
            eta_seconds=None if eta is None else round(eta),
        )


class Acceleration(Record):
    path: Annotated[str, Field(max_length=64)]
    """plain (eager PyTorch), graphs (CUDA graphs), compiled (CUDA graphs with torch.compile),
    continuous (continuous batching without graphs), packed (a classifier that predicts without
    padding) or vllm."""
    reason: Message
    """Why this path is used rather than a faster one."""


class JobWarning(Record):
    reason: Reason
    """The type of warning, in CamelCase."""
    message: Message
    """What was found, and how to fix it."""

    @classmethod
    def of(cls, reason: str, message: str) -> Self:
        """With the message cut to what an Event holds. JSON has no place for a lone surrogate."""
        text = message.encode(errors="backslashreplace").decode()
        return cls(reason=reason, message=shorten(text, _WARNING_LIMIT))


def bounded(warnings: Iterable[JobWarning]) -> list[JobWarning]:
    """As many as a status holds, each once. One of every reason comes before a second of any."""
    by_reason: dict[str, list[JobWarning]] = {}
    for warning in dict.fromkeys(warnings):
        by_reason.setdefault(warning.reason, []).append(warning)
    rounds = chain.from_iterable(zip_longest(*by_reason.values()))
    kept = list(filter(None, rounds))[:MAX_WARNINGS]
    return [warning for alike in by_reason.values() for warning in alike if warning in kept]


class Interval(Record):
    value: float
    """The score over all rows."""
    low: float
    """The lower end of its 95% confidence interval, from a bootstrap over the rows."""
    high: float
    """The upper end of that interval."""

    def __str__(self) -> str:
        return f"{self.value:.4g} (95%: {self.low:.4g} to {self.high:.4g})"


class MetricScore(Interval):
    rows: Tally | None = None
    """The rows that were scored."""
    baseline: float | None = None
    """The baseline's score on the same rows."""
    unquantized: float | None = None
    """With output.quantization: the unquantized model's score on those rows. No gate reads it."""
    gain: Interval | None = None
    """The score less the baseline's, with an interval that pairs the two row by row."""
    undecided_baseline_rows: Tally | None = None
    """Rows that the baseline might have got right: its answer failed, was cut short while it could
    still be right, came from another prompt than it was trained with, or got no judge's score."""
    worst_case_gain: Interval | None = None
    """The gain with those rows counted as right, if there are any. Gates read it too."""
    unscored_rows: Tally | None = None
    """Under a scorer of your own whose worst score is not known: the answers that failed or were
    cut short, if any. No gate on it passes then."""
    unjudged_rows: Tally | None = None
    """The model's answers to which a judge gave no score, if any. They get the lowest."""


class Evidence(Record):
    rows: Tally
    """The rows that the scores are from."""
    excluded_rows: Tally = 0
    """Rows left out because the model, an ancestor or the baseline was trained on their prompts, or
    because those picked a checkpoint or a trial."""
    repeated_rows: Tally = 0
    """Rows left out because an earlier one has the same prompt."""
    unusable_rows: Tally = 0
    """Rows of the file in data.test or data.eval that give no prompt with a reference. No gate
    passes if they are more than a tenth of it."""
    seen_rows: Tally = 0
    """Such rows that were scored all the same, as when only the eval rows are held out and have
    picked the checkpoint. No gate passes then."""
    unanswered_rows: Tally = 0
    """Rows whose answer failed or was cut short."""
    answer_in_prompt: bool | None = None
    """True if the answer's column is part of the prompt. No gate passes then."""
    labels_without_rows: Annotated[str, Field(max_length=256)] | None = None
    """Under minRecall: the choices, or else the labels of the training rows, that no scored row
    has. No gate on it passes then, except in a suite."""
    baseline: StoredUri | None = None
    """The baseline's URI, or its name on the Hub."""
    preference_accuracy: MetricScore | None = None
    """Under dpo and orpo: that of the export on the held-out pairs, which a gate reads."""
    inputs: Annotated[dict[str, Annotated[str, Field(max_length=64)]], Field(max_length=320)] = {}
    """Fingerprints of the export, the baseline, the scorers, the judges and the suites' rows. If
    one changes, the job scores again."""


Scores = Annotated[dict[str, MetricScore], Field(max_length=64)]


class SuiteResults(Record):
    scores: Scores = {}
    """The result by each of the suite's metrics."""
    evidence: Evidence
    """The rows that those are from."""
    predictions_uri: StoredUri | None = None
    """The answers of the export and the baseline, and each row's scores."""


def score_name(metric: str, suite: str | None) -> str:
    return f"{suite}/{metric}" if suite else metric


class Outcome(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    INCONCLUSIVE = "Inconclusive"


class GateVerdict(Record):
    metric: Annotated[str, Field(max_length=63)]
    """The metric of this entry of evaluation.require."""
    suite: Annotated[str, Field(max_length=63)] | None = None
    """Its suite, if it names one."""
    outcome: Outcome
    """Passed, Failed or Inconclusive."""
    message: Message
    """The figures that decide it; if it is inconclusive, what would settle it."""

    @property
    def name(self) -> str:
        return score_name(self.metric, self.suite)


class Verdict(Record):
    outcome: Outcome
    """Passed if every gate has; else Failed if one has; else Inconclusive. Only Passed
    publishes."""
    rows: Tally
    """The rows that it rests on, besides those in status.suites."""
    excluded_rows: Tally = 0
    """Rows left out because either model had seen their prompts."""
    baseline: StoredUri | None = None
    """The baseline's URI, or its name on the Hub."""
    gates: Annotated[list[GateVerdict], Field(max_length=16)]
    """One for each entry of evaluation.require."""

    def __str__(self) -> str:
        gates = (f"{gate.name} {gate.outcome.lower()}: {gate.message}" for gate in self.gates)
        return " ".join([f"{self.outcome} on {self.rows:,} rows.", *gates])


class Upstream(Record):
    model_uri: StoredUri | None = None
    """The model exported by the job in model.from."""
    base_model_uri: StoredUri | None = None
    """The folder of its base model, if it is an adapter."""
    training: Json | None = None
    """The best.config of the sweep in training.fromSweep."""
    sweep_uri: StoredUri | None = None
    """That sweep's run directory, for a job with evaluation, which leaves its eval rows out."""
    predictions_uri: StoredUri | None = None
    """The output of the BatchInference in data.train.from or data.input.from."""
    baseline_uri: StoredUri | None = None
    """The model exported by the job in evaluation.baseline.from."""
    baseline_base_uri: StoredUri | None = None
    """The folder of its base model, if it is an adapter."""
    teacher_uri: StoredUri | None = None
    """The model exported by the job in teacher.from."""
    teacher_base_uri: StoredUri | None = None
    """The folder of its base model, if it is an adapter."""

    @classmethod
    def of(cls, model: str | None, base: str | None, merged: str | None) -> Self | None:
        if merged:
            return cls(model_uri=merged)
        return cls(model_uri=model, base_model_uri=base) if model else None


class Usage(Record):
    requests: Tally = 0
    """The requests that were answered."""
    input_tokens: Tally = 0
    """The tokens of their prompts, as the server counts them."""
    output_tokens: Tally = 0
    """The tokens of their answers, with any reasoning."""

    def __add__(self, other: Self) -> Self:
        return self.replace(**{name: own + getattr(other, name) for name, own in self})


class Results(Record):
    """The part of a status that the job itself reports. Each kind adds its own fields."""

    run_uri: StoredUri | None = None
    """The run directory."""
    progress: Progress | None = None
    """The job's progress."""
    acceleration: Acceleration | None = None
    """The execution path that compute.acceleration resulted in."""
    warnings: Annotated[list[JobWarning], Field(max_length=MAX_WARNINGS)] | None = None
    """Input that is valid but probably a mistake, such as a column missing from the prompt."""
    score: float | None = None
    """With evaluation: the score of selectBy, or else of the first metric."""
    scores: Scores | None = None
    """With evaluation: the result by each metric. An export is loaded afresh for this."""
    calibration_error: Figure | None = None
    """For answers with a confidence, under a metric that compares labels: the expected calibration
    error on the scored rows, over 15 bins. 0 is best."""
    evidence: Evidence | None = None
    """With evaluation: the rows and the inputs that the scores are from."""
    suites: Annotated[dict[str, SuiteResults], Field(max_length=16)] | None = None
    """With evaluation.suites: the results of each, by its name."""
    predictions_uri: StoredUri | None = None
    """With a baseline: the answers of the model and the baseline, and each row's scores."""
    verdict: Verdict | None = None
    """With evaluation.require: what the gates have decided."""
    usage: Annotated[dict[str, Usage], Field(max_length=1024)] | None = None
    """With an endpoint: what each model was asked over all attempts, by its name."""

    def export(self, *, merged: bool) -> Upstream | None:
        """The unquantized model. With `merged`, the merged one if there is any."""
        return None

    @property
    def model(self) -> Upstream | None:
        """The one that is scored and published, and that answers for another job."""
        return self.export(merged=True)

    @property
    def complete(self) -> bool:
        """Whether everything that success promises is there."""
        return self.model is not None

    @property
    def saved(self) -> object:
        """Stands for the work that a new attempt need not do again. None while there is none."""
        return None

    def at_stage(self, stage: str) -> Self:
        progress = self.progress or Progress(stage=stage)
        return self.replace(progress=progress.replace(stage=stage))

    def at_rest(self) -> Self:
        """Without what holds only while a driver works."""
        return self

    def known(self) -> dict[str, object]:
        """The fields that replace what an earlier report said. An empty list clears warnings."""
        known = {name: value for name, value in self if value is not None}
        return known | ({"warnings": None} if self.warnings == [] else {})

    def describe(self) -> str:
        """These results in one line, for the status message."""
        return ""

    def all_scores(self) -> dict[str, MetricScore]:
        """Those of the job's own rows, and then the suites', as in general/chrF."""
        return (self.scores or {}) | {
            score_name(metric, name): score
            for name, suite in (self.suites or {}).items()
            for metric, score in suite.scores.items()
        }

    def describe_scores(self) -> list[str]:
        """A sentence for each of the first few."""
        return [
            f"{name} {each}{'' if each.baseline is None else f', baseline {each.baseline:.4g}'}."
            for name, each in list(self.all_scores().items())[:3]
        ]


class Condition(Record):
    type: Reason
    """Ready (true once succeeded), Reconciling or Stalled (true once failed)."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: Reason
    """The job's reason."""
    message: Message
    """The job's message."""
    observed_generation: int
    """The generation that the condition describes."""
    last_transition_time: datetime
    """When the condition's status last changed."""


class Pins(Record):
    output_uri: StoredUri
    """The parent folder of the run directory."""
    cpu_image: str
    """The chart's image for jobs without GPUs."""
    cuda_image: str
    """The chart's image for jobs with GPUs."""
    release: str | None = None
    """The operator's release. An attempt under another one takes the chart's images afresh."""
    upstream: Upstream | None = None
    """The results of the jobs that this one depends on."""
    only_publish: bool | None = None
    """True for an attempt that has only publishing left, which gets no workers and no GPU."""


class Ledger(Record):
    pins: Pins | None = None
    """Defaults pinned at the start of the run, so that a chart upgrade does not change them."""
    attempt_state: Literal["Closed", "Recorded", "Launched"] = "Closed"
    """An attempt is Recorded before its RayJob is created, and Closed before that is deleted."""
    sequence: Tally = 0
    """The sequence number of the last report received from this attempt."""
    crashes: Tally = 0
    """Crashes since the last new checkpoint."""
    evictions: Tally = 0
    """Attempts lost to evicted or rejected pods since the last new checkpoint."""
    not_before: datetime | None = None
    """The earliest start time of the next attempt."""
    active_seconds: Tally = 0
    """Active time accumulated before activeSince."""
    active_since: datetime | None = None
    """When the deadline timer last started; unset while it is paused."""
    retry_token: str = ""
    """The last runPolicy.retryToken seen."""


class Status(Results):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    phase: Phase = Phase.PENDING
    """The job's lifecycle phase."""
    reason: Reason = "Created"
    """The CamelCase reason for the current phase."""
    message: Message = ""
    """A human-readable explanation; after a failure, the cause and the fix."""
    attempt: Tally = 0
    """The number of attempts so far. Each has its own RayJob."""
    start_time: datetime | None = None
    """When the first attempt began."""
    completion_time: datetime | None = None
    """When the job succeeded or failed."""
    reused: bool | None = None
    """True if the run directory already had the result, so that the job was not run again."""
    conditions: list[Condition] = []
    """Standard conditions, for kubectl wait, Flux and kstatus."""
    ledger: Ledger | None = None
    """The operator's bookkeeping for attempts and deadlines. It is removed on success."""

    @property
    def notes(self) -> Ledger:
        return self.ledger or Ledger()

    def noting(self, **changes: object) -> Self:
        """A copy with some fields of the ledger replaced."""
        return self.replace(ledger=self.notes.replace(**changes))


def shorten(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Cut out the middle: causes tend to come first, and fixes last.

    A text that is too long is masked first, since half of a secret would not be recognized.
    """
    if len(text) <= limit or len(text := masked(text)) <= limit:
        return text
    half = (limit - 5) // 2
    return f"{text[:half]} ... {text[-half:]}"
