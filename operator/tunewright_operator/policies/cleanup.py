"""When the RayJob of a closed attempt is deleted, and a finished job's rights and resource.

A RayJob that ends by itself is kept, since its submitter pod holds the driver's output, and
KubeRay frees its cluster. Whatever still holds hardware after a short grace is deleted anyway.
"""

from datetime import datetime, timedelta

from tunewright_operator.observed import Child, Observed, Pod, RayJob

GRACE = timedelta(seconds=90)


def delete_at(observed: Observed, job: RayJob, now: datetime) -> datetime | None:
    status = observed.status
    is_open = job.attempt >= status.attempt and status.notes.attempt_state != "Closed"
    if is_open or job.deleted_at:
        return None
    if job.attempt < status.attempt - 1:
        return now
    if job.ended:
        lingering = any(c.attempt == job.attempt and not c.deleted_at for c in _in_use(observed))
        return (job.ended_at + GRACE if job.ended_at else now) if lingering else None
    report = observed.report
    if status.completion_time and report and report.final and report.attempt == job.attempt:
        return status.completion_time + GRACE  # the driver is on its way out
    return now


def cleared(observed: Observed) -> bool:
    """Whether nothing of earlier attempts can still hold hardware or write to the run."""
    return all(job.ended for job in observed.ray_jobs) and not _in_use(observed)


def expires_at(observed: Observed) -> datetime | None:
    ttl = observed.resource.spec.run_policy.ttl_seconds_after_finished
    finished = observed.status.completion_time
    return finished + timedelta(seconds=ttl) if finished and ttl is not None else None


def overdue_at(pod: Pod) -> datetime | None:
    """When a pod that is being deleted counts as stuck, as one on a lost node is."""
    due = pod.body["metadata"].get("deletionTimestamp")
    return datetime.fromisoformat(due) + GRACE if due and pod.live else None


def _in_use(observed: Observed) -> list[Child]:
    return [*observed.ray_clusters, *(pod for pod in observed.pods if pod.live)]
