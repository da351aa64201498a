import json
import re
from contextlib import suppress
from dataclasses import replace

import hypothesis
import pytest
from hypothesis import strategies as st

from support.manifests import GPU_COMPUTE, LOADED_POD, resource
from tunewright_api.run import GRACE_PERIOD_VARIABLE, Run, identity
from tunewright_operator import children
from tunewright_operator.children import names
from tunewright_operator.children.strategic_merge import PatchError
from tunewright_operator.settings import Settings
from tunewright_trainer.runtime.signals import seconds_to_save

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
        assert other["spec"]["nodeSelector"] == {}
        assert other["spec"]["tolerations"] == GPU_COMPUTE["tolerations"]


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
        assert template["metadata"]["annotations"]["example.com/cost"] == "42"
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


def test_the_root_of_the_images_is_mounted_to_be_read():
    data = {"train": {"uri": "s3://rows/a.csv"}, "images": {"root": "pvc://scans/2026"}}
    mounts = container(templates(data=data)["head"])["volumeMounts"]
    assert ("/mnt/tunewright/volumes/scans", True) in {
        (m["mountPath"], m["readOnly"]) for m in mounts
    }


def test_the_files_of_rewards_and_the_environment_reach_the_workers():
    worker = templates(
        objective="grpo",
        rewards=[{"name": "brief", "uri": "configmap://rewards/brief.py"}],
        environment={"uri": "pvc://shop/environment.py"},
        compute={"workers": 2},
    )["worker"]
    mounts = {(m["mountPath"], m.get("readOnly")) for m in container(worker)["volumeMounts"]}
    assert mounts >= {
        ("/mnt/tunewright/configmaps/rewards", True),
        ("/mnt/tunewright/volumes/shop", True),
    }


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


def test_every_pod_is_held_to_the_images_architecture_and_has_limits():
    settings = SETTINGS.replace(architecture="amd64")
    for compute, wanted in (({}, "amd64"), ({"nodeSelector": {"kubernetes.io/arch": "x"}}, "x")):
        for template in templates(settings=settings, compute={"workers": 2} | compute).values():
            assert template["spec"]["nodeSelector"] == {"kubernetes.io/arch": wanted}
            assert container(template)["resources"]["limits"].keys() == {"cpu", "memory"}


def test_the_submitter_of_a_gpu_job_pulls_the_small_image():
    assert container(templates(compute=GPU_COMPUTE)["submitter"])["image"] == "trainer:cpu"


def test_autoscalers_leave_ray_pods_alone_unless_told_otherwise():
    evict, disrupt = "cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-disrupt"
    pods = templates(compute={"workers": 2})
    for role in ("head", "worker"):
        assert pods[role]["metadata"]["annotations"] == {evict: "false", disrupt: "true"}
    own = templates(pod={"annotations": {evict: "true"}})["head"]["metadata"]["annotations"]
    assert own[evict] == "true"


@pytest.mark.parametrize(("output", "group"), [("pvc://work/runs", 1000), ("s3://runs", None)])
def test_fs_group_reaches_no_volume_that_is_only_read(output, group):
    pods = templates(model={"uri": "pvc://shared/llama"}, output={"uri": output})
    spec = pods["head"]["spec"]
    assert spec["securityContext"].get("fsGroup") == group
    claims = [volume.get("persistentVolumeClaim") for volume in spec["volumes"]]
    assert {"claimName": "shared", "readOnly": True} in claims
    assert "fsGroup" not in pods["submitter"]["spec"]["securityContext"]


def test_tmp_on_a_volume_from_a_patch_is_writable():
    disk = {"name": "tunewright-tmp", "emptyDir": None, "ephemeral": {}}
    assert patched(spec_patch(volumes=[disk]))["worker"]["spec"]["securityContext"]["fsGroup"]


def test_a_cache_that_is_also_an_input_stays_writable():
    settings = Settings(model_cache={"claimName": "hub"})
    spec = templates(settings=settings, model={"uri": "pvc://hub/llama"})["head"]["spec"]
    assert {"claimName": "hub"} in [each.get("persistentVolumeClaim") for each in spec["volumes"]]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_slice_of_a_gpu(workers):
    compute = {"workers": workers, "gpusPerWorker": 1, "gpuResource": "nvidia.com/gpu.shared"}
    cluster = render(compute=compute)[-1]["spec"]["rayClusterSpec"]
    group = cluster.get("workerGroupSpecs", [cluster["headGroupSpec"]])[0]
    limits = container(group["template"])["resources"]["limits"]
    assert (limits["nvidia.com/gpu.shared"], "nvidia.com/gpu" in limits) == ("1", False)
    assert group["rayStartParams"] == {"num-gpus": "1"}


def test_labels_reach_the_ray_job_and_replace_none_of_ours():
    labels = {"kueue.x-k8s.io/priority-class": "high", names.UID_LABEL: "other"}
    found = render(runPolicy={"labels": labels})[-1]["metadata"]["labels"]
    assert (found["kueue.x-k8s.io/priority-class"], found[names.UID_LABEL]) == ("high", "uid-1")


@pytest.mark.parametrize(
    ("pod", "account"),
    [
        ({}, "shared"),
        ({"serviceAccountName": "own"}, "own"),
        ({"patches": [{"template": {"spec": {"serviceAccountName": "patched"}}}]}, "patched"),
    ],
)
def test_the_account_that_the_head_runs_as_may_report(pod, account):
    made = {o["kind"]: o for o in render(settings=Settings(service_account_name="shared"), pod=pod)}
    assert made["RoleBinding"]["subjects"][0]["name"] == account
    assert "ServiceAccount" not in made


def test_the_network_policy_can_be_widened_or_left_out():
    def policies(**values):
        made = render(settings=Settings(network_policy=values))
        return [each["spec"]["ingress"] for each in made if each["kind"] == "NetworkPolicy"]

    rule = {"ports": [{"port": 8080}]}
    assert policies(extraIngress=[rule]) == [[*policies()[0], rule]]
    assert policies(enabled=False) == []


def patched(*patches, chart=(), workers=2):
    settings = Settings(pod_patches=list(chart))
    return templates(settings=settings, compute={"workers": workers}, pod={"patches": [*patches]})


def spec_patch(*roles, **spec):
    return {"template": {"spec": spec}} | ({"roles": list(roles)} if roles else {})


def ray_patch(**fields):
    return spec_patch(containers=[{"name": "ray", **fields}])


def test_patches_apply_by_role_and_the_jobs_come_last():
    chart = [spec_patch(priorityClassName="all", tolerations=[{"key": "a"}])]
    own = spec_patch("worker", priorityClassName="w", tolerations=[{"key": "b"}, {"key": "a"}])
    for_head = spec_patch("head", priorityClassName="h")

    def found(workers):
        return {
            role: (t["spec"]["priorityClassName"], *(x["key"] for x in t["spec"]["tolerations"]))
            for role, t in patched(own, for_head, chart=chart, workers=workers).items()
        }

    assert found(2) == {"head": ("h", "a"), "worker": ("w", "a", "b"), "submitter": ("all", "a")}
    assert found(1) == {"head": ("w", "a", "b"), "submitter": ("all", "a")}


def test_a_sidecar_comes_after_ray_and_the_submitter_gets_no_ray():
    containers = [{"name": "logs", "image": "x"}, {"name": "ray", "workingDir": "/tmp"}]
    pods = patched(spec_patch(containers=containers))
    found = {role: [c["name"] for c in t["spec"]["containers"]] for role, t in pods.items()}
    assert (found["worker"], found["submitter"]) == (["ray", "logs"], ["submitter", "logs"])


@pytest.mark.parametrize(("workers", "given", "saving"), [(1, 300, 290), (2, 300, 290), (2, 9, 6)])
def test_the_time_to_save_follows_the_workers_grace_period(monkeypatch, workers, given, saving):
    assert seconds_to_save() == 20
    own, chart = (
        spec_patch(*r, terminationGracePeriodSeconds=s) for r, s in ((["worker"], given), ([], 5))
    )
    pods = patched(own, chart=[chart], workers=workers)
    del pods["submitter"]
    for template in pods.values():
        env = {each["name"]: each["value"] for each in container(template)["env"]}
        assert template["spec"]["terminationGracePeriodSeconds"] == given
        assert env["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] == env["RAY_JOB_STOP_WAIT_TIME_S"]
        assert env["RAY_JOB_STOP_WAIT_TIME_S"] == str(given)
    monkeypatch.setenv(GRACE_PERIOD_VARIABLE, env[GRACE_PERIOD_VARIABLE])
    assert seconds_to_save() == saving


@pytest.mark.parametrize(
    ("patch", "words"),
    [
        (ray_patch(command=["sleep"]), "command and args"),
        (ray_patch(args=["x"]), "command and args"),
        (ray_patch(**{"$patch": "delete"}), "containers is invalid"),
        (ray_patch(volumeMounts=[{"mountPath": "/etc/tunewright", "name": "x"}]), "mount at /etc"),
        (ray_patch(ports=[{"name": "metrics", "containerPort": 8080}]), "dashboard (8265)"),
        (ray_patch(env=[{"value": "1"}]), "containers[ray].env needs its name"),
        (ray_patch(env={"A": "1"}, image=7), "containers.0.image is invalid"),
        (spec_patch(containers=[{"name": "rya"}]), "rya has no image"),
        (spec_patch(containers=[{"$patch": "replace"}, {"name": "a", "image": "b"}]), "the first"),
        (spec_patch(volumes=[{"name": "tunewright-run", "$patch": "delete"}]), "tunewright-run"),
        (ray_patch(env=None), "the variable HOME"),
        (spec_patch(volumes=[{"name": "tunewright-tmp", "$patch": "delete"}]), "a volume at /tmp"),
        (spec_patch(restartPolicy="Always"), "restartPolicy"),
        (spec_patch(automountServiceAccountToken=False), "reports the job's status"),
        (spec_patch(terminationGracePeriodSeconds="5m"), "terminationGracePeriodSeconds"),
        (spec_patch(**{"$setElementOrder/containers": []}), "not supported"),
        ({"template": {"spec": None}}, "template.spec is invalid"),
        ({"template": {"tolerations": []}}, "indent it under"),
        ({"template": {"metadata": {"labels": None}}}, "the label tunewright.dev/"),
        ({"template": {"metadata": {"labels": {"ray.io/cluster": "x"}}}}, "ray.io/cluster"),
        ({"template": {"metadata": {"labels": {"cost": 42}}}}, "labels.cost is invalid"),
    ],
)
def test_a_patch_that_would_break_the_job_is_refused_by_name(patch, words):
    with pytest.raises(PatchError, match=r"^pod\.patches\[1\], on the ") as raised:
        patched(spec_patch(priorityClassName="fine"), patch)
    assert words in str(raised.value)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 9) | st.sampled_from(["ray", "delete", "replace"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["containers", "volumes", "env", "name", "image", "ports", "$patch", "$retainKeys"]
            ),
            inner,
            max_size=3,
        )
    ),
    max_leaves=8,
)


@hypothesis.settings(max_examples=300, deadline=None, derandomize=True)
@hypothesis.given(first=JSON, second=JSON)
def test_any_patch_gives_pods_or_a_refusal(first, second):
    with suppress(PatchError):
        pods = patched({"template": {"spec": first}}, {"template": {"spec": second}})
        assert container(pods["worker"])["name"] == "ray"


PUBLISH = {"uri": "pvc://served/v3", "oci": {"ref": "example.com/a:v3", "secretName": "pusher"}}


def test_only_the_head_can_publish():
    for role, template in templates(compute={"workers": 2}, publish=PUBLISH).items():
        volumes = json.dumps(template["spec"]["volumes"])
        assert ("pusher" in volumes, "served" in volumes) == (role == "head",) * 2


@pytest.mark.parametrize("workers", [1, 2])
def test_an_attempt_that_only_publishes_gets_no_gpu(workers):
    owner = resource(compute=GPU_COMPUTE | {"workers": workers}, publish=PUBLISH)
    pins = children.pin(owner, SETTINGS).replace(only_publish=True)
    ray_job = children.render(owner, pins, SETTINGS, attempt=2, token_auth=True)[-1]
    cluster = ray_job["spec"]["rayClusterSpec"]
    head = cluster["headGroupSpec"]
    assert not cluster.get("workerGroupSpecs")
    assert "nvidia.com/gpu" not in json.dumps(ray_job)
    assert head["rayStartParams"].get("num-gpus", "0") == "0"
    assert container(head["template"])["image"] == "trainer:cpu"


def test_publishing_is_no_part_of_a_runs_identity():
    assert identity(resource(publish=PUBLISH)) == identity(resource())
