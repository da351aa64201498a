"""Whether the chart's allow-lists admit what a job names. The chart's own choices always pass."""

from fnmatch import fnmatchcase

from tunewright_api.report import Failure, Retry
from tunewright_api.resource import Resource
from tunewright_operator.settings import Allowed


def objection(owner: Resource, allowed: Allowed) -> Failure | None:
    image, account = owner.spec.pod.image, owner.spec.pod.service_account_name
    if image and not _matches(allowed.images, image):
        return _refusal("pod.image", image, allowed.images)
    in_namespace = f"{owner.metadata.namespace}/{account}"
    patterns = [each if "/" in each else f"*/{each}" for each in allowed.service_accounts]
    if account and not _matches(patterns, in_namespace):
        return _refusal("pod.serviceAccountName", account, allowed.service_accounts)
    return None


def _matches(patterns: list[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _refusal(field: str, value: str, patterns: list[str]) -> Failure:
    choice = f", or set it to match {' or '.join(patterns)}" if patterns else ""
    message = (
        f"This cluster does not allow {value} as {field}. Remove the field{choice}; then change "
        "runPolicy.retryToken."
    )
    return Failure.of("NotAllowed", message, Retry.NEVER)
