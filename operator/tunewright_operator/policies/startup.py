"""Why an attempt has not started yet. KubeRay does not say, so this is read from its pods."""

from tunewright_operator.observed import Observed, Pod, RayJob

OBSTACLES = frozenset({"Unschedulable", "ImagePullFailed", "ContainerRefused", "PodsRefused"})
"""The reasons that someone probably has to act on."""

_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


def explain(observed: Observed, job: RayJob) -> tuple[str, str]:
    """A reason and a message."""
    pods = [pod for pod in observed.pods if pod.attempt == job.attempt and pod.live]
    pods.sort(key=lambda pod: pod.name)
    if obstacle := next(filter(None, map(_obstacle, pods)), None):
        return obstacle
    for cluster in observed.ray_clusters:
        refused = cluster.condition("ReplicaFailure", "True")
        if refused and cluster.attempt == job.attempt:
            return "PodsRefused", f"KubeRay cannot create the pods: {refused.get('message')}"
    if not job.state:
        return "WaitingForKubeRay", f"Waiting for KubeRay to take up RayJob {job.name}."
    if job.state == "Running":
        return "StartingDriver", "The Ray cluster is ready, and the driver is starting."
    return "StartingPods", "Waiting for the Ray pods to become ready."


def _obstacle(pod: Pod) -> tuple[str, str] | None:
    unscheduled = pod.condition("PodScheduled", "False")
    if unscheduled and unscheduled.get("reason") == "Unschedulable":
        message = f"No node fits pod {pod.name}, which asks for {_demands(pod)}"
        return "Unschedulable", f"{message}: {unscheduled.get('message')}"
    for waiting in pod.container_states("waiting"):
        if waiting.get("reason") in _PULL_ERRORS:
            image = pod.body["spec"]["containers"][0]["image"]
            return "ImagePullFailed", (
                f"Image {image} cannot be pulled. Check pod.image, pod.imagePullSecrets and "
                f"the chart's trainer.image; `kubectl describe pod {pod.name}` has the details."
            )
        if waiting.get("reason") in ("CreateContainerConfigError", "CreateContainerError"):
            return "ContainerRefused", f"Pod {pod.name} cannot start: {waiting.get('message')}"
    return None


def _demands(pod: Pod) -> str:
    spec = pod.body["spec"]
    requests = spec["containers"][0]["resources"].get("requests", {})
    return ", ".join(f"{k}={v}" for k, v in (requests | spec.get("nodeSelector", {})).items())
