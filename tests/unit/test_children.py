import json
import re
from dataclasses import replace

import pytest

from support.manifests import GPU_COMPUTE, LOADED_POD, resource
from tunewright_api.run import Run
from tunewright_operator import children
from tunewright_operator.children import names
from tunewright_operator.settings import Settings

SETTINGS = Settings(cpu_image="trainer:cpu", cuda_image="trainer:cuda", gpu_label="gpu/model")


def render(token_auth=True, settings=SETTINGS, **sections):
    owner = resource(**sections)
    pins = children.pin(owner, settings)
    return children.render(owner, pins, settings, attempt=1, token_auth=token_auth)


def templates(**options):
    spec = render(**options)[-1]["spec"]
    cluster = spec["rayClusterSpec"]
    found = {
        "head": cluster["headGroupSpec"]["template"],
        "submitter": spec["submitterPodTemplate"],
    }
    if groups := cluster.get("workerGroupSpecs"):
        found["worker"] = groups[0]["template"]
    return found


def container(template):
    return template["spec"]["containers"][0]


def test_children_get_distinct_legal_names():
    """KubeRay refuses dots, leading digits and long names, and truncation can make two equal."""
    chosen = [
        "qwen2.5-lora",
        "qwen2-5-lora",
        "7b-sft",
        "x" * 62 + "a",
        "x" * 62 + "b",
        "a" * 29 + ".b",
    ]
    owners = [resource(name) for name in chosen]
    first = owners[0]
    owners += [
        replace(first, kind=replace(first.kind, name=k)) for k in ("HyperSweep", "BatchInference")
    ]
    owners.append(resource(chosen[0], uid="created again"))
    made = [names.ray_job(owner, 99999) for owner in owners]
    assert len(set(made)) == len(owners)
    assert all(re.fullmatch("[a-z]([-a-z0-9]{0,45}[a-z0-9])?", name) for name in made)


def test_only_workers_get_the_hardware():
    pods = templates(compute=GPU_COMPUTE)
    worker = pods["worker"]["spec"]
    assert container(pods["worker"])["resources"]["limits"] == {
        "cpu": "12",
        "memory": "48Gi",
        "ephemeral-storage": "100Gi",
        "nvidia.com/gpu": "4",
    }
    assert worker["nodeSelector"] == {"pool": "big", "gpu/model": "NVIDIA-A100"}
    assert [each["key"] for each in worker["tolerations"]] == ["spot", "nvidia.com/gpu"]
    for other in (pods["head"], pods["submitter"]):
        assert "nvidia.com/gpu" not in json.dumps(other)
        assert not {"nodeSelector", "tolerations"} & other["spec"].keys()


def test_the_head_of_several_workers_takes_no_work():
    cluster = render(compute=GPU_COMPUTE)[-1]["spec"]["rayClusterSpec"]
    assert cluster["headGroupSpec"]["rayStartParams"] == {"num-cpus": "0", "num-gpus": "0"}
    group = cluster["workerGroupSpecs"][0]
    assert group["replicas"] == group["minReplicas"] == group["maxReplicas"] == 2


def test_one_worker_is_one_ray_pod():
    pods = templates(compute=GPU_COMPUTE | {"workers": 1})
    assert "worker" not in pods
    assert container(pods["head"])["resources"]["limits"]["nvidia.com/gpu"] == "4"
    assert pods["head"]["spec"]["nodeSelector"]["pool"] == "big"


@pytest.mark.parametrize(("gpus", "image"), [(0, "trainer:cpu"), (1, "trainer:cuda")])
def test_the_image_follows_the_gpus(gpus, image):
    assert container(templates(compute={"gpusPerWorker": gpus})["head"])["image"] == image


def test_pod_settings_reach_the_right_pods():
    for role, template in templates(compute={"workers": 2}, pod=LOADED_POD).items():
        spec, main = template["spec"], container(template)
        assert main["image"] == LOADED_POD["image"]
        assert spec["imagePullSecrets"] == LOADED_POD["imagePullSecrets"]
        assert spec["serviceAccountName"] == "trainer"
        assert template["metadata"]["labels"]["team"] == "support"
        assert template["metadata"]["annotations"] == LOADED_POD["annotations"]
        assert spec["automountServiceAccountToken"] is (role == "head")
        runs_the_job = role != "submitter"
        assert (LOADED_POD["env"][0] in main["env"]) is runs_the_job
        assert (main.get("envFrom") == LOADED_POD["envFrom"]) is runs_the_job
        assert (LOADED_POD["volumes"][0] in spec["volumes"]) is runs_the_job
        assert (LOADED_POD["volumeMounts"][0] in main["volumeMounts"]) is runs_the_job


def test_the_charts_defaults_reach_every_job_and_yield_to_its_own():
    settings = Settings(
        env=[{"name": "HF_TOKEN", "value": "shared"}, {"name": "PROXY", "value": "p"}],
        env_from=[{"secretRef": {"name": "shared"}}],
        image_pull_secrets=[{"name": "mirror"}, {"name": "registry"}],
        offline=True,
        model_cache={"claimName": "hub", "readOnly": True},
    )
    pods = templates(settings=settings, compute={"workers": 2}, pod=LOADED_POD)
    for template in pods.values():
        assert template["spec"]["imagePullSecrets"] == [{"name": "registry"}, {"name": "mirror"}]
    assert not {"PROXY", "HF_HUB_CACHE"} & {
        v["name"] for v in container(pods.pop("submitter"))["env"]
    }
    for main in map(container, pods.values()):
        env = {variable["name"]: variable.get("value") for variable in main["env"]}
        assert len(env) == len(main["env"])
        assert (env["PROXY"], env["HF_TOKEN"], env["HF_HUB_OFFLINE"]) == ("p", None, "1")
        assert main["envFrom"] == [*settings.env_from, *LOADED_POD["envFrom"]]
        [cache] = [m for m in main["volumeMounts"] if m["mountPath"] == env["HF_HUB_CACHE"]]
        assert cache["readOnly"]


@pytest.mark.parametrize("cache", ["work", "hub"])
def test_the_model_cache_is_one_volume_even_if_the_job_uses_its_claim(cache):
    settings = Settings(model_cache={"claimName": cache})
    head = templates(settings=settings, output={"uri": "pvc://work/runs"})["head"]
    claims = {
        volume["name"]: volume["persistentVolumeClaim"]["claimName"]
        for volume in head["spec"]["volumes"]
        if "persistentVolumeClaim" in volume
    }
    assert sorted(claims.values()) == sorted({"work", cache})
    assert claims[container(head)["volumeMounts"][-2]["name"]] == cache


def test_each_claim_is_mounted_once_and_only_the_output_is_writable():
    head = templates(
        model={"uri": "pvc://base/llama"},
        data={"train": {"uri": "pvc://work/a.jsonl"}, "eval": {"uri": "configmap://rows/b"}},
        output={"uri": "pvc://work/runs"},
    )["head"]
    mounts = [(m["mountPath"], m["readOnly"]) for m in container(head)["volumeMounts"]]
    assert [mount for mount in mounts if mount[0].startswith("/mnt")] == [
        ("/mnt/tunewright/volumes/work", False),
        ("/mnt/tunewright/volumes/base", True),
        ("/mnt/tunewright/configmaps/rows", True),
    ]


def test_a_volume_of_the_user_can_take_the_place_of_tmp():
    pod = {
        "volumes": [{"name": "fast", "emptyDir": {}}],
        "volumeMounts": [{"name": "fast", "mountPath": "/tmp"}],
    }
    for role, template in templates(pod=pod).items():
        at_tmp = [
            m["name"] for m in container(template)["volumeMounts"] if m["mountPath"] == "/tmp"
        ]
        assert at_tmp == ["tunewright-tmp" if role == "submitter" else "fast"]


def test_user_text_reaches_only_the_run_document():
    text = "$(reboot); `id` $5"
    run_map, *others = render(data={"train": {"uri": "s3://b/$(x)"}, "systemPrompt": text})
    assert Run.model_validate_json(run_map["data"]["run.json"]).spec.data.system_prompt == text
    assert "$" not in json.dumps(others)


def test_the_run_document_holds_no_environment():
    run_map = render(pod={"env": [{"name": "HF_TOKEN", "value": "hunter2"}]})[0]
    assert "hunter2" not in json.dumps(run_map)


@pytest.mark.parametrize("token_auth", [True, False])
def test_every_pod_agrees_on_the_auth_mode(token_auth):
    cluster = render(token_auth)[-1]["spec"]["rayClusterSpec"]
    assert ("authOptions" in cluster) is token_auth
    for template in templates(token_auth=token_auth, compute={"workers": 2}).values():
        off = {"name": "RAY_AUTH_MODE", "value": "disabled"} in container(template)["env"]
        assert off is not token_auth
