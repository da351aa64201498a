"""Patches against kubectl's own merge, and on their way through kubectl, Helm and the server."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from support import kuberay
from support.kubectl import eventually
from support.manifests import GPU_COMPUTE, LOADED_POD, ROOT, manifest, resource
from support.operator import operator
from tunewright.main import app
from tunewright_api.manifests import dump_documents, load_documents
from tunewright_operator import children
from tunewright_operator.children.strategic_merge import merge
from tunewright_operator.settings import Settings


def ray(**fields):
    return {"containers": [{"name": "ray", **fields}]}


PATCHES = [
    {"priorityClassName": "high", "securityContext": {"fsGroup": None, "runAsUser": 7}},
    {"nodeSelector": {"pool": None, "zone": "a"}, "affinity": {"nodeAffinity": {}}},
    {"securityContext": {"$patch": "replace", "runAsGroup": 3}},
    {"securityContext": {"$patch": "delete"}},
    {"imagePullSecrets": [{"name": "other"}], "hostAliases": [{"ip": "10.0.0.1"}]},
    {"imagePullSecrets": [{"name": "other"}, {"$patch": "replace"}]},
    {"volumes": [{"name": "tunewright-tmp", "$patch": "delete"}, {"name": "new", "emptyDir": {}}]},
    {"volumes": [{"name": "ca", "$retainKeys": ["name", "secret"], "secret": {"secretName": "s"}}]},
    {"volumes": [{"name": "ca", "configMap": {"items": [{"key": "a", "path": "b"}]}}]},
    {"initContainers": [{"name": "i", "image": "x", "restartPolicy": "Always"}]},
    {"containers": [{"name": "logs", "image": "x", "args": ["a"]}]},
    {"topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1}]},
    {"resourceClaims": [{"name": "nic"}], "schedulingGates": [{"name": "gate"}]},
    ray(resources={"limits": {"rdma/ib": 1, "cpu": None}}, livenessProbe=None),
    ray(securityContext={"capabilities": {"add": ["IPC_LOCK"], "drop": ["NET_RAW"]}}),
    ray(env=[{"name": "HOME", "value": "/x"}, {"name": "A", "value": "b"}]),
    ray(env=[{"name": "HF_TOKEN", "valueFrom": None, "value": "b"}]),
    ray(env=[{"name": "HOME", "$patch": "delete"}], envFrom=[{"secretRef": {"name": "only"}}]),
    ray(volumeMounts=[{"mountPath": "/etc/ca", "subPath": "x"}, {"mountPath": "/y", "name": "ca"}]),
    ray(ports=[{"containerPort": 1}], volumeDevices=[{"devicePath": "/d", "name": "ca"}]),
]


def rendered(settings, token_auth=True, **sections):
    owner = resource(**sections)
    pins = children.pin(owner, settings)
    return children.render(owner, pins, settings, attempt=1, token_auth=token_auth)


def unordered(value):
    """kubectl puts a patch's new items first, and we put them last."""
    if isinstance(value, list):
        return sorted(map(unordered, value), key=lambda item: json.dumps(item, sort_keys=True))
    return {k: unordered(v) for k, v in value.items()} if isinstance(value, dict) else value


def test_the_merge_is_that_of_kubectl():
    job = rendered(Settings(), compute=GPU_COMPUTE, pod=LOADED_POD)[-1]
    ours = job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]["spec"]
    for patch in [*PATCHES, *PATCHES[4:]]:  # and again, when the lists have those items
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": ours}
        command = [
            "kubectl",
            "patch",
            "--local",
            "-f-",
            "-ojson",
            "-p",
            json.dumps({"spec": patch}),
        ]
        theirs = json.loads(subprocess.check_output(command, input=json.dumps(pod), text=True))
        ours = merge(ours, patch)
        assert unordered(ours) == unordered(theirs["spec"]), patch


def without_group(priority):
    spec = {"priorityClassName": priority, "securityContext": {"fsGroup": None}}
    patches = [{"template": {"spec": spec}}]
    return manifest(output={"uri": "pvc://shared/runs"}, pod={"patches": patches})


def head_of(ray_job):
    return ray_job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]


def test_a_null_survives_render():
    text = dump_documents([without_group("high")])
    head = head_of(
        load_documents(CliRunner().invoke(app, ["render", "-f-"], input=text).stdout)[-1]
    )
    assert head["securityContext"].keys() & {"fsGroup", "fsGroupChangePolicy"} == {
        "fsGroupChangePolicy"
    }


@pytest.mark.parametrize("flags", [(), ("--server-side",)])
@pytest.mark.slow
def test_a_null_survives_one_apply_after_another(plane, kubectl, flags):
    def launched(priority):
        [head] = map(head_of, eventually(lambda: kubectl.all("rayjobs")))
        assert head["priorityClassName"] == priority
        return head

    with kuberay.installed(plane.admin, kuberay.open_crd("RayJob")), operator(plane):
        for priority in ("first", "second"):
            for _ in range(2):
                kubectl.apply(without_group(priority), *flags)
            kubectl.patch("ftj", "job", {"spec": {"runPolicy": {"suspend": False}}})
            assert "fsGroup" not in eventually(lambda p=priority: launched(p))["securityContext"]
            kubectl.patch("ftj", "job", {"spec": {"runPolicy": {"suspend": True}}})
            eventually(lambda: not kubectl.all("rayjobs"))
    kubectl("delete", "ftj", "--all")


def settings_from(values):
    command = ["helm", "template", ROOT / "helm/tunewright", "-f", values]
    objects = load_documents(subprocess.check_output(command))
    [pod] = [o["spec"]["template"]["spec"] for o in objects if o["kind"] == "Deployment"]
    assert pod["nodeSelector"] == {"kubernetes.io/arch": "amd64"}
    return Settings.model_validate_json(pod["containers"][0]["env"][0]["value"])


@pytest.mark.slow
@pytest.mark.slowest
def test_each_platforms_values_give_pods_that_the_server_accepts(plane, kubectl):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce-")
    strict = ("create", "-f-", "--dry-run=server", "--validate=strict", "-ojson")
    [crd] = [each.read_text() for each in kuberay.releases()[-1:]] or [kuberay.open_crd("RayJob")]
    workers = {}
    with kuberay.installed(plane.admin, crd):
        for values in (ROOT / "examples/values").glob("*.yaml"):
            for mode in ("SidecarMode", "K8sJobMode"):
                settings = settings_from(values).replace(submission_mode=mode)
                objects = rendered(settings, compute=GPU_COMPUTE, output=None)
                for each in objects:
                    del each["metadata"]["namespace"]
                items = {"apiVersion": "v1", "kind": "List", "items": objects}
                kubectl(*strict, stdin=json.dumps(items))
                assert ("submitterPodTemplate" in objects[-1]["spec"]) == (mode == "K8sJobMode")
            pod = objects[-1]["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]
            pod |= {"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"] | {"name": "a"}}
            workers[values.stem] = json.loads(kubectl(*strict, stdin=json.dumps(pod)))["spec"]

    requests = {name: w["containers"][0]["resources"]["requests"] for name, w in workers.items()}
    assert requests["eks-efa"]["vpc.amazonaws.com/efa"] == "4"
    assert requests["aks-infiniband"]["rdma/ib"] == "8"
    assert workers["gke"]["containers"][0]["image"].endswith("-cuda12")
    assert workers["openshift"]["securityContext"]["fsGroupChangePolicy"]
    assert "fsGroup" not in workers["openshift"]["securityContext"]  # the null has survived Helm
