"""Jobs on a cluster with KubeRay, our chart and our images. No pod needs a route to the Hub."""

import json
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.cluster import MINUTES, await_no_ray_pods, ray_pods
from support.command import PROGRAM, run_locally
from support.kubectl import eventually
from support.manifests import DISTILGPT2, e2e_rows, manifest, sums
from support.tables import as_csv
from tunewright_trainer.data.prepare import LARGE
from tunewright_trainer.models.source import ModelRepo


@contextmanager
def training_paused(kubectl, pod):
    """Fails at the end if the training process has been killed meanwhile."""
    script = (
        "import psutil; [trainer] = (p for p in psutil.process_iter(['cmdline']) "
        "if ' '.join(p.info['cmdline'] or []).startswith('ray::RayTrainWorker')); trainer.{}()"
    )
    kubectl("exec", pod, "--", "python", "-c", script.format("suspend"))
    yield
    kubectl("exec", pod, "--", "python", "-c", script.format("resume"))


def tunewright(kubectl, *arguments):
    command = [PROGRAM, *arguments, *kubectl.target, "--namespace", kubectl.namespace]
    return subprocess.check_output(command, text=True, timeout=15 * MINUTES)


def shape(value):
    return {key: shape(item) for key, item in value.items()} if isinstance(value, dict) else None


@pytest.mark.smoke
def test_two_workers_tune_a_real_model_as_a_laptop_does(kubectl, volume, tmp_path):
    inputs = tmp_path / "work/volumes/work/inputs"
    shutil.copytree(ModelRepo(DISTILGPT2, None).fetch_weights(), inputs / "model")
    (inputs / "rows.jsonl").write_bytes(e2e_rows())
    volume.put(inputs, "inputs")
    small_requests = {"name": "ray", "resources": {"requests": {"cpu": "150m", "memory": "1500Mi"}}}
    # The pods must be gone long before that, since nothing is left to save.
    spec = {"containers": [small_requests], "terminationGracePeriodSeconds": 600}
    job = manifest(
        "gpt2.e2e",
        model={"uri": "pvc://work/inputs/model"},
        data={
            "train": {"uri": "pvc://work/inputs/rows.jsonl", "limit": 64},
            "evalRows": 12,
            "maxLength": 256,
        },
        training={"batchSize": 8, "learningRate": 5e-4, "precision": "fp32"},
        compute={"workers": 2, "cpu": 1, "memory": "4Gi"},
        pod={"patches": [{"template": {"spec": spec}}]},
        output={"uri": "pvc://work/runs"},
    )
    # What GitHub's smallest runner, with 2 cores and 7 GB, has left beside the cluster's pods.
    kubectl("create", "quota", "runner", "--hard=requests.cpu=700m,requests.memory=5Gi")
    kubectl.apply(job)
    with ThreadPoolExecutor() as pool:
        followed = pool.submit(tunewright, kubectl, "logs", "gpt2.e2e", "--follow")
        [watched] = json.loads(tunewright(kubectl, "watch", "gpt2.e2e", "-o", "json"))["items"]
    status = kubectl.status("gpt2.e2e")
    assert (status["phase"], status["attempt"], watched["status"]) == ("Succeeded", 1, status)
    assert status["metrics"]["evalLoss"] < status["metrics"]["baseEvalLoss"]
    await_no_ray_pods(kubectl)

    tunewright(kubectl, "report", "gpt2.e2e", "-o", report := tmp_path / "report.html")
    assert f"<dd>{status['metrics']['evalLoss']}</dd>" in report.read_text()
    from_pod, stored = (tunewright(kubectl, "logs", "gpt2.e2e", *f) for f in ([], ["--stored"]))
    for log in (followed.result(), from_pod, stored):
        assert log.count(f"Steps: {status['progress']['total']}.") == 1
    assert "Job submission server" in from_pod.replace(stored, "")
    eventually(lambda: "tunewright-reader" not in kubectl("get", "pods"))

    load = (
        "import sys, peft, transformers;"
        "base = transformers.AutoModelForCausalLM.from_pretrained('inputs/model');"
        "model = peft.PeftModel.from_pretrained(base, sys.argv[1]);"
        "print(all(w.any() for name, w in model.named_parameters() if 'lora_B' in name))"
    )
    folder = status["modelUri"].removeprefix("pvc://work/")
    assert volume.run("python", "-c", load, folder) == "True\n"

    local = run_locally(tmp_path, job)
    print(f"On the cluster: {status['metrics']}\nLocally: {local['metrics']}")
    assert shape(local) == shape(status)
    assert local["data"] == status["data"]
    for loss in ("trainLoss", "evalLoss", "baseEvalLoss"):
        assert local["metrics"][loss] == pytest.approx(status["metrics"][loss], abs=1e-3)


def test_a_large_folder_is_tokenized_on_the_workers(kubectl, volume, tiny_job, tmp_path):
    (folder := tmp_path / "large").mkdir()
    padded = [row | {"padding": "x" * (LARGE // 9000)} for row in sums(5000)]
    for name in ("a.csv", "b.csv"):
        (folder / name).write_bytes(as_csv(padded))
    volume.put(folder, "large")
    kubectl.apply(
        tiny_job(
            data={"train": {"uri": "pvc://work/large"}, "evalRows": 8, "testRows": 8},
            training={"method": "full", "maxSteps": 4},
            compute={"workers": 2, "cpu": 1, "memory": "4Gi"},
        )
    )
    status = kubectl.await_status("job", 10 * MINUTES, phase="Succeeded")
    assert (status["attempt"], status["data"]["trainRows"]) == (1, 9984)
    assert "overlappingRows" not in status["data"], "the two copies of a row are in one split"
    assert status["metrics"]["testLoss"] > 0
    log = status["runUri"].removeprefix("pvc://work/") + "/logs/start-1-driver.log"
    assert "on Ray Data" in volume.run("cat", log)


@pytest.mark.parametrize(("workers", "victim"), [(1, "head"), (2, "worker")])
def test_an_evicted_job_resumes_and_a_recreated_one_does_not(
    kubectl, volume, tiny_job, workers, victim
):
    """A retry must not start from zero, nor a new job take an old one's checkpoint."""
    job = tiny_job(
        training={"maxSteps": 10**6, "checkpointEverySteps": 10, "evalEverySteps": 10**6},
        compute={"workers": workers, "cpu": 1, "memory": "4Gi"},
        runPolicy={"backoffLimit": 0},
    )

    def await_checkpoint(start):
        eventually(
            lambda: kubectl.status("job").get("checkpointUri", "").endswith(f"start-{start}"),
            8 * MINUTES,
        )
        return kubectl.status("job")

    kubectl.apply(job)
    first = await_checkpoint(1)
    kubectl("delete", "pod", ray_pods(kubectl, f"ray.io/node-type={victim}")[0], "--wait=false")
    second = await_checkpoint(2)
    assert (second["attempt"], second["runUri"]) == (2, first["runUri"])
    assert kubectl.all("events", "--field-selector=reason=Evicted")

    kubectl("delete", "finetunejob", "job")
    await_no_ray_pods(kubectl)
    old = first["runUri"].removeprefix("pvc://work/")
    resumed = re.search(
        r"Resuming from step-(\d+)", volume.run("cat", f"{old}/logs/start-2-driver.log")
    )
    assert int(resumed[1]) >= int(first["checkpointUri"].split("-")[-3])
    listing = volume.run("ls", "-lR", "--full-time", old)
    kubectl.apply(job)
    assert await_checkpoint(1)["runUri"] != first["runUri"]
    assert volume.run("ls", "-lR", "--full-time", old) == listing


@pytest.mark.parametrize(("workers", "victim"), [(1, "head"), (2, "worker"), (2, "head")])
def test_a_pod_that_is_told_to_stop_saves_its_step(kubectl, volume, tiny_job, workers, victim):
    """Meanwhile `logs --follow` goes on from one attempt to the next."""
    never = 10**6
    training = {"maxSteps": never, "checkpointEverySeconds": never, "evalEverySteps": never}
    kubectl.apply(
        tiny_job(training=training, compute={"workers": workers, "cpu": 1, "memory": "4Gi"})
    )
    eventually(lambda: kubectl.status("job").get("progress", {}).get("completed"), 8 * MINUTES)
    reached = kubectl.status("job")["progress"]["completed"]
    pod = ray_pods(kubectl, f"ray.io/node-type={victim}")[0]
    training_pod = pod if workers == 1 else ray_pods(kubectl, "ray.io/node-type=worker")[0]
    with ThreadPoolExecutor() as pool:
        followed = pool.submit(tunewright, kubectl, "logs", "job", "--follow")
        try:
            with training_paused(kubectl, training_pod):  # a real model's step takes this long
                kubectl("delete", "pod", pod, "--wait=false")
                time.sleep(8)
            status = kubectl.await_status("job", 8 * MINUTES, attempt=2, reason="Training")
            time.sleep(5)
        finally:
            kubectl("delete", "finetunejob", "job")
    saved = int(status["checkpointUri"].split("-")[-3])
    assert saved >= reached
    log = followed.result()
    assert (log.count(f"Steps: {never}."), log.count(f"Resuming from step-{saved}-")) == (2, 1)


def test_a_mistake_fails_once_and_frees_the_cluster(kubectl, tiny_job):
    kubectl.apply(tiny_job(data={"train": {"uri": "configmap://typo/rows.jsonl"}}))
    status = kubectl.await_status("job", 5 * MINUTES, phase="Failed")
    assert (status["reason"], status["attempt"]) == ("InputNotFound", 1)
    assert "configmap://typo/rows.jsonl" in status["message"]
    await_no_ray_pods(kubectl)


def test_storage_that_only_the_head_sees_fails_before_training(kubectl, tiny_job):
    """A claim that the workers do not share would show only at the first checkpoint."""
    own_disk = {
        "volumes": [{"name": "own", "emptyDir": {}}],
        "volumeMounts": [{"name": "own", "mountPath": "/mnt/tunewright/volumes/work/runs"}],
    }
    kubectl.apply(tiny_job(pod=own_disk, compute={"workers": 2, "cpu": 1, "memory": "4Gi"}))
    kubectl.await_status("job", 5 * MINUTES, phase="Failed", reason="StorageNotShared", attempt=1)


def test_too_little_memory_is_final(kubectl, tiny_job):
    kubectl.apply(tiny_job(compute={"cpu": 1, "memory": "1500Mi"}))
    status = kubectl.await_status("job", 5 * MINUTES, phase="Failed")
    assert (status["reason"], status["attempt"]) == ("OutOfMemory", 1), status
    await_no_ray_pods(kubectl)


def test_a_gpu_job_waits_for_a_node_with_its_label(kubectl, tiny_job):
    [node, *_] = kubectl.all("nodes", "-l", "!nvidia.com/gpu.product")
    name, image = (
        node["metadata"]["name"],
        kubectl.get("pod", "shell")["spec"]["containers"][0]["image"],
    )

    def advertise(gpus, product):
        offer = {"nvidia.com/gpu": gpus}
        kubectl.patch(
            "node",
            name,
            {"status": {"capacity": offer, "allocatable": offer}},
            "--subresource=status",
        )
        kubectl.patch("node", name, {"metadata": {"labels": {"nvidia.com/gpu.product": product}}})

    compute = {"gpusPerWorker": 1, "gpuType": "Imaginary-B", "cpu": 1, "memory": "4Gi"}
    try:
        advertise("1", "Imaginary-A")
        kubectl.apply(tiny_job(compute=compute, pod={"image": image}))
        status = kubectl.await_status("job", MINUTES, phase="Starting", reason="Unschedulable")
        assert "nvidia.com/gpu.product=Imaginary-B" in status["message"]
        assert "didn't match Pod's node affinity/selector" in status["message"]

        advertise("1", "Imaginary-B")
        eventually(
            lambda: kubectl.get("pod", ray_pods(kubectl)[0])["spec"].get("nodeName") == name,
            MINUTES,
        )
        # The GPU is only a number, and the job must notice that rather than use the CPU.
        kubectl.await_status("job", 5 * MINUTES, phase="Failed", reason="GpuMissing")
        await_no_ray_pods(kubectl)
    finally:
        advertise(None, None)
