"""What keeps pods from starting or makes the kubelet end them, and what the chart gives them."""

from contextlib import suppress

from support.cluster import MINUTES, await_no_ray_pods, chart_values, ray_pods
from support.jobs import KINDS
from support.kubectl import RefusedError
from support.manifests import manifest

_MISSING_KEY = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}
_MISSING_FILE = {
    "volumes": [{"name": "ca", "secret": {"secretName": "company-ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
}
_SMALL = {"cpu": "500m", "memory": "1Gi"}
OBSTACLES = {
    "image": ({"pod": {"image": "Not-An-Image"}}, "ImagePullFailed", "Not-An-Image"),
    "secret": ({"pod": {"env": [_MISSING_KEY]}}, "ContainerRefused", '"hf" not found'),
    "file": ({"pod": _MISSING_FILE}, "VolumesNotReady", "Secret company-ca"),
    "claim": ({"output": {"uri": "pvc://nowhere/runs"}}, "Unschedulable", '"nowhere" not found'),
    "size": ({"compute": {"cpu": 1000}}, "Unschedulable", "Insufficient cpu"),
    "quota": ({"compute": {"ephemeralStorage": "2Gi"}}, "PodsRefused", "exceeded quota"),
}


def test_each_obstacle_is_named_and_the_start_deadline_frees_the_pods(kubectl):
    """KubeRay alone would wait for ever, with no reason given. The kinds take turns."""
    kubectl("create", "quota", "disk", "--hard=requests.ephemeral-storage=1Gi")
    kinds = dict(zip(OBSTACLES, KINDS * 2, strict=True))
    for name, (sections, _, _) in OBSTACLES.items():
        sections = kinds[name].short | {"compute": _SMALL} | sections
        source = {"uri": "s3://data/rows.jsonl"}
        sections["data"] = {"input" if "input" in sections["data"] else "train": source}
        kubectl.apply(manifest(name, runPolicy={"startDeadlineSeconds": MINUTES}, **sections))
    for name, (_, reason, words) in OBSTACLES.items():
        failed = kubectl.await_status(name, 3 * MINUTES, kinds[name].name, phase="Failed")
        assert (failed["reason"], failed["attempt"]) == ("StartDeadlineExceeded", 1)
        assert words in failed["message"]
        selector = f"--field-selector=involvedObject.name={name},reason={reason},type=Warning"
        assert kubectl.all("events", selector), name
    await_no_ray_pods(kubectl)


def test_shared_memory_is_memory_and_a_full_disk_is_named(kubectl, tiny_job):
    """NCCL fails on a small /dev/shm, and an eviction for disk use names no limit."""
    compute = {"cpu": 1, "memory": "4Gi", "ephemeralStorage": "200Mi"}
    kubectl.apply(tiny_job(compute=compute, training={"maxSteps": 10**6}))
    kubectl.await_status("job", 5 * MINUTES, phase="Running")
    [pod] = ray_pods(kubectl)
    shared = kubectl("exec", pod, "--", "df", "--output=fstype,size", "-BG", "/dev/shm")
    assert shared.split()[2:] == ["tmpfs", "4G"]

    with suppress(RefusedError):  # the kubelet may be quick
        kubectl("exec", pod, "--", "dd", "if=/dev/zero", "of=/tmp/large", "bs=1M", "count=300")
    failed = kubectl.await_status("job", 5 * MINUTES, phase="Failed")
    assert (failed["reason"], failed["attempt"]) == ("OutOfDisk", 1), failed
    assert "200Mi" in failed["message"]
    await_no_ray_pods(kubectl)


def test_offline_jobs_take_models_from_the_shared_cache(kubectl, volume, tiny_job, tiny_model):
    commit, folder = "a" * 40, "models--org--tiny"
    volume.put(tiny_model, f"{folder}/snapshots/{commit}")
    volume.run("sh", "-c", f"mkdir {folder}/refs && printf {commit} >{folder}/refs/main")
    with chart_values(offline=True, modelCache={"claimName": "work", "readOnly": True}):
        kubectl.apply(tiny_job(name="cached", model={"name": "org/tiny"}))
        kubectl.apply(tiny_job(name="absent", model={"name": "org/other"}))
        kubectl.await_status("cached", 8 * MINUTES, phase="Succeeded")
        failed = kubectl.await_status("absent", 5 * MINUTES, phase="Failed", attempt=1)
    assert "org/other is not in the cache" in failed["message"]
