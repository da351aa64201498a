"""The RayJob of one attempt. It is made once and never applied again, since Kueue edits it."""

from tunewright_api.base import Json
from tunewright_operator.children import names
from tunewright_operator.children.pods import Pods

# KubeRay pastes this into a shell unquoted, so no part of it may come from a user.
ENTRYPOINT = "python -m tunewright_trainer"
RAY_VERSION = "2.61.0"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def ray_job(pods: Pods) -> Json:
    owner, run, templates = pods.owner, pods.run, pods.templates
    compute, policy = run.spec.compute, run.spec.run_policy
    # KubeRay counts GPUs only by the names that it knows.
    gpus = {"num-gpus": str(compute.gpus_per_worker)} if compute.gpu_resource else {}
    cluster: Json = {
        "rayVersion": RAY_VERSION,
        # `labels` came with KubeRay 1.5. An older CRD refuses it, which is how one is found out.
        "headGroupSpec": {"labels": {}, "rayStartParams": gpus, "template": templates["head"]},
    }
    if worker := templates.get("worker"):
        # A pod without a GPU limit may still see its node's GPUs.
        cluster["headGroupSpec"]["rayStartParams"] = {"num-cpus": "0", "num-gpus": "0"}
        counts = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), compute.workers)
        cluster["workerGroupSpecs"] = [
            {"groupName": "workers", **counts, "rayStartParams": gpus, "template": worker}
        ]
    if pods.token_auth:
        cluster["authOptions"] = {"mode": "token"}
    submission: Json = {"submissionMode": pods.settings.submission_mode}
    if submitter := templates.get("submitter"):
        # Each eviction of the submitter uses up a retry, and running out fails a healthy job.
        submission |= {"submitterConfig": {"backoffLimit": 100}, "submitterPodTemplate": submitter}
    metadata = names.metadata(owner, names.ray_job(owner, run.attempt), run.attempt)
    queue = {QUEUE_LABEL: policy.queue} if policy.queue else {}
    metadata["labels"] = policy.labels | queue | metadata["labels"]
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {
            **metadata,
            # From KubeRay 1.6 a lost head is replaced, and the job silently submitted again.
            "annotations": {"ray.io/disable-provisioned-head-restart": "true"},
        },
        "spec": {
            "entrypoint": ENTRYPOINT,
            "backoffLimit": 0,  # KubeRay would retry a user's mistake too
            "shutdownAfterJobFinishes": True,
            **submission,
            "rayClusterSpec": cluster,
        },
    }
