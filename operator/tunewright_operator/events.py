"""Which changes of status are worth an Event."""

from datetime import datetime

from tunewright_api.base import Json
from tunewright_api.status import Phase, Status, shorten
from tunewright_operator.policies.startup import OBSTACLES

_ROUTINE_WAITS = ("Launching", "Resuming", "Retrying")


def events_for(owner: Json, before: Status, after: Status, now: datetime) -> list[Json]:
    """One for each new warning, each new phase or reason, and each quarter of the work."""
    events = [
        _event(owner, "Warning", warning.reason, warning.message, now)
        for warning in after.warnings or ()
        if warning not in (before.warnings or ())
    ]
    if _milestone(before) != _milestone(after):
        trouble = (
            after.phase is Phase.FAILED
            or after.reason in OBSTACLES
            or (after.phase is Phase.PENDING and after.reason not in _ROUTINE_WAITS)
        )
        kind = "Warning" if trouble else "Normal"
        events.append(_event(owner, kind, after.reason, after.message, now))
    return events


def _event(owner: Json, kind: str, reason: str, message: str, now: datetime) -> Json:
    metadata = owner["metadata"]
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{metadata['name']}-", "namespace": metadata["namespace"]},
        "involvedObject": {
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            **{field: metadata[field] for field in ("namespace", "name", "uid")},
        },
        "type": kind,
        "reason": reason,
        "message": shorten(message, 1024),
        "source": {"component": "tunewright"},
        "count": 1,
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
    }


def _milestone(status: Status) -> tuple[Phase, str, int]:
    return status.phase, status.reason, status.progress.percent // 25 if status.progress else 0
