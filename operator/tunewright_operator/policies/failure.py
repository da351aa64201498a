"""Whether a launched attempt has failed, why, and whether to try again."""

from datetime import datetime

from tunewright_api.report import RAY_OOM_KILL, Failure, Retry
from tunewright_operator.observed import Observed, Pod, RayJob


def diagnose(observed: Observed) -> Failure | None:
    """Root causes come first: a driver sees only that a worker died, and its pod knows why."""
    report = None if observed.report_predates_cluster else observed.current_report
    reported = report.failure if report else None
    if reported and reported.retry is Retry.NEVER:
        return reported
    job = observed.ray_job
    if job is None or job.deleted_at:
        deleted = "The RayJob was deleted before the job reported a result."
        return reported or _failure("RayJobDeleted", deleted, Retry.COUNTED)
    if job.held:
        return None
    pods = observed.pods + observed.gone_pods
    nodes = [pod for pod in pods if job.cluster and pod.cluster == job.cluster]
    found = (
        *(_exhausted(pod, job) for pod in nodes),
        *(_disrupted(pod, job) for pod in nodes),
        reported,
        *(_crashed(pod, job) for pod in nodes),
        _headless(observed, job),
        _ended(job),
    )
    return next(filter(None, found), None)


def _exhausted(pod: Pod, job: RayJob) -> Failure | None:
    if any(state.get("reason") == "OOMKilled" for state in pod.container_states("terminated")):
        fix = "Raise compute.memory or lower compute.microBatchSize."
        if pod.is_head and job.body["spec"].get("rayClusterSpec", {}).get("workerGroupSpecs"):
            fix = "The head has a fixed size and only prepares data; check for a very large row."
        return _failure(
            "OutOfMemory",
            f"Pod {pod.name} exceeded its memory limit of {pod.limit('memory')} (host memory, not "
            f"the GPU's). {fix}",
            Retry.NEVER,
        )
    cause = pod.status.get("message", "")
    if pod.status.get("reason") == "Evicted" and "ephemeral" in cause:
        return _failure(
            "OutOfDisk",
            f"Pod {pod.name} was evicted: {cause} Its disk limit is "
            f"{pod.limit('ephemeral-storage') or 'unset'}; raise compute.ephemeralStorage.",
            Retry.COUNTED if "node was low" in cause else Retry.NEVER,  # another node may do
        )
    return None


def _disrupted(pod: Pod, job: RayJob) -> Failure | None:
    if target := pod.condition("DisruptionTarget", "True"):
        cause = target.get("message") or target.get("reason")
        return _failure("Evicted", f"Pod {pod.name} was evicted: {cause}", Retry.FREE)
    # KubeRay deletes pods too: those that have died, and all of them once the job has ended.
    if (asked := pod.deleted_at) and not _died(pod) and _before_end(asked, job):
        return _failure("Evicted", f"Pod {pod.name} was deleted.", Retry.FREE)
    return None


def _crashed(pod: Pod, job: RayJob) -> Failure | None:
    if job.ended or not (end := _died(pod)):
        return None
    detail = end.get("message") or end.get("reason", "")
    message = f"Pod {pod.name} stopped with exit code {end['exitCode']}. {detail}"
    return _failure("PodCrashed", message, Retry.COUNTED)


def _headless(observed: Observed, job: RayJob) -> Failure | None:
    """A head that went while nobody watched. KubeRay would hold the workers for hours."""
    heads = [pod for pod in observed.pods if pod.is_head and pod.attempt == job.attempt]
    if job.state == "Running" and not heads:
        return _failure("Evicted", "The Ray head's pod is gone.", Retry.FREE)
    return None


def _died(pod: Pod) -> dict[str, str] | None:
    """How the pod's container ended, if it did so of its own accord."""
    if pod.live or not (ends := pod.container_states("terminated")):
        return None
    end = ends[-1]
    if pod.deleted_at and end.get("finishedAt"):
        return end if datetime.fromisoformat(end["finishedAt"]) <= pod.deleted_at else None
    return end


def _before_end(moment: datetime, job: RayJob) -> bool:
    return not job.ended or (job.ended_at is not None and moment < job.ended_at)


def _ended(job: RayJob) -> Failure | None:
    """Success is never taken from here: only the driver knows whether its result is sound."""
    detail = job.status.get("message", "")
    match job.state:
        case "ValidationFailed":
            return _failure("RayJobInvalid", f"KubeRay rejected the RayJob: {detail}", Retry.NEVER)
        case "Complete":
            message = "The driver ended without reporting a result. Is pod.image a trainer image?"
            return _failure("NoResult", message, Retry.COUNTED)
        case "Failed" if RAY_OOM_KILL in detail:
            message = "Ray killed the driver: out of host memory. Raise compute.memory."
            return _failure("OutOfMemory", message, Retry.NEVER)
        case "Failed":
            message = f"The RayJob failed ({job.status.get('reason')}): {detail}"
            return _failure("DriverCrashed", message, Retry.COUNTED)
    return None


def _failure(reason: str, message: str, retry: Retry) -> Failure:
    return Failure.of(reason, message.strip(), retry)
