"""What a job takes from others that it names, for the operator and the local runner alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from tunewright_api.finetune import FROM_TEACHER, FineTuneSpec
from tunewright_api.inference import InferenceResults
from tunewright_api.report import Failure, Retry
from tunewright_api.spec.job import FROM_BASELINE, FROM_MODEL, FROM_SWEEP, JobSpec
from tunewright_api.spec.model import AnyReference
from tunewright_api.status import Phase, Status, Upstream
from tunewright_api.sweep import SweepResults


class Blocked(NamedTuple):
    reason: str
    message: str


def gather(spec: JobSpec, statuses: Mapping[Any, Status]) -> Upstream | Blocked | Failure:
    """`statuses` are those of the named resources that exist."""
    found: dict[str, object] = {}
    for field, reference in spec.references.items():
        part = upstream_of(reference, statuses.get(reference), field)
        if isinstance(part, Blocked):
            return part
        if field == FROM_MODEL and isinstance(spec, FineTuneSpec):  # never quantized weights
            part = statuses[reference].export(merged=not spec.model.continue_adapter) or part
        if field == FROM_SWEEP and (problem := _of_another_objective(spec, statuses[reference])):
            return Failure.of("SettingsInvalid", problem, Retry.NEVER)
        if field == FROM_SWEEP and isinstance(spec, FineTuneSpec) and spec.evaluation:
            part = part.replace(sweep_uri=statuses[reference].run_uri)
        found |= {name: value for name, value in part if value is not None}
    upstream = Upstream.model_validate(found)
    try:
        spec.given(upstream)
    except ValidationError as invalid:
        message = (
            f"The settings inherited through {FROM_SWEEP} conflict with this job's: "
            f"{invalid.errors()[0]['msg']}. The sweep's best.config is {upstream.training}."
        )
        return Failure.of("SettingsInvalid", message, Retry.NEVER)
    return upstream


def _of_another_objective(spec: JobSpec, sweep: Status) -> str | None:
    if not (isinstance(spec, FineTuneSpec) and isinstance(sweep, SweepResults) and sweep.best):
        return None
    inherits_rate = "learningRate" in sweep.best.config and not spec.training.learning_rate
    if (objective := sweep.best.objective or "sft") == spec.objective or not inherits_rate:
        return None
    return (
        f"{FROM_SWEEP} would give this {spec.objective} job a learning rate that was found for "
        f"{objective}. Set training.learningRate, or remove fromSweep."
    )


def upstream_of(
    reference: AnyReference, status: Status | None, field: str = FROM_MODEL
) -> Upstream | Blocked:
    """`status` is that of the resource that `field` names, if there is one."""
    subject = f"{field} names {reference.kind} {reference.name}, which"
    if status is None:
        return Blocked("UpstreamMissing", f"{subject} is not in this namespace. Create it.")
    if status.phase is Phase.FAILED:
        return Blocked("UpstreamFailed", f"{subject} has failed ({status.reason}). Fix that job.")
    if status.phase is Phase.SUCCEEDED and isinstance(status, InferenceResults):
        return Upstream(predictions_uri=status.output_uri)
    if status.phase is Phase.SUCCEEDED and (model := status.model):
        if field == FROM_BASELINE:
            return Upstream(baseline_uri=model.model_uri, baseline_base_uri=model.base_model_uri)
        if field == FROM_TEACHER:
            model = status.export(merged=True) or model
            return Upstream(teacher_uri=model.model_uri, teacher_base_uri=model.base_model_uri)
        if field == FROM_SWEEP and isinstance(status, SweepResults) and status.best:
            return Upstream(training=status.best.config)
        return model
    return Blocked("WaitingForUpstream", f"{subject} has not succeeded yet.")
