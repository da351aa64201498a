"""`tunewright run`, in its own process and on a real Ray."""

import gc
import json
import os
import signal
import subprocess
import sys
import weakref
from functools import partial

import psutil
import pytest
import torch
from typer.testing import CliRunner

from support.command import run_command, run_locally, write_manifest
from support.kubectl import eventually
from support.manifests import jsonl, manifest, sums
from support.processes import descendants, has_ended
from support.sweeps import grid
from support.training import local_run, start, train
from support.web import Hub, serving
from tunewright.main import app
from tunewright_trainer.training.strategies import ddp

TRAINING = {"batchSize": 5, "epochs": 2, "learningRate": 0.005}


def job(folder, model, **sections):
    (folder / "train.jsonl").write_text(jsonl(sums(28)))
    data = {"train": {"uri": "train.jsonl"}, "evalRows": 7}
    defaults = {"model": {"uri": str(model)}, "data": data, "training": TRAINING, "output": None}
    return manifest(**defaults | sections)


def in_one_process(folder, model, training):
    return train(
        start(local_run(folder / "one", model, sums(28), {"evalRows": 7}, training=training))
    )[0]


def worker_of(command):
    [worker] = descendants("RayTrainWorker", of=command.pid)
    return worker


ON_RAY = {"compute": {"strategy": "fsdp"}}


@pytest.fixture
def model_on_the_hub(tmp_path, tiny_model, monkeypatch):
    """For new processes, which have to download it and may show progress bars."""
    hub = Hub("org/model")
    hub.push({file.name: file.read_bytes() for file in tiny_model.iterdir()})
    with serving(hub) as url:
        monkeypatch.delenv("HF_HUB_DISABLE_PROGRESS_BARS")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        yield hub.repository


@pytest.mark.slow
def test_a_job_of_one_process_imports_nothing_twice_and_shows_only_our_lines(
    tmp_path, tiny_model, model_on_the_hub
):
    scored = {"metrics": ["exactMatch"], "generation": {"maxNewTokens": 2}}
    document = job(tmp_path, tiny_model, evaluation=scored)
    document["spec"]["model"] = {"name": model_on_the_hub}
    write_manifest(tmp_path, document)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(run_command(tmp_path), **pipes) as command:
        lines = []
        for line in command.stderr:
            lines.append(line)
            assert "scoring" not in line or not command.children()
        [item] = json.load(command.stdout)["items"]
    said = "".join(lines).partition("FineTuneJob job succeeded")[0].splitlines()
    assert {line.split()[0] for line in said} <= {"job:", "Warning"}, said
    assert any(line.startswith("job: scoring") for line in said)
    expected = in_one_process(tmp_path, tiny_model, TRAINING).metrics
    assert item["status"]["metrics"]["evalLoss"] == expected.eval_loss


@pytest.mark.slow
@pytest.mark.parametrize("sections", [{}, pytest.param(ON_RAY, marks=pytest.mark.slowest)])
def test_sigterm_and_ctrl_c_save_the_step_and_a_run_holds_its_lock(tmp_path, tiny_model, sections):
    endless = {"maxSteps": 10**6, "evalEverySteps": 10**6}
    document = job(tmp_path, tiny_model, training=endless, **sections)
    write_manifest(tmp_path, document)
    # A test run in the background ignores Ctrl-C, and would pass that on.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)

    def stop_with(number, at_step, meanwhile=lambda: None):
        options = {
            "stderr": subprocess.PIPE,
            "text": True,
            "preexec_fn": heed_ctrl_c,
            "start_new_session": True,
        }
        with subprocess.Popen(run_command(tmp_path), **options) as command:
            try:
                assert any(f"training {at_step}/" in line for line in command.stderr)
                family = descendants(of=command.pid)
                assert worker_of(command) in family if sections else not family
                meanwhile()
                # A terminal sends Ctrl-C to Ray's processes too.
                (os.killpg if number == signal.SIGINT else os.kill)(command.pid, number)
                _, said = command.communicate(timeout=120)
            finally:
                command.kill()
        assert command.returncode == 130
        assert said.splitlines()[-1].endswith("The same command resumes from the last checkpoint.")
        assert "Traceback" not in said
        eventually(lambda: all(map(has_ended, family)), 60)

    def saved_steps():
        files = tmp_path.glob("work/runs/*/checkpoints/*/checkpoint.json")
        return [json.loads(file.read_text())["state"]["step"] for file in files]

    def run_again():
        assert run_locally(tmp_path, document, exit_code=1)["reason"] == "RunConflict"

    stop_with(signal.SIGTERM, at_step=0)
    [first] = saved_steps()
    stop_with(signal.SIGINT, first, run_again)
    assert max(saved_steps()) > first


@pytest.mark.slow
@pytest.mark.slowest
def test_a_killed_worker_is_a_crash(tmp_path, tiny_model):
    endless = {"maxSteps": 10**6, "evalEverySteps": 1}
    write_manifest(tmp_path, job(tmp_path, tiny_model, training=endless, **ON_RAY))
    with subprocess.Popen(run_command(tmp_path), stdout=subprocess.PIPE) as command:
        try:
            eventually(lambda: list(tmp_path.glob("work/runs/*/checkpoints/*")), 180)
            worker_of(command).kill()
            listing = json.loads(command.communicate(timeout=180)[0])
        finally:
            command.kill()
    assert (command.returncode, listing["items"][0]["status"]["reason"]) == (1, "WorkerDied")


@pytest.mark.slow
def test_a_sweep_without_ray_saves_its_trial_and_does_not_count_it_as_failed(tmp_path, tiny_model):
    endless, search = {"maxSteps": 10**6, "evalEverySteps": 10**6}, grid(learningRate=[0.1, 0.01])
    write_manifest(tmp_path, job(tmp_path, tiny_model, training=endless, search=search))
    with subprocess.Popen(run_command(tmp_path), stderr=subprocess.PIPE, text=True) as command:
        try:
            eventually(lambda: list(tmp_path.glob("work/runs/*/trials/*/trial.json")), 120)
            command.terminate()
            said = command.communicate(timeout=120)[1]
        finally:
            command.kill()
    assert command.returncode == 130, said
    [trial] = tmp_path.glob("work/runs/*/trials/*/trial.json")
    assert list(trial.parent.rglob("checkpoint.json"))
    assert json.loads(trial.read_text())["state"] == "Running"


@pytest.mark.gpu
def test_a_gpu_learns_what_the_cpu_learns(tmp_path, tiny_model):
    training = TRAINING | {"precision": "fp32"}
    status = run_locally(
        tmp_path, job(tmp_path, tiny_model, training=training, compute={"gpusPerWorker": 1})
    )
    expected = in_one_process(tmp_path, tiny_model, training).metrics
    assert status["metrics"]["evalLoss"] == pytest.approx(expected.eval_loss, abs=1e-3)


WITH_A_STALLED_DOWNLOAD = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from tunewright.main import app
from tunewright_trainer.models.source import ModelRepo

def stall():
    print("downloading", file=sys.stderr, flush=True)
    time.sleep(600)

def fetch_weights(self):
    with ThreadPoolExecutor() as pool:  # as huggingface_hub does
        pool.submit(stall).result()

ModelRepo.fetch_weights = fetch_weights
app()
"""


@pytest.mark.slow
def test_one_ctrl_c_ends_a_download(tmp_path, tiny_model):
    write_manifest(tmp_path, job(tmp_path, tiny_model))
    line = [sys.executable, "-c", WITH_A_STALLED_DOWNLOAD, *run_command(tmp_path)[1:]]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as run:
        try:
            assert "downloading\n" in run.stderr
            run.send_signal(signal.SIGINT)
            _, said = run.communicate(timeout=60)
        finally:
            run.kill()
    assert (run.returncode, "Traceback" in said) == (130, False)


def test_a_failed_job_leaves_its_memory_to_the_next(tmp_path, tiny_model, monkeypatch):
    models, build_model, thresholds = [], ddp.build_model, gc.get_threshold()

    def recording(*arguments):
        models.append(weakref.ref(model := build_model(*arguments)))
        return model

    monkeypatch.setattr(ddp, "build_model", recording)
    monkeypatch.setattr(ddp, "norm_of", lambda _: torch.tensor(torch.nan))
    write_manifest(tmp_path, job(tmp_path, tiny_model))
    gc.set_threshold(0)
    try:
        result = CliRunner().invoke(app, list(map(str, run_command(tmp_path)[1:])))
        assert [model() for model in models] == [None]
    finally:
        gc.set_threshold(*thresholds)
    assert json.loads(result.stdout)["items"][0]["status"]["reason"] == "Diverged"
