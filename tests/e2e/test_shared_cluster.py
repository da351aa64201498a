"""A cluster as a platform team keeps it: tainted, with a quota on limits and a queue."""

import json
import subprocess
from contextlib import contextmanager
from functools import partial

from support import kueue
from support.cluster import MINUTES, await_no_ray_pods, chart_values, ray_pods
from support.command import PROGRAM
from support.kubectl import eventually
from tunewright_api.report import REPORT_KEY

TOLERATION = {"key": "ml", "operator": "Exists"}
LONG_GRACE = {"template": {"spec": {"terminationGracePeriodSeconds": 300}}}
TWO = {"workers": 2, "cpu": 1, "memory": "4Gi"}


@contextmanager
def every_node_tainted(kubectl):
    kubectl("taint", "nodes", "--all", "ml=only:NoSchedule")
    try:
        yield
    finally:
        kubectl("taint", "nodes", "--all", "ml-")


def tunewright(kubectl, *arguments):
    command = [PROGRAM, *arguments, *kubectl.target, "--namespace", kubectl.namespace]
    return subprocess.check_output(command, text=True, timeout=5 * MINUTES)


def test_two_workers_run_by_chart_values_alone(kubectl, tiny_job):
    spec = {"tolerations": [TOLERATION], "terminationGracePeriodSeconds": 300}
    architecture = kubectl.all("nodes")[0]["status"]["nodeInfo"]["architecture"]
    kubectl("create", "quota", "limits", "--hard=limits.cpu=8,limits.memory=16Gi")
    with (
        chart_values(
            defaults={"podPatches": [{"template": {"spec": spec}}]}, architecture=architecture
        ),
        kueue.held_queue(kubectl, "default") as queue,
        every_node_tainted(kubectl),
    ):
        kubectl.apply(tiny_job(compute=TWO, training={"maxSteps": 4}))
        assert queue in kubectl.await_status("job", MINUTES, phase="Queued")["message"]
        kueue.release(kubectl)
        kubectl.await_status("job", 8 * MINUTES, phase="Succeeded", attempt=1)
        assert "Steps: 4." in tunewright(kubectl, "logs", "job", "--stored")  # through a pod
        await_no_ray_pods(kubectl)  # in less than their grace period
        eventually(lambda: kubectl.all("rolebindings,roles") == [], MINUTES)


def test_a_pod_that_the_kubelet_rejects_is_named_and_retried_ever_more_slowly(kubectl, tiny_job):
    """A pod that names its node passes by the scheduler."""
    node = kubectl.all("nodes")[0]["metadata"]["name"]
    patches = [{"template": {"spec": {"nodeName": node}}}]
    kubectl.apply(tiny_job(compute={"cpu": 1000}, pod={"patches": patches}))
    status = kubectl.await_status(
        "job", 2 * MINUTES, phase="Pending", reason="PodRejected", attempt=3
    )
    assert all(words in status["message"] for words in (node, "OutOfcpu", "waits 20 s"))


def test_sidecar_mode(kubectl, tiny_job):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce-")
    with chart_values(submissionMode="SidecarMode"):
        kubectl.apply(tiny_job(training={"maxSteps": 4}, pod={"patches": [LONG_GRACE]}))
        kubectl.await_status("job", 3 * MINUTES, phase="Running")
        assert len(ray_pods(kubectl, "tunewright.dev/name=job")) == 1
        assert "Job submission server" in tunewright(kubectl, "logs", "job")
        kubectl.await_status("job", 5 * MINUTES, phase="Succeeded", attempt=1)
        await_no_ray_pods(kubectl)


def test_in_sidecar_mode_the_driver_waits_for_late_workers(kubectl, tiny_job):
    """KubeRay starts it with the head. Here the workers wait for a ConfigMap, which comes too late
    for one job's start deadline. The other job loses its head meanwhile, which is no crash."""
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce-")
    needs = {"name": "ray", "envFrom": [{"configMapRef": {"name": "late"}}]}
    patch = {"roles": ["worker"], "template": {"spec": {"containers": [needs]}}}
    pod = {"patches": [patch, LONG_GRACE]}
    job = partial(tiny_job, training={"maxSteps": 4}, compute=TWO, pod=pod)

    def driver_waits(name):
        command = [PROGRAM, "logs", name, *kubectl.target, "--namespace", kubectl.namespace]
        log = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        return "Waiting for 2 worker" in log

    with chart_values(submissionMode="SidecarMode"):
        kubectl.apply(job(name="hurried", runPolicy={"startDeadlineSeconds": 3 * MINUTES}))
        eventually(lambda: driver_waits("hurried"), 3 * MINUTES)
        failed = kubectl.await_status("hurried", 4 * MINUTES, phase="Failed")
        assert (failed["reason"], failed["attempt"]) == ("StartDeadlineExceeded", 1)
        assert '"late" not found' in failed["message"]
        await_no_ray_pods(kubectl)
        kubectl("delete", "finetunejob", "hurried", "--cascade=foreground")

        kubectl.apply(job(runPolicy={"backoffLimit": 0}))
        kubectl.await_status("job", 3 * MINUTES, phase="Starting", reason="ContainerRefused")
        eventually(lambda: driver_waits("job"), 2 * MINUTES)
        kubectl("delete", "pod", *ray_pods(kubectl, "ray.io/node-type=head"), "--wait=false")
        kubectl.await_status("job", 3 * MINUTES, attempt=2, reason="ContainerRefused")
        contents = (each.get("data", {}) for each in kubectl.all("configmaps"))
        (report,) = (json.loads(data[REPORT_KEY]) for data in contents if REPORT_KEY in data)
        assert (report["attempt"], report["failure"]["reason"]) == (1, "Evicted")

        eventually(lambda: driver_waits("job"), 2 * MINUTES)
        kubectl("create", "configmap", "late")
        kubectl.await_status("job", 5 * MINUTES, phase="Succeeded", attempt=2)
        await_no_ray_pods(kubectl)
