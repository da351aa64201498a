"""How children are named, labelled and tied to their owner."""

import re

from tunewright_api import API_VERSION, GROUP
from tunewright_api.base import Json
from tunewright_api.resource import Resource
from tunewright_api.run import digest

KIND_LABEL = f"{GROUP}/kind"
NAME_LABEL = f"{GROUP}/name"
UID_LABEL = f"{GROUP}/uid"
ATTEMPT_LABEL = f"{GROUP}/attempt"


def stem(owner: Resource) -> str:
    """A DNS-1035 label that leaves room for an attempt within the 47 characters of a RayJob.

    The hash keeps apart names that are cut to the same prefix, one name used by several kinds,
    and a re-created resource from the children of its predecessor that are still being deleted.
    """
    name = owner.metadata.name
    prefix = re.sub("^(?=[0-9])", "job-", name.replace(".", "-"))[:30].rstrip("-")
    return f"{prefix}-{digest(owner.kind.name, name, owner.metadata.uid)[:8]}"


def ray_job(owner: Resource, attempt: int) -> str:
    return f"{stem(owner)}-a{attempt}"


def run_config_map(owner: Resource) -> str:
    return f"{stem(owner)}-run"


def report_config_map(owner: Resource) -> str:
    return f"{stem(owner)}-report"


def labels(owner: Resource, attempt: int | None = None) -> dict[str, str]:
    """None of the owner's own labels is copied: Argo CD would prune a child that had them."""
    return {
        KIND_LABEL: owner.kind.name,
        NAME_LABEL: owner.metadata.name,
        UID_LABEL: owner.metadata.uid,
        **({ATTEMPT_LABEL: str(attempt)} if attempt else {}),
    }


def metadata(owner: Resource, name: str, attempt: int | None = None) -> Json:
    reference = {
        "apiVersion": API_VERSION,
        "kind": owner.kind.name,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
    }
    return {
        "name": name,
        "namespace": owner.metadata.namespace,
        "labels": labels(owner, attempt),
        "ownerReferences": [reference],
    }


def is_owned(child: Json, owner: Resource) -> bool:
    references = child["metadata"].get("ownerReferences", [])
    return any(reference["uid"] == owner.metadata.uid for reference in references)
