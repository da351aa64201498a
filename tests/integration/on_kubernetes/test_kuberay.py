"""What we make, against KubeRay's own schemas and Kubernetes' own admission."""

import json

import pytest
from typer.testing import CliRunner

from support import kuberay
from support.kubectl import RefusedError
from support.manifests import GPU_COMPUTE, LOADED_POD, ROOT, manifest
from support.operator import operator
from tunewright.main import app
from tunewright_api.manifests import load_documents

JOBS = {
    "plain": manifest("plain"),
    "loaded": manifest(
        "7b.loaded",
        data={"train": {"uri": "configmap://rows/train.jsonl"}},
        output={"uri": "pvc://models/runs"},
        compute=GPU_COMPUTE,
        pod=LOADED_POD,
    ),
}


def render(job, *flags):
    result = CliRunner().invoke(app, ["render", "-f", "-", *flags], input=json.dumps(job))
    objects = load_documents(result.stdout)
    for each in objects:
        del each["metadata"]["namespace"]
    return objects


def dry_run(kubectl, document):
    kubectl("create", "-f-", "--dry-run=server", "--validate=strict", stdin=json.dumps(document))


@pytest.mark.parametrize("name", JOBS)
def test_pods_pass_restricted_pod_security(kubectl, name):
    *support, ray_job = render(JOBS[name])
    cluster = ray_job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", [])]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", **t, "metadata": t["metadata"] | {"name": "pod"}}
        for t in (ray_job["spec"]["submitterPodTemplate"], *(group["template"] for group in groups))
    ]
    for document in (*support, *pods):
        dry_run(kubectl, document)
    del pods[0]["spec"]["securityContext"]
    with pytest.raises(RefusedError, match="violates PodSecurity"):
        dry_run(kubectl, pods[0])


@pytest.mark.skipif(not kuberay.releases(), reason="set KUBERAY_CRDS; see docs/development.md")
@pytest.mark.parametrize("crd", kuberay.releases() or [None], ids=lambda p: p and p.parent.name)
@pytest.mark.slow
def test_each_release_takes_our_ray_jobs_strictly(plane, kubectl, crd):
    has_token_auth = "authOptions" in crd.read_text()
    with kuberay.installed(plane.admin, crd.read_text()), operator(plane):
        for job in JOBS.values():
            dry_run(
                kubectl, render(job, "--token-auth" if has_token_auth else "--no-token-auth")[-1]
            )
            kubectl.apply(job)
            kubectl.await_status(job["metadata"]["name"], phase="Starting")
        made = [job["spec"]["rayClusterSpec"] for job in kubectl.all("rayjobs")]
        assert ["authOptions" in cluster for cluster in made] == [has_token_auth] * len(JOBS)

        kubectl.apply(manifest("typo", pod={"envFrom": [{"secretReff": {"name": "s3"}}]}))
        status = kubectl.await_status("typo", phase="Failed", reason="RayJobInvalid")
        assert "secretReff" in status["message"]
    kubectl("delete", "ftj", "--all")


def knowing(section, without=None, **inner):
    fields = {name: {"x-kubernetes-preserve-unknown-fields": True} for name in section} | inner
    return {"type": "object", "properties": {k: v for k, v in fields.items() if k != without}}


@pytest.mark.parametrize(
    ("lacks", "ray_auth", "words"), [(None, "token", "1.5.1"), ("labels", "auto", "older than")]
)
def test_an_old_kuberay_is_named_and_demanded_auth_never_dropped(
    plane, kubectl, lacks, ray_auth, words
):
    crd = json.loads(kuberay.open_crd("RayJob"))
    cluster = render(manifest(), "--no-token-auth")[-1]["spec"]["rayClusterSpec"]
    head = knowing(cluster["headGroupSpec"], without=lacks)
    spec = kuberay.ANYTHING | {
        "properties": {"rayClusterSpec": knowing(cluster, headGroupSpec=head)}
    }
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {"spec": spec}
    with kuberay.installed(plane.admin, json.dumps(crd)), operator(plane, rayAuth=ray_auth):
        kubectl.apply(manifest())
        status = kubectl.await_status("job", phase="Pending", reason="KubeRayTooOld")
        assert words in status["message"]
        assert kubectl.all("rayjobs") == []
    kubectl("delete", "ftj", "--all")


@pytest.mark.slow
def test_a_job_waits_for_kuberay_to_be_installed(plane, kubectl):
    with operator(plane):
        kubectl.apply(manifest())
        kubectl.await_status("job", phase="Pending", reason="KubeRayMissing")
        with kuberay.installed(plane.admin, kuberay.open_crd("RayJob")):
            kubectl.await_status("job", 60, phase="Starting")
            name = kubectl.all("rayjobs")[0]["metadata"]["name"]
            kubectl.patch("rayjob", name, {"status": {"jobDeploymentStatus": "Initializing"}})
            kubectl.await_status("job", reason="StartingPods")


@pytest.mark.parametrize("form", ["merged", "adapter"])
@pytest.mark.slow
def test_the_serving_examples_are_valid(plane, kubectl, form):
    folder = ROOT / "examples/serving"
    for document in load_documents((folder / f"vllm-{form}.yaml").read_bytes()):
        dry_run(plane.admin, document)
    if not (crds := [p for each in kuberay.releases() for p in each.parent.glob("*services.yaml")]):
        pytest.skip("KUBERAY_CRDS has no ray.io_rayservices.yaml")
    with kuberay.installed(plane.admin, crds[-1].read_text()):
        dry_run(kubectl, *load_documents((folder / f"ray-serve-{form}.yaml").read_bytes()))
