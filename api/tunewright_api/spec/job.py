"""What the spec of every kind has: hardware, pods, a place for results, and a policy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field

from tunewright_api.base import Json, Section
from tunewright_api.rules import matches
from tunewright_api.spec.compute import Compute
from tunewright_api.spec.data import Data
from tunewright_api.spec.endpoint import COMPUTATION, Endpoint
from tunewright_api.spec.evaluation import Evaluation, Requirement
from tunewright_api.spec.labels import Labels, LabelValue
from tunewright_api.spec.model import AnyReference, BaselineModel, NamedModel
from tunewright_api.spec.pod import Pod
from tunewright_api.spec.publish import Publish
from tunewright_api.spec.questions import Questions
from tunewright_api.spec.source import Count, Source
from tunewright_api.status import Upstream
from tunewright_api.uris import FolderUri

FROM_MODEL, FROM_SWEEP = "model.from", "training.fromSweep"
FROM_TRAIN, FROM_INPUT = "data.train.from", "data.input.from"
FROM_BASELINE = "evaluation.baseline.from"

RunId = Annotated[
    str,
    Field(max_length=63),
    matches(
        "[a-zA-Z0-9][-._a-zA-Z0-9]*",
        "start with a letter or digit, and use only those, '-', '_' and '.'",
    ),
]


class Output(Section):
    uri: FolderUri | None = None
    """The parent folder of the run directory: s3://, gs://, az:// or pvc://claim/path. Unset: the
    chart's defaults.outputUri, or the work directory in a local run."""
    run_id: RunId | None = None
    """Gives the run directory a stable name, so that a recreated resource resumes the same run.
    Recommended with GitOps. Unset: each resource starts a new run."""


class RunPolicy(Section):
    queue: Annotated[LabelValue, Field(min_length=1)] | None = None
    """The Kueue LocalQueue that admits each attempt. Without Kueue it has no effect."""
    labels: Labels = {}
    """Labels for each attempt's RayJob, such as kueue.x-k8s.io/priority-class."""
    backoff_limit: Annotated[int, Field(ge=0, le=1000)] = 3
    """How many crashes to retry since the last new checkpoint. Evictions do not count, and user
    errors are never retried."""
    start_deadline_seconds: Count = 1800
    """How long an attempt's pods may take to start. Time spent queued does not count."""
    active_deadline_seconds: Count | None = None
    """The time limit over all attempts. Time spent queued or suspended does not count."""
    suspend: bool = False
    """Suspend the job and delete its pods. Set it to false to resume from the last checkpoint."""
    retry_token: Annotated[str, Field(max_length=63)] = ""
    """Change this value to retry a failed job from its last checkpoint."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=2**31 - 1)] | None = None
    """Delete the resource this long after it succeeds or fails, but not before the jobs that depend
    on it have succeeded. Its results are kept. Unset: never."""


class JobSpec(Section):
    compute: Compute = Compute()
    """Workers, GPUs and other resources. Changes apply from the next attempt."""
    pod: Pod = Pod()
    """Settings for the job's pods. Changes apply from the next attempt."""
    output: Output = Output()
    """Where results are stored. Deleting the resource never deletes them."""
    run_policy: RunPolicy = RunPolicy()
    """Retries, deadlines and suspension."""

    if TYPE_CHECKING:  # each kind declares these, in its own order and with its own types

        @property
        def model(self) -> NamedModel: ...
        @property
        def data(self) -> Data | Questions: ...

    mutable: ClassVar[frozenset[str]] = frozenset({"compute", "pod", "run_policy"})
    """The sections that may be edited, since they do not change what is computed."""

    @property
    def references(self) -> dict[str, AnyReference]:
        """Every resource that this job waits for, by the field that names it."""
        models = {FROM_MODEL: self.model, FROM_BASELINE: self.baseline}
        return {field: model.from_ for field, model in models.items() if model and model.from_}

    def given(self, upstream: Upstream) -> Self:
        """With those references resolved. Raises pydantic's `ValidationError`."""
        spec = self
        if upstream.model_uri:
            spec = spec.replace(model=self.model.replace(uri=upstream.model_uri, from_=None))
        if upstream.baseline_uri and self.scoring:
            baseline = BaselineModel(uri=upstream.baseline_uri)
            spec = spec.replace(evaluation=self.scoring.replace(baseline=baseline))
        return spec

    def computation(self) -> Json:
        """What decides the result, in a form that means the same to every release."""
        aside: Json = dict.fromkeys([*self.mutable, "tracking"], True) | {"evaluation": {"require"}}
        return self.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, exclude=aside, context=COMPUTATION
        )

    @property
    def scoring(self) -> Evaluation | None:
        """The `evaluation` section, for a kind that has one."""
        return None

    @property
    def baseline(self) -> BaselineModel | None:
        return self.scoring.baseline if self.scoring else None

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        """Every one that the job sends requests to, by its field."""
        return {path: each for path, each in _parts(self) if isinstance(each, Endpoint)}

    @property
    def gates(self) -> list[Requirement]:
        return self.scoring.require if self.scoring else []

    @property
    def publishing(self) -> Publish | None:
        """The `publish` section, if it names any target."""
        return None

    @property
    def image_suffix(self) -> str:
        """What is added to the tag of the chart's image, for a job that needs more libraries."""
        return ""

    def model_uris(self) -> list[str]:
        """The folders of the models that the job reads. One on the Hub has none."""
        return self.model.uris

    @property
    def sources(self) -> dict[str, Source]:
        """Where the job's rows come from, by the name of their field under `data`."""
        return self.data.sources

    @property
    def files(self) -> dict[str, Source]:
        """The sources, and any other file that decides the result."""
        template = self.data.chat_template
        return self.sources | (template.files if template else {})

    def input_uris(self) -> list[str]:
        """Everything that the job reads from storage."""
        sources = (source.uri for source in self.files.values() if source.uri)
        images = filter(None, [self.data.images.root])
        return [*self.model_uris(), *sources, *images, *self.replaceable_inputs()]

    def replaceable_inputs(self) -> list[str]:
        """What only the scores depend on. It may change once the job has begun."""
        return [*self.scoring_files(), *(self.baseline.uris if self.baseline else ())]

    @property
    def reward_files(self) -> dict[str, str]:
        """By the name of their reward. The environment's is among them."""
        return {}

    def scoring_files(self) -> list[str]:
        """The rewards, the scorers, and the rows of the suites."""
        if self.scoring is None:
            return [*self.reward_files.values()]
        suites = self.scoring.named_suites.values()
        scorers = (scorer.uri for each in (self.scoring, *suites) for scorer in each.custom)
        return [*self.reward_files.values(), *scorers, *(suite.data.uri for suite in suites)]

    @property
    def scores_may_be_outdated(self) -> bool:
        """Whether they depend on anything that its owner may have replaced since."""
        return bool(self.replaceable_inputs() or (self.baseline and self.baseline.name))


def _parts(section: Section, prefix: str = "") -> Iterator[tuple[str, Section]]:
    """All sections within it, each with its path."""
    for name, field in type(section).model_fields.items():
        held, path = getattr(section, name, None), f"{prefix}{field.alias}"
        for number, each in enumerate(held if isinstance(held, list) else [held]):
            if isinstance(each, Section):
                yield (own := path if each is held else f"{path}[{number}]"), each
                yield from _parts(each, f"{own}.")
