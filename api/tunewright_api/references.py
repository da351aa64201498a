"""What a job takes from another that it names, for the operator and the local runner alike."""

from typing import NamedTuple

from tunewright_api.finetune import FineTuneResults
from tunewright_api.spec.model import Reference
from tunewright_api.status import Phase, Status, Upstream


class Blocked(NamedTuple):
    reason: str
    message: str


def upstream_of(reference: Reference, status: Status | None) -> Upstream | Blocked:
    """`status` is that of the resource that is named, if there is one."""
    subject = f"model.from names {reference.kind} {reference.name}, which"
    if status is None:
        return Blocked("UpstreamMissing", f"{subject} is not in this namespace. Create it.")
    if status.phase is Phase.FAILED:
        return Blocked("UpstreamFailed", f"{subject} has failed ({status.reason}). Mend that job.")
    if status.phase is Phase.SUCCEEDED and isinstance(status, FineTuneResults):
        if status.merged_model_uri:
            return Upstream(model_uri=status.merged_model_uri)
        if status.model_uri:
            return Upstream(model_uri=status.model_uri, base_model_uri=status.base_model_uri)
    return Blocked("WaitingForUpstream", f"{subject} has not succeeded yet.")
