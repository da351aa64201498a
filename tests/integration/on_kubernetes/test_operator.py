"""The operator against a real API server. The test writes what KubeRay and a driver would."""

import json
from contextlib import ExitStack
from datetime import UTC, datetime
from unittest.mock import ANY

import pytest

from support import kuberay
from support.kubectl import RefusedError, eventually
from support.manifests import manifest
from support.operator import operator
from tunewright_api.finetune import Metrics
from tunewright_api.report import Failure, Retry
from tunewright_api.resource import Resource
from tunewright_api.run import Run
from tunewright_api.status import JobWarning, Progress
from tunewright_operator.children import names
from tunewright_trainer.runtime.reporting import ConfigMapReporter

CHILDREN = "rayjobs,configmaps,serviceaccounts,roles,rolebindings,networkpolicies"


@pytest.fixture(scope="module")
def crds(plane):
    with kuberay.installed(plane.admin, *map(kuberay.open_crd, ("RayJob", "RayCluster"))):
        yield


@pytest.fixture
def kubectl(crds, kubectl):
    return kubectl


@pytest.fixture(scope="module")
def shared_operator(crds):
    """Holds the one operator, while it runs."""
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def running(shared_operator, plane):
    stack, started = shared_operator
    if not started:
        started.append(stack.enter_context(operator(plane)))
        stack.callback(started.clear)


@pytest.fixture
def stopped(shared_operator):
    shared_operator[0].close()


def run_document(kubectl):
    [text] = [m["data"]["run.json"] for m in kubectl.all("cm") if "run.json" in m.get("data", {})]
    return Run.model_validate_json(text)


def kuberay_says(kubectl, state):
    [job] = eventually(lambda: kubectl.all("rayjobs"))
    status = {"jobDeploymentStatus": state, "rayClusterName": "cluster"}
    if state == "Running":
        head = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
        labels = head["metadata"]["labels"] | {
            "ray.io/cluster": "cluster",
            "ray.io/node-type": "head",
        }
        metadata = {"name": "head", "labels": labels}
        kubectl.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": head["spec"]}
        )
    else:
        status["endTime"] = datetime.now(UTC).isoformat()
    kubectl.patch("rayjob", job["metadata"]["name"], {"status": status})


@pytest.fixture
def start_driver(plane, kubectl, tmp_path, monkeypatch):
    """Gives the driver's own reporter, with the token that the head pod would have."""

    def start():
        kuberay_says(kubectl, "Running")
        head = kubectl.all("rayjobs")[0]["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
        (tmp_path / "token").write_text(
            kubectl("create", "token", head["spec"]["serviceAccountName"])
        )
        (tmp_path / "ca.crt").write_bytes(plane.ca_file.read_bytes())
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
        return ConfigMapReporter(run_document(kubectl), tmp_path)

    return start


def succeed(reporter):
    metrics = Metrics(eval_loss=1.25, base_eval_loss=2.5)
    reporter.succeed(reporter.results.replace(metrics=metrics, model_uri="s3://models/model"))


def test_a_job_from_apply_to_its_result(running, kubectl, start_driver):
    """Argo CD prunes children that carry its tracking label, and applies finished jobs again."""
    tracked = manifest()
    tracked["metadata"]["labels"] = {"app.kubernetes.io/instance": "argo-app"}
    applied = kubectl.apply(tracked)
    kubectl.await_status("job", phase="Starting", attempt=1, observedGeneration=1)
    assert "argo-app" not in json.dumps(kubectl.all(CHILDREN))

    reporter = start_driver()
    reporter.update(progress=Progress.of("Training", 5, 10), checkpoint_uri="s3://models/step-5")
    kubectl.await_status("job", phase="Running", checkpointUri="s3://models/step-5")
    reporter.update(warnings=[warning := JobWarning.of("UnusedColumn", "It is left out.")])
    succeed(reporter)
    kubectl("wait", "--for=condition=Ready", "ftj/job")
    assert kubectl("get", "ftj", "--no-headers").split()[:4] == ["job", "Succeeded", "50", "1.25"]

    events = eventually(lambda: kubectl.all("events", "--field-selector=reason=Succeeded"))
    for fact in ("1.2500", "2.5000", "s3://models/step-5", "s3://models/model"):
        assert fact in events[0]["message"]
    [event] = kubectl.all("events", "--field-selector=type=Warning")
    stored = kubectl.get("ftj", "job")
    assert stored["status"]["warnings"] == [warning.to_json()]
    assert (event["reason"], event["message"]) == (warning.reason, warning.message)
    assert stored["spec"] == applied["spec"]
    assert stored["metadata"] == applied["metadata"] | {"resourceVersion": ANY}

    kubectl("delete", "rayjobs", "--all")
    assert kubectl.apply(tracked)["status"] == stored["status"]
    kubectl.apply(manifest("later"))
    kubectl.await_status("later", phase="Starting")
    assert kubectl.all("rayjobs", "-l", f"{names.NAME_LABEL}=job") == []


def test_a_driver_that_starts_again_within_an_attempt_is_still_heard(
    running, kubectl, start_driver
):
    kubectl.apply(manifest())
    first = start_driver()
    first.stage("Checking")
    first.stage("Training")
    kubectl.await_status("job", reason="Training")
    start_driver().stage("Checking")
    kubectl.await_status("job", reason="Checking")


def test_a_lost_head_costs_no_retry(running, kubectl, start_driver):
    kubectl.apply(manifest(runPolicy={"backoffLimit": 0}))
    start_driver().stage("Training")
    kubectl.await_status("job", phase="Running")
    kubectl("delete", "pod", "head")
    kubectl.await_status("job", phase="Starting", attempt=2)
    assert [job["metadata"]["name"][-3:] for job in kubectl.all("rayjobs")] == ["-a2"]


@pytest.mark.slow
def test_a_quota_is_named_and_waited_out(running, kubectl):
    kubectl("create", "quota", "none", "--hard=count/rayjobs.ray.io=0")
    counted = {key: {"count/rayjobs.ray.io": "0"} for key in ("hard", "used")}  # no controller
    kubectl.patch("quota", "none", {"status": counted}, "--subresource=status")
    kubectl.apply(manifest())
    assert (
        "quota" in kubectl.await_status("job", phase="Pending", reason="LaunchRefused")["message"]
    )
    kubectl("delete", "quota", "none")
    kubectl.await_status("job", 60, phase="Starting", attempt=1)


def test_a_clean_exit_without_a_result_fails(running, kubectl):
    """The submitter's exit code is not the job's result."""
    kubectl.apply(manifest(runPolicy={"backoffLimit": 0}))
    kuberay_says(kubectl, "Complete")
    kubectl.await_status("job", phase="Failed", reason="NoResult")
    [event] = eventually(lambda: kubectl.all("events", "--field-selector=type=Warning"))
    assert event["reason"] == "NoResult"


def test_a_result_is_found_though_the_report_has_left_the_watch(running, kubectl, start_driver):
    kubectl.apply(manifest(runPolicy={"backoffLimit": 0}))
    reporter = start_driver()
    kubectl.patch("cm", run_document(kubectl).report_to, {"metadata": {"labels": None}})
    succeed(reporter)
    kuberay_says(kubectl, "Failed")
    kubectl.await_status("job", phase="Succeeded")


def test_resuming_takes_up_new_hardware_and_the_same_run(running, kubectl):
    kubectl.apply(manifest())
    kubectl.await_status("job", phase="Starting")
    first = run_document(kubectl)
    kubectl.patch("ftj", "job", {"spec": {"runPolicy": {"suspend": True}}})
    kubectl.await_status("job", phase="Suspended")
    eventually(lambda: kubectl.all("rayjobs") == [])

    change = {"compute": {"workers": 3}, "pod": {"serviceAccountName": "mine"}, "runPolicy": None}
    kubectl.patch("ftj", "job", {"spec": change})
    kubectl.await_status("job", phase="Starting", attempt=2)
    second = run_document(kubectl)
    assert (second.uri, second.attempt, second.spec.compute.workers) == (first.uri, 2, 3)
    assert kubectl.all("rolebindings")[0]["subjects"][0]["name"] == "mine"


def test_rights_end_where_they_should(running, kubectl):
    kubectl.apply(manifest())
    kubectl.await_status("job", phase="Starting")
    report = run_document(kubectl).report_to
    job = f"{kubectl.namespace}:{kubectl.all('sa')[0]['metadata']['name']}"

    def can(account, *what):
        try:
            return (
                kubectl("auth", "can-i", *what, f"--as=system:serviceaccount:{account}") == "yes\n"
            )
        except RefusedError:
            return False

    assert can(job, "patch", f"configmaps/{report}")
    assert not can(job, "patch", f"configmaps/{report.replace('-report', '-run')}")
    assert not can(job, "list", "configmaps")
    assert can("tunewright:tunewright-operator", "create", "rayjobs")
    for what in (("get", "secrets"), ("create", "pods"), ("patch", "finetunejobs")):
        assert not can("tunewright:tunewright-operator", *what)


def test_a_job_waits_for_the_one_that_it_starts_from(kubectl, running, start_driver):
    policy = {"queue": "research"}
    kubectl.apply(manifest("second", model={"from": {"name": "job"}}, runPolicy=policy))
    kubectl.await_status("second", phase="Pending", reason="UpstreamMissing", attempt=0)
    kubectl.apply(manifest())
    kubectl.await_status("second", phase="Pending", reason="WaitingForUpstream", attempt=0)

    reporter = start_driver()
    adapter = {"model_uri": "pvc://runs/job/model", "base_model_uri": "pvc://bases/llama"}
    reporter.succeed(reporter.results.replace(**adapter))
    selector = f"{names.NAME_LABEL}=second"
    [job] = eventually(lambda: kubectl.all("rayjobs", "-l", selector))
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"
    pod = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    claims = {
        v["persistentVolumeClaim"]["claimName"]
        for v in pod["volumes"]
        if "persistentVolumeClaim" in v
    }
    assert claims == {"runs", "bases"}
    [text] = [m["data"]["run.json"] for m in kubectl.all("cm", "-l", selector) if "data" in m]
    assert Run.model_validate_json(text).spec.model.essentials() == {"uri": adapter["model_uri"]}


RIGHTS = "serviceaccounts,roles,rolebindings,networkpolicies"


def end(kubectl):
    kubectl("delete", "pod", "head")
    kuberay_says(kubectl, "Complete")


def test_a_failed_job_loses_its_rights_and_a_retry_gets_them_back(running, kubectl, start_driver):
    kubectl.apply(manifest())
    start_driver().fail(Failure.of("DataInvalid", "No rows.", Retry.NEVER))
    kubectl.await_status("job", phase="Failed")
    assert len(kubectl.all(RIGHTS)) == 4
    end(kubectl)
    eventually(lambda: kubectl.all(RIGHTS) == [])
    kubectl.patch("ftj", "job", {"spec": {"runPolicy": {"retryToken": "2"}}})
    kubectl.await_status("job", phase="Starting", attempt=2)
    assert len(kubectl.all(RIGHTS)) == 4


def test_a_job_expires_only_once_no_other_needs_it(running, kubectl, start_driver):
    kubectl.apply(manifest(runPolicy={"ttlSecondsAfterFinished": 0}))
    kubectl.apply(manifest("next", model={"from": {"name": "job"}}, runPolicy={"suspend": True}))
    kubectl.await_status("next", phase="Suspended")
    succeed(start_driver())
    kubectl.await_status("job", phase="Succeeded")
    end(kubectl)
    eventually(lambda: kubectl.all(RIGHTS) == [])  # so the operator has considered its end
    assert kubectl.status("job")["phase"] == "Succeeded"
    kubectl("delete", "ftj", "next")
    eventually(lambda: kubectl.all("ftj") == [])


def test_a_job_that_ends_while_the_operator_is_away(stopped, plane, kubectl, start_driver):
    with operator(plane):
        kubectl.apply(manifest())
        reporter = start_driver()
    succeed(reporter)
    kubectl("delete", "rayjobs", "--all")
    with operator(plane):
        kubectl.await_status("job", phase="Succeeded", attempt=1)
    assert kubectl.all("rayjobs") == []


def test_a_child_that_someone_else_made_is_not_adopted(stopped, plane, kubectl):
    job = kubectl.apply(manifest())
    taken = names.report_config_map(Resource.parse(job, on_cluster=True))
    kubectl("create", "configmap", taken)
    with operator(plane):
        kubectl.await_status("job", phase="Pending", reason="NameTaken")
    assert kubectl.all("rayjobs") == []


@pytest.mark.slow
def test_without_the_operator_a_job_and_its_namespace_can_be_deleted(stopped, plane, kubectl):
    """A finalizer would block both."""
    with operator(plane):
        for name in ("first", "second"):
            kubectl.apply(manifest(name))
            kubectl.await_status(name, phase="Starting")
    assert len(kubectl.all(CHILDREN, "-l", "tunewright.dev/name=first")) == 7
    kubectl("delete", "ftj", "first", "--timeout=30s")
    eventually(lambda: kubectl.all(CHILDREN, "-l", "tunewright.dev/name=first") == [], 120)
    kubectl("delete", "namespace", kubectl.namespace, "--timeout=120s")
    with pytest.raises(RefusedError, match="NotFound"):
        kubectl.get("ftj", "second")


@pytest.mark.slow
def test_a_corrected_network_policy_reaches_the_next_attempt(stopped, plane, kubectl):
    def next_attempt(**settings):
        with operator(plane, **settings):
            for suspend, phase in ((True, "Suspended"), (False, "Starting")):
                kubectl.apply(manifest(runPolicy={"suspend": suspend}))
                kubectl.await_status("job", phase=phase)
        return json.dumps(kubectl.all("networkpolicies"))

    assert "wrong" in next_attempt(kuberayNamespace="wrong")
    assert "wrong" not in next_attempt(kuberayNamespace="ray")
    assert next_attempt(networkPolicy={"enabled": False}) == "[]"
