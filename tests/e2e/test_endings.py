"""A job of each kind that ends unwatched, and what is left of it."""

import pytest

from support.cluster import MINUTES, SECRET, await_no_ray_pods, in_namespace, operator_stopped
from support.jobs import KINDS, place_for
from support.kubectl import eventually

_RAYS_LOGS = "grep -rah '' /tmp/ray/session_latest/logs | tr -cd '[:print:]'"
_OF_THE_RESOURCE = ("startTime", "completionTime", "conditions")


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_a_result_outlasts_the_operator_and_the_resource(kind, tiny_model, tmp_path):
    """A token from a Secret must show in no resource, Event, log or stored file."""
    with place_for(kind, tiny_model, tmp_path) as job:
        kubectl, ours = job.kubectl, in_namespace("tunewright")
        job.apply(kind.short, runId="once")
        job.becomes(phase="Running")
        [head] = job.pods("head")
        seen = {
            "the pods": kubectl("get", "pods,rayclusters", "-oyaml"),
            "Ray's logs": kubectl("exec", head, "--", "sh", "-c", _RAYS_LOGS),
        }
        with operator_stopped():
            state = "jobDeploymentStatus"
            eventually(lambda: job.ray_job()["status"][state] == "Complete", 5 * MINUTES)
            await_no_ray_pods(kubectl)
            assert job.status["phase"] == "Running"
        first = job.becomes(phase="Succeeded", attempt=1)

        stored = job.store.files()
        seen |= {
            "the objects": kubectl("get", "tunewright,rayjobs,jobs,configmaps", "-oyaml"),
            "the Events": kubectl("get", "events", "-oyaml"),
            "the driver's log": job.log(1),
            "the operator's log": ours("logs", "--tail=-1", "-l", "app.kubernetes.io/instance"),
            "the stored files": str(stored),
        }
        assert [where for where, text in seen.items() if SECRET in text] == []
        assert [where for where, text in seen.items() if "job-" not in text] == []

        kubectl("delete", kind.name, "job", "--cascade=foreground")
        job.apply(kind.short, runId="once")
        second = job.becomes(phase="Succeeded")
        for field in _OF_THE_RESOURCE:
            del first[field], second[field]
        assert second == first
        assert job.store.files() == stored
        await_no_ray_pods(kubectl)
