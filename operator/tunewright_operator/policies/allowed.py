"""Whether a job's pods may be made: its patches apply, and the allow-lists admit the result.

The chart's own choices always pass.
"""

from dataclasses import replace
from fnmatch import fnmatchcase
from posixpath import normpath

from tunewright_api.report import Failure, Retry
from tunewright_api.resource import Resource
from tunewright_api.status import Pins
from tunewright_api.uris import Uri
from tunewright_operator import children
from tunewright_operator.children.strategic_merge import PatchError
from tunewright_operator.settings import Settings


def objection(owner: Resource, pins: Pins, settings: Settings) -> Failure | None:
    pod, allowed = owner.spec.pod, settings.allowed
    for field, endpoint in owner.spec.endpoints.items():
        if not any(_admits(pattern, endpoint.url) for pattern in allowed.endpoints):
            others = " or ".join(allowed.endpoints) or "no endpoint"
            message = f"This cluster does not allow {endpoint.url} as {field}.url. It allows"
            return Failure.of("NotAllowed", f"{message} {others}. Create a new job.", Retry.NEVER)
    for host in owner.spec.data.images.allow_hosts:
        if not _matches([each.lower() for each in allowed.image_hosts], host.lower()):
            others = " or ".join(allowed.image_hosts) or "no host"
            message = f"This cluster does not allow {host} in data.images.allowHosts. It allows"
            return Failure.of("NotAllowed", f"{message} {others}. Create a new job.", Retry.NEVER)
    if not (pod.image or pod.service_account_name or pod.patches or settings.pod_patches):
        return None
    as_installed = pod.replace(image=None, service_account_name=None, patches=[])
    try:
        asked = children.pod_specs(owner, pins, settings)
        given = children.pod_specs(
            replace(owner, spec=owner.spec.replace(pod=as_installed)), pins, settings
        )
    except PatchError as error:
        message = f"{error} Fix it; then change runPolicy.retryToken."
        return Failure.of("PatchRefused", message, Retry.NEVER)

    images = {image for spec in asked for image in spec.images}
    for image in sorted(images.difference(*(spec.images for spec in given))):
        if not _matches(allowed.images, image):
            field = "pod.image" if image == pod.image else "an image in pod.patches"
            return _refusal(field, image, allowed.images)
    patterns = [each if "/" in each else f"*/{each}" for each in allowed.service_accounts]
    for account in sorted({spec.account for spec in asked} - {spec.account for spec in given}):
        if not _matches(patterns, f"{owner.metadata.namespace}/{account}"):
            named = account == pod.service_account_name
            field = "pod.serviceAccountName" if named else "a service account in pod.patches"
            return _refusal(field, account, allowed.service_accounts)
    return None


def _matches(patterns: list[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _admits(pattern: str, url: str) -> bool:
    """Part by part, or `https://*.example.com` would admit `https://other.org/.example.com`."""
    wanted, given = Uri.parse(pattern if "://" in pattern else f"*://{pattern}"), Uri.parse(url)
    return (
        fnmatchcase(given.scheme, wanted.scheme)
        and fnmatchcase(given.root.lower(), wanted.root.lower())
        and fnmatchcase(normpath(f"/{given.path}"), f"/{wanted.path or '*'}")
    )


def _refusal(field: str, value: str, patterns: list[str]) -> Failure:
    choice = f", or set it to match {' or '.join(patterns)}" if patterns else ""
    message = (
        f"This cluster does not allow {value} as {field}. Remove the field{choice}; then change "
        "runPolicy.retryToken."
    )
    return Failure.of("NotAllowed", message, Retry.NEVER)
