"""The operator as a service: replicas, rights, probes, metrics, and faults of the API."""

import json
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from urllib.request import urlopen

import pytest

from support import kuberay, servers
from support.kubectl import RefusedError, eventually
from support.manifests import manifest
from support.operator import operator
from support.proxy import proxy


@pytest.fixture(scope="module", autouse=True)
def crds(plane):
    with kuberay.installed(plane.admin, *map(kuberay.open_crd, ("RayJob", "RayCluster"))):
        yield


@pytest.fixture(autouse=True)
def no_other_jobs(plane):
    """These tests count all that the operator does."""
    jobs = plane.admin.all("tunewright", "--all-namespaces")
    for namespace in {job["metadata"]["namespace"] for job in jobs}:
        replace(plane.admin, namespace=namespace)("delete", "tunewright", "--all")


def is_served(kubectl, name):
    kubectl.apply(manifest(name))
    return kubectl.await_status(name, phase="Starting")


@pytest.mark.slow
def test_one_replica_works_and_another_takes_over(plane, kubectl):
    servers.install_chart(
        plane, "pair", "crds.install=false", f"namespaces={{{kubectl.namespace}}}"
    )

    def best():
        return plane.admin.all("leases", "-n", "pair")[0]["spec"].get("holderIdentity")

    with (
        proxy(plane) as wire,
        operator(plane, "pair", "first", leaseSeconds=6) as first,
        operator(plane, "pair", "second", wire.port, leaseSeconds=12) as second,
    ):
        assert is_served(kubectl, "one")
        assert [each.metric("tunewright_leader") for each in (first, second)] == [1, 0]
        assert (best(), wire.writes) == ("first", [])

        first.process.send_signal(signal.SIGSTOP)  # as on a node that has dropped out
        assert is_served(kubectl, "two")
        first.process.send_signal(signal.SIGCONT)
        assert (first.process.wait(30), best()) == (1, "second")

        second.process.terminate()
        assert (second.process.wait(30), best()) == (0, None)


@pytest.mark.slow
def test_listed_namespaces_need_no_cluster_role(plane, kubectl):
    also, other = plane.admin.in_new_namespace(), plane.admin.in_new_namespace()
    listed = f"namespaces={{{kubectl.namespace},{also.namespace}}}"
    servers.install_chart(plane, "team", "crds.install=false", listed)
    release = "--selector=app.kubernetes.io/instance=team"
    assert plane.admin.all("clusterroles,clusterrolebindings", release) == []
    with pytest.raises(RefusedError, match="Forbidden"):
        other("get", "configmaps", "--as=system:serviceaccount:team:team-operator")

    other.apply(manifest())
    with operator(plane, "team") as replica:
        assert is_served(kubectl, "one")
        assert is_served(also, "two")
        assert "phase" not in other.status("job")
        lines = [json.loads(line) for line in replica.log.read_text().splitlines()]
    assert {line["level"] for line in lines} == {"INFO"}
    said = {"namespace": also.namespace, "resource": "two", "reason": "Launching"}
    assert any(said.items() <= line.items() and line["time"] for line in lines)

    also("delete", "rolebinding", "team-operator")  # as with the namespace itself
    with operator(plane, "team") as replica:
        assert is_served(kubectl, "three")
        assert f"Skipping namespace {also.namespace}" in replica.log.read_text()


@pytest.mark.slow
def test_a_list_does_not_bring_back_what_was_deleted_meanwhile(plane, kubectl):
    with proxy(plane) as wire, operator(plane, port=wire.port, resyncSeconds=1) as replica:
        assert is_served(kubectl, "job")
        gone = threading.Event()

        def delete_under_the_list(path):
            if path.endswith("/finetunejobs") and not gone.is_set():
                kubectl("delete", "finetunejob", "job")
                eventually(lambda: replica.metric("tunewright_jobs") == 0)
                gone.set()

        wire.after_list = delete_under_the_list
        assert gone.wait(30)
        time.sleep(3)
        assert (replica.metric("tunewright_jobs"), replica.get("healthz")) == (0, "ok")


@pytest.mark.slow
def test_a_stalled_watch_is_bridged_and_fails_the_liveness_probe(plane, kubectl):
    """A watch that stalls with its connection open would leave new resources unserved."""
    with proxy(plane) as wire, operator(plane, port=wire.port, resyncSeconds=2) as replica:
        assert is_served(kubectl, "heard")
        time.sleep(4)
        assert replica.get("healthz") == "ok"

        wire.stall_watches = True
        assert is_served(kubectl, "unheard")

        def complaint():
            try:
                replica.get("healthz")
            except HTTPError as error:
                return error.read().decode()

        assert "finetunejobs in all namespaces" in eventually(complaint)


@pytest.mark.slow
def test_a_kill_between_two_writes_makes_nothing_twice_and_a_restart_writes_nothing(plane, kubectl):
    """An operator that dies right after creating a child must not create a second one."""
    with proxy(plane) as wire:
        with operator(plane, port=wire.port) as replica:
            wire.after_write = lambda path: path.endswith("/rayjobs") and replica.process.kill()
            kubectl.apply(manifest())
            replica.process.wait(30)
        assert kubectl.status("job")["reason"] == "Launching"
        [made] = kubectl.all("rayjobs")

        wire.after_write = None
        with operator(plane, port=wire.port):
            kubectl.await_status("job", phase="Starting", attempt=1)
            eventually(lambda: len(kubectl.all("events")) == 2)
        assert kubectl.all("rayjobs") == [made]

        wire.writes.clear()
        with operator(plane, port=wire.port, resyncSeconds=1) as replica:
            eventually(lambda: replica.metric("tunewright_reconcile_duration_seconds_count"))
            time.sleep(2)
        assert wire.writes == []


@pytest.mark.slow
def test_metrics_count_jobs_errors_and_gpu_time(plane, kubectl):
    with proxy(plane) as wire, operator(plane, port=wire.port) as replica:
        wire.fail_writes = True
        kubectl.apply(manifest(compute={"gpusPerWorker": 4}))
        eventually(lambda: replica.metric("tunewright_reconcile_errors_total", kind="FineTuneJob"))
        wire.fail_writes = False
        kubectl.await_status("job", phase="Starting")
        assert replica.metric("tunewright_jobs", kind="FineTuneJob", phase="Starting") == 1
        assert replica.metric("tunewright_jobs") == 1
        assert "\ntunewright_queue_depth " in replica.get("metrics")

        head = kubectl.all("rayjobs")[0]["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
        began = time.monotonic()
        for name, node in (("waiting", {}), ("placed", {"nodeName": "node"})):
            metadata, spec = head["metadata"] | {"name": name}, head["spec"] | node
            kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

        def used():
            return replica.metric("tunewright_gpu_seconds_total", namespace=kubectl.namespace)

        eventually(lambda: used() > 4 * 5)
        assert used() < 4 * (time.monotonic() - began + 2)  # it is sampled every two seconds
    kubectl("delete", "pods", "--all", "--force")


@pytest.mark.slow
def test_prometheus_scrapes_the_operator_over_ipv4_and_ipv6(plane, kubectl, tmp_path):
    [port] = servers.free_ports(1)

    def query(text):
        with urlopen(f"http://127.0.0.1:{port}/api/v1/query?query={quote(text)}") as response:
            return [each["value"][1] for each in json.load(response)["data"]["result"]]

    with operator(plane, every_address=True) as replica:
        kubectl.apply(manifest())
        targets = [f"{host}:{urlsplit(replica.url).port}" for host in loopback_addresses()]
        scrape = {"job_name": "operator", "scrape_interval": "1s"}
        config = {"scrape_configs": [scrape | {"static_configs": [{"targets": targets}]}]}
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        command = ["prometheus", f"--web.listen-address=127.0.0.1:{port}"]
        with servers.running(command, tmp_path / "log", cwd=tmp_path):
            starting = 'tunewright_jobs{kind="FineTuneJob",phase="Starting"}'
            eventually(lambda: query(starting) == ["1"] * len(targets), 60)
            buckets = 'tunewright_reconcile_duration_seconds_bucket{kind="FineTuneJob"}'
            median = f"histogram_quantile(0.5, {buckets})"
            assert [0 < float(value) < 10 for value in query(median)] == [True] * len(targets)


def loopback_addresses():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return ["127.0.0.1", "[::1]"]
    return ["127.0.0.1"]


@pytest.mark.slow
def test_new_resources_are_served_after_the_api_server_has_restarted(plane, kubectl):
    """A restart of the API server ends every watch."""
    with operator(plane, leaseSeconds=180, resyncSeconds=600):
        assert is_served(kubectl, "before")
        plane.start_server()
        kubectl.apply(manifest("after"))
        kubectl.await_status("after", 90, phase="Starting")
