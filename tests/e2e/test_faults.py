"""One endless job of each kind meets one fault after another, since each start takes a minute.

Its backoffLimit is 0, so a fault that should be free and is not fails it.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from support import kueue
from support.cluster import MINUTES, await_no_ray_pods, chart_values, in_namespace, ray_pods
from support.jobs import KINDS, place_for
from support.kubectl import RefusedError, eventually


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: kind.name)
def job(request, tiny_model, tmp_path_factory):
    with place_for(request.param, tiny_model, tmp_path_factory.mktemp("rows")) as job:
        job.apply(job.kind.endless, workers=2)
        yield job


@pytest.fixture
def before(job):
    """The status of the job at work. One test's failure should not be the next one's."""
    if job.status.get("phase") in ("Failed", "Suspended"):
        job.change(suspend=False, retryToken=str(datetime.now(UTC)))
    job.change(backoffLimit=0)
    yield job.works()
    print(json.dumps(job.status, indent=1), job.log(job.status["attempt"])[-5000:], sep="\n")


def test_a_worker_is_deleted(job, before):
    job.kubectl("delete", "pod", job.pods("worker")[0], "--wait=false")
    lost = job.becomes(attempt=before["attempt"] + 1)
    assert job.resumes(lost)["attempt"] == before["attempt"] + 1
    assert job.told_of("Evicted")


def test_the_head_is_evicted(job, before):
    """Workers that outlive their head would hold their GPUs."""
    [head] = job.pods("head")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": head}}
    path = f"/api/v1/namespaces/{job.kubectl.namespace}/pods/{head}/eviction"
    job.kubectl("create", "--raw", path, "-f-", stdin=json.dumps(eviction))
    lost = job.becomes(attempt=before["attempt"] + 1)
    assert job.resumes(lost)["attempt"] == before["attempt"] + 1
    assert any(f"{head} was evicted" in message for message in job.told_of("Evicted"))


def test_it_runs_out_of_memory_and_is_given_more(job, before):
    """An OOM kill must be named, with its limit."""
    pod = job.pods("worker")[0]
    leak = "import time\nheld = []\nwhile True: held.append(b'x' * 2**24); time.sleep(0.1)"
    with suppress(RefusedError):  # it is killed
        job.kubectl("exec", pod, "--", "python", "-c", leak)
    failed = job.becomes(phase="Failed")
    assert (failed["reason"], failed["attempt"]) == ("OutOfMemory", before["attempt"]), failed
    assert "compute.memory" in failed["message"]
    assert "3Gi" in failed["message"] or "3.00GB limit" in failed["message"]
    await_no_ray_pods(job.kubectl)

    job.change({"memory": "4Gi"}, retryToken="more")
    assert job.resumes(failed)["attempt"] == before["attempt"] + 1
    pod = job.pods("worker")[0]
    [container] = job.kubectl.get("pod", pod)["spec"]["containers"]
    assert container["resources"]["limits"]["memory"] == "4Gi"


def test_a_queue_holds_admits_and_preempts_it(job, before):
    with kueue.held_queue(job.kubectl) as queue:
        job.change(suspend=True)
        job.becomes(phase="Suspended")
        job.change(suspend=False, queue=queue)
        queued = job.becomes(phase="Queued", reason="Queued")
        uid = job.ray_job()["metadata"]["uid"]
        job.change(queue=None)  # for later attempts
        await_no_ray_pods(job.kubectl)

        kueue.release(job.kubectl)
        job.resumes(queued)
        with kueue.urgent_job(job.kubectl):
            preempted = job.becomes(phase="Queued", reason="Preempted")
            await_no_ray_pods(job.kubectl)
            writers = job.ray_job()["metadata"]["managedFields"]
        assert job.resumes(preempted)["attempt"] == queued["attempt"]
        assert job.ray_job()["metadata"]["uid"] == uid
        assert [w["manager"] for w in writers if "f:suspend" in str(w)] == ["kueue"]


def test_it_is_suspended_and_resumed_on_fewer_workers(job, before):
    """No worker may outlive a suspension."""
    job.change(suspend=True)
    suspended = job.becomes(phase="Suspended", reason="Suspended")
    await_no_ray_pods(job.kubectl)
    job.change({"workers": 1}, suspend=False)
    assert job.resumes(suspended)["attempt"] == before["attempt"] + 1
    assert job.pods("worker") == []


def test_the_operator_is_killed_kuberay_restarted_and_the_chart_upgraded(job, before):
    """None of them may restart the job."""
    pods, ours = ray_pods(job.kubectl), in_namespace("tunewright")

    def goes_on():
        assert job.works()["attempt"] == before["attempt"]
        assert ray_pods(job.kubectl) == pods

    ours("delete", "pods", "--all", "--force")
    goes_on()

    selector = "--selector=app.kubernetes.io/component=kuberay-operator"
    kuberay = in_namespace(ours.all("pods", "-A", selector)[0]["metadata"]["namespace"])
    kuberay("delete", "pods", selector)
    eventually(lambda: kuberay("wait", "--for=condition=Ready", "pods", selector), MINUTES)
    goes_on()

    with chart_values(defaults={"env": [{"name": "NEW", "value": "1"}]}, gpuLabel="other"):
        goes_on()


def test_its_ray_job_is_deleted(job, before):
    job.change(backoffLimit=1)
    job.kubectl("delete", "rayjob", job.ray_job()["metadata"]["name"], "--wait=false")
    lost = job.becomes(attempt=before["attempt"] + 1)
    assert job.resumes(lost)["attempt"] == before["attempt"] + 1
    assert job.told_of("RayJobDeleted")


def test_the_store_is_away_for_a_while(job, before):
    job.change(backoffLimit=3)
    job.store.stop()
    try:
        waiting = job.becomes(phase="Pending")
    finally:
        job.store.start()
    assert waiting["reason"] == "StorageUnavailable", waiting
    job.resumes(waiting)


def test_its_deadline_passes(job, before):
    """No worker may outlive the deadline."""
    ledger = before["ledger"]
    since = datetime.fromisoformat(ledger["activeSince"])
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=10)
    job.change(activeDeadlineSeconds=ledger["activeSeconds"] + (due - since).seconds)
    failed = job.becomes(phase="Failed", reason="DeadlineExceeded")
    assert due <= datetime.fromisoformat(failed["completionTime"]) < due + timedelta(minutes=1)
    await_no_ray_pods(job.kubectl)
