"""A queue of the real Kueue, in which a job of a higher priority preempts the others."""

from contextlib import contextmanager

import pytest

_API = "kueue.x-k8s.io/v1beta2"
_CORES = 4


@contextmanager
def held_queue(kubectl, local="team"):
    """A LocalQueue. It admits nothing until `release`."""
    if "kueue.x-k8s.io" not in kubectl("api-versions"):
        pytest.skip("the cluster has no Kueue")
    name = kubectl.namespace
    quotas = [{"name": "cpu", "nominalQuota": _CORES}, {"name": "memory", "nominalQuota": "16Gi"}]
    group = {
        "coveredResources": ["cpu", "memory"],
        "flavors": [{"name": name, "resources": quotas}],
    }
    queue = {
        "namespaceSelector": {},
        "resourceGroups": [group],
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "stopPolicy": "Hold",
    }
    kubectl.create(_API, "ResourceFlavor", name)
    kubectl.create(_API, "WorkloadPriorityClass", name, value=1000)
    kubectl.create(_API, "ClusterQueue", name, spec=queue)
    kubectl.create(_API, "LocalQueue", local, spec={"clusterQueue": name})
    try:
        yield local
    finally:  # Kueue keeps them for as long as they are in use
        kubectl("delete", "clusterqueue,resourceflavor,workloadpriorityclass", name, "--wait=false")


def release(kubectl):
    kubectl.patch("clusterqueue", kubectl.namespace, {"spec": {"stopPolicy": "None"}})


@contextmanager
def urgent_job(kubectl):
    """It asks for the whole quota."""
    shell = kubectl.get("pod", "shell")["spec"]
    container = {key: shell["containers"][0][key] for key in ("name", "image", "command")}
    container |= {
        "securityContext": shell["containers"][0]["securityContext"],
        "resources": {"requests": {"cpu": _CORES}},
    }
    pod = {
        "containers": [container],
        "securityContext": shell["securityContext"],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
    }
    labels = {
        "kueue.x-k8s.io/queue-name": "team",
        "kueue.x-k8s.io/priority-class": kubectl.namespace,
    }
    kubectl.create("batch/v1", "Job", "urgent", labels=labels, spec={"template": {"spec": pod}})
    try:
        yield
    finally:
        kubectl("delete", "job", "urgent")
