"""The RayJob of one attempt. It is made once and never applied again, since Kueue edits it."""

from tunewright_api.base import Json
from tunewright_api.resource import Resource
from tunewright_api.run import Run
from tunewright_api.status import Pins
from tunewright_operator.children import names
from tunewright_operator.children.pods import Pods
from tunewright_operator.settings import Settings

# KubeRay pastes this into a shell unquoted, so no part of it may come from a user.
ENTRYPOINT = "python -m tunewright_trainer"
RAY_VERSION = "2.61.0"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def ray_job(owner: Resource, run: Run, pins: Pins, settings: Settings, *, token_auth: bool) -> Json:
    compute = run.spec.compute
    usual = pins.cuda_image if compute.gpus_per_worker else pins.cpu_image
    image = run.spec.pod.image or usual + run.spec.image_suffix
    pods = Pods(owner, run, settings, image, token_auth)
    cluster: Json = {
        "rayVersion": RAY_VERSION,
        # `labels` came with KubeRay 1.5. An older CRD refuses it, which is how one is found out.
        "headGroupSpec": {"labels": {}, "rayStartParams": {}, "template": pods.head()},
    }
    if compute.workers > 1:
        # A pod without a GPU limit may still see its node's GPUs.
        cluster["headGroupSpec"]["rayStartParams"] = {"num-cpus": "0", "num-gpus": "0"}
        counts = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), compute.workers)
        cluster["workerGroupSpecs"] = [
            {"groupName": "workers", **counts, "rayStartParams": {}, "template": pods.worker()}
        ]
    if token_auth:
        cluster["authOptions"] = {"mode": "token"}
    metadata = names.metadata(owner, names.ray_job(owner, run.attempt), run.attempt)
    if queue := run.spec.run_policy.queue:
        metadata["labels"][QUEUE_LABEL] = queue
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
            "submissionMode": "K8sJobMode",
            "backoffLimit": 0,  # KubeRay would retry a user's mistake too
            "shutdownAfterJobFinishes": True,
            # Each eviction of the submitter uses up one, and running out fails a healthy job.
            "submitterConfig": {"backoffLimit": 100},
            "submitterPodTemplate": pods.submitter(),
            "rayClusterSpec": cluster,
        },
    }
