"""Cuts an object down to what a decision reads. A whole RayJob is ten times as large."""

from tunewright_api.base import Json
from tunewright_api.kinds import KINDS
from tunewright_api.report import REPORT_KEY

_METADATA = (
    *("namespace", "name", "uid", "resourceVersion", "labels", "ownerReferences"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)


def trim(body: Json) -> Json:
    """Trimming twice changes nothing."""
    kind, spec = body["kind"], body.get("spec", {})
    if kind in KINDS:
        # A write of the status ignores all other metadata.
        metadata = _only(body["metadata"], *_METADATA, "generation")
        return {**body, "metadata": metadata}
    kept = {**_only(body, "kind", "status"), "metadata": _only(body["metadata"], *_METADATA)}
    match kind:
        case "ConfigMap":
            kept["data"] = _only(body.get("data", {}), REPORT_KEY)
        case "RayJob":
            groups = spec.get("rayClusterSpec", {}).get("workerGroupSpecs", [])
            cluster = {"workerGroupSpecs": [_only(group, "groupName") for group in groups]}
            kept["spec"] = {**_only(spec, "suspend"), "rayClusterSpec": cluster}
        case "Pod":
            main = _only(spec["containers"][0], "image", "resources")
            kept["spec"] = _only(spec, "nodeName", "nodeSelector", "volumes") | {
                "containers": [main]
            }
    return kept


def _only(section: Json, *fields: str) -> Json:
    return {field: section[field] for field in fields if field in section}
