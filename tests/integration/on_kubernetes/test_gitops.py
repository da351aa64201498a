"""What Argo CD and Flux make of statuses that the operator decides and the API server stores."""

import json
import re
import subprocess

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from support.manifests import ROOT, manifest
from support.world import KINDS, World

SCRIPTS = yaml.safe_load((ROOT / "examples/argocd/health.yaml").read_text())["data"]
VERDICTS = {
    "unseen": ("Progressing", "InProgress"),
    "queued": ("Progressing", "InProgress"),
    "running": ("Progressing", "InProgress"),
    "retrying": ("Progressing", "InProgress"),
    "suspended": ("Suspended", "InProgress"),
    "failed": ("Degraded", "Failed"),
    "edited": ("Progressing", "InProgress"),
    "succeeded": ("Healthy", "Current"),
}


def status_after(scenario, kind):
    sections, result = KINDS[kind]
    world = World(**sections).run()
    match scenario:
        case "queued":
            world.ray_job["spec"]["suspend"] = True
        case "retrying":
            world.crash()
        case "suspended":
            world.policy(suspend=True)
        case "failed" | "edited":
            world.crash("Never")
        case "succeeded":
            world.report(result, succeeded=True)
    world.settle()
    return world.status.to_json()


@pytest.fixture(scope="module")
def release(plane, tmp_path_factory):
    """A chart with a job of each kind for each scenario. Gives `helm upgrade`, and the jobs."""
    kubectl, chart = plane.admin.in_new_namespace(), tmp_path_factory.mktemp("chart")
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: jobs, version: 1.0.0}")
    (chart / "templates").mkdir()
    jobs = [manifest(scenario, **KINDS[kind][0]) for kind in KINDS for scenario in VERDICTS]
    (chart / "templates/jobs.yaml").write_text(yaml.safe_dump_all(jobs))

    def upgrade(*flags):
        target = (kubectl.target[0], f"--namespace={kubectl.namespace}")
        command = ["helm", "upgrade", "--install", "jobs", chart, *target, *flags]
        return subprocess.run(command, capture_output=True, text=True)

    assert upgrade().returncode == 0
    seen = [job for job in kubectl.all("tunewright") if job["metadata"]["name"] != "unseen"]
    for job in seen:
        job["status"] = status_after(job["metadata"]["name"], job["kind"])
    kubectl("replace", "--subresource=status", "-f-", stdin="\n".join(map(json.dumps, seen)))
    for kind in KINDS:
        kubectl.patch(kind, "edited", {"spec": {"runPolicy": {"retryToken": "2"}}})
    yield upgrade, kubectl
    kubectl("delete", "tunewright", "--all", "--wait=false")


def health(job):
    """In Lua 5.1, as Argo CD runs it, but without even the libraries that it leaves open."""
    lua = LuaRuntime()
    script = lua.compile(SCRIPTS[f"resource.customizations.health.tunewright.dev_{job['kind']}"])
    lua.globals().setfenv(script, lua.table_from({"obj": job}, recursive=True))
    return dict(script())


def test_argo_cd_reads_each_phase_rightly(release):
    jobs = release[1].all("tunewright")
    assert len(jobs) == len(KINDS) * len(VERDICTS)
    for job in jobs:
        scenario, found = job["metadata"]["name"], health(job)
        assert found["status"] == VERDICTS[scenario][0], job
        assert ("Boom." in found["message"]) is (scenario in ("failed", "retrying"))
        assert health({k: v for k, v in job.items() if k != "status"})["status"] == "Progressing"


@pytest.mark.slow
def test_kstatus_reads_each_phase_rightly(release):
    """Helm waits by the library that Flux uses, and names each resource that is not Current."""
    complaint = release[0]("--wait", "--timeout=4s").stderr
    named = re.findall(r"resource (\w+)/[-\w]+/(\w+) not ready. status: (\w+)", complaint)
    assert {(kind, scenario): verdict for kind, scenario, verdict in named} == {
        (kind, scenario): verdict
        for kind in KINDS
        for scenario, (_, verdict) in VERDICTS.items()
        if verdict != "Current"
    }, complaint


def test_kubectl_waits_for_success_alone(release):
    def holding(condition):
        holds = f'{{.status.conditions[?(@.type=="{condition}")].status}}'
        output = f'-ojsonpath={{range .items[*]}}{{.metadata.name}}={holds}{{"\\n"}}{{end}}'
        return re.findall(r"(\w+)=True", release[1]("get", "tunewright", output))

    assert holding("Ready") == ["succeeded"] * len(KINDS)
    release[1]("wait", "--for=condition=Ready", *(f"{kind}/succeeded" for kind in KINDS))
