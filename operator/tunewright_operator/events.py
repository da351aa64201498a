"""Which changes of status are worth an Event."""

from datetime import datetime

from tunewright_api.base import Json
from tunewright_api.status import Phase, Status, shorten
from tunewright_operator.policies.startup import OBSTACLES

_ROUTINE_WAITS = ("Launching", "Resuming", "Retrying")


def event_for(owner: Json, before: Status, after: Status, now: datetime) -> Json | None:
    """One for each new phase or reason, and for each quarter of the work."""
    if _milestone(before) == _milestone(after):
        return None
    metadata = owner["metadata"]
    trouble = (
        after.phase is Phase.FAILED
        or after.reason in OBSTACLES
        or (after.phase is Phase.PENDING and after.reason not in _ROUTINE_WAITS)
    )
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{metadata['name']}-", "namespace": metadata["namespace"]},
        "involvedObject": {
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            **{field: metadata[field] for field in ("namespace", "name", "uid")},
        },
        "type": "Warning" if trouble else "Normal",
        "reason": after.reason,
        "message": shorten(after.message, 1024),
        "source": {"component": "tunewright"},
        "count": 1,
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
    }


def _milestone(status: Status) -> tuple[Phase, str, int]:
    return status.phase, status.reason, status.progress.percent // 25 if status.progress else 0
