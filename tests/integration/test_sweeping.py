"""Sweeps on a real Ray Tune, and a worker's training processes."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import psutil
import pytest
import torch
from peft import AutoPeftModelForCausalLM

from support.command import run_locally
from support.inference import chat_ids, column, generated, read
from support.kubectl import eventually
from support.manifests import jsonl, manifest, sums
from support.sweeps import Sweep, grid
from support.training import drive_on_ray, local_run, start, train
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.models.pretrained import load_tokenizer
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.artifacts import download
from tunewright_trainer.storage.location import Location
from tunewright_trainer.sweep.worker_group import Hands, WorkerGroup

DATA = {"evalRows": 6}
TRAINING = {"maxSteps": 6, "evalEverySteps": 2, "batchSize": 4, "scheduler": "constant"}


def ranks():
    def is_rank(process):
        try:
            return "tunewright_trainer.sweep.worker" in process.cmdline()
        except psutil.Error:
            return False

    return set(filter(is_rank, psutil.Process().children(recursive=True)))


def have_released():
    import ray

    return not ranks() and ray.available_resources() == ray.cluster_resources()


def test_one_command_runs_a_sweep_its_heir_and_an_inference_in_order(tmp_path, tiny_model, s3):
    (tmp_path / "train.jsonl").write_text(jsonl(sums(30)))
    data = {"train": {"uri": "train.jsonl"}, **DATA}
    output = {"uri": f"{s3}/pipeline"}
    shared = {"model": {"uri": str(tiny_model)}, "data": data, "output": output}
    search = grid(learningRate=[1e-4, 1e-2], lora_rank=[2])
    questions = {
        "input": {"uri": "train.jsonl", "limit": 5},
        "columns": {"reference": "completion"},
    }
    asking = {"model": {"from": {"name": "final"}}, "generation": {"maxNewTokens": 6}}
    sweep, job, answers = run_locally(
        tmp_path,
        manifest("answers", data=questions, output=output, **asking),
        manifest("final", training={"fromSweep": "search", "maxSteps": 6}, **shared),
        manifest("search", training=TRAINING, search=search, **shared),
        every=True,
    )
    best = sweep["best"]
    assert best["config"] == {
        "batchSize": 4,
        "scheduler": "constant",
        "learningRate": 1e-2,
        "lora": {"rank": 2},
    }
    assert (best["step"], best["evalLoss"]) == (6, pytest.approx(job["metrics"]["evalLoss"], 1e-4))

    def fetched(uri):
        folder = Location(uri, "s3", uri.removeprefix("s3://"))
        download(folder, list(folder.file_sizes()), tmp_path / folder.name)
        return tmp_path / folder.name

    model = AutoPeftModelForCausalLM.from_pretrained(export := fetched(job["modelUri"]))
    tokenizer = load_tokenizer(export, "")
    assert column(read(fetched(answers["outputUri"]))) == [
        generated(model, tokenizer, chat_ids(tokenizer, row["prompt"])) for row in sums(5)
    ]
    assert answers["rows"]["scored"] == 5


def test_six_trials_share_two_workers_outlast_sigterm_and_give_them_back(
    ray_cluster, tmp_path, tiny_model
):
    """S3, S6."""
    search = grid(learningRate=[1e-2, 9e-3, 1e-5, 2e-5, 3e-5, 4e-5]) | {"asha": {}}
    training = TRAINING | {"maxSteps": 60, "evalEverySteps": 10}
    sections = {"training": training, "search": search, "compute": {"workers": 2}}
    run, seen = local_run(tmp_path, tiny_model, sums(30), DATA, **sections), set()

    def terminate(report):
        if report.results.best and report.results.trials.running:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1.1)  # the trial waits meanwhile, and is then due to ask for news

    with pytest.raises(KeyboardInterrupt):
        drive(run, Reporter(run, terminate), nullcontext)
    eventually(have_released, 60)
    saved = max(Sweep(run).store.in_state("Running"), key=lambda trial: trial.training.step)
    logs = tmp_path / run.uri / "logs"
    assert f"Step {saved.training.step} is saved" in (logs / "start-1-driver.log").read_text()

    drive(run, reporter := Reporter(run, lambda _: seen.update(ranks())), nullcontext)
    counts = reporter.results.trials
    assert reporter.report.succeeded, reporter.report.failure
    assert (counts.ended, counts.running, counts.failed) == (6, 0, 0)
    assert counts.pruned >= 4
    log = (logs / "start-3-driver.log").read_text()
    assert f"Trial {saved.number} resumes from step-{saved.training.step}-start-1" in log
    assert len(seen) == 2, "one process for each worker, from the first trial to the export"
    eventually(have_released, 60)


def test_one_failure_too_many_stops_the_trials_that_run(ray_cluster, tmp_path, tiny_model):
    """S2."""
    search = grid(lora_alpha=[8, 1e38, 16]) | {"maxFailedTrials": 0}
    sections = {"training": {"maxSteps": 10**6}, "search": search, "compute": {"workers": 2}}
    run = local_run(tmp_path, tiny_model, sums(30), DATA, **sections)
    report = drive_on_ray(run)
    assert report.failure.reason == "TrialsFailed"
    assert (report.results.trials.running, report.results.trials.ended) == (0, 1)
    eventually(have_released, 60)


def test_a_dead_actor_ends_the_attempt_and_not_its_trial(ray_cluster, tmp_path, tiny_model):
    sections = {"training": {"maxSteps": 10**6}, "search": grid(seed=[1])}
    run = local_run(tmp_path, tiny_model, sums(30), DATA, **sections)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: eventually(ranks, 120).pop().parent().kill())
        failure = drive_on_ray(run).failure
    assert (failure.reason, failure.retry) == ("WorkerDied", "Counted")
    assert Sweep(run).controller.next_assignment().trial == 1
    eventually(have_released, 60)


def test_a_dead_process_fails_its_trial_and_the_next_gets_new_ones(tmp_path, tiny_model, crews):
    """S2."""
    crew, _ = crews("cpu")
    sections = {"training": TRAINING, "search": grid(seed=[1, 2])}
    sweep = Sweep(local_run(tmp_path, tiny_model, sums(30), DATA, **sections))
    crew.begin(assignment := sweep.controller.next_assignment())
    assert sweep.controller.handle(assignment.trial, crew.listen(timeout=None))
    ranks().pop().kill()
    assert not sweep.controller.handle(assignment.trial, crew.listen(timeout=None))
    assert not ranks()
    work_off(sweep, crew)
    assert (sweep.results.trials.failed, sweep.results.best.trial) == (1, "2")


def work_off(sweep, crew):
    while not sweep.controller.done:
        crew.begin(assignment := sweep.controller.next_assignment())
        while sweep.controller.handle(assignment.trial, crew.listen(timeout=60)):
            pass


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "deepspeed"])
def test_the_processes_of_one_worker_train_a_trial_as_one_does(
    tmp_path, tiny_model, strategy, device, crews
):
    """Trial after trial in the same processes: one that is pruned, and one that diverges."""
    search = grid(lora_alpha=[32, 1e-3, 1e38, 64]) | {"asha": {}}
    training = TRAINING | {"learningRate": 0.005}
    crew, size = crews(device)
    compute = {"strategy": strategy, "gpusPerWorker": size}
    sections = {"training": training, "search": search, "compute": compute}
    work_off(sweep := Sweep(local_run(tmp_path, tiny_model, sums(30), DATA, **sections)), crew)
    states = [trial.state for trial in sweep.store.trials.values()]
    assert states == ["Completed", "Pruned", "Failed", "Completed"]

    best = sweep.results.best
    alone = local_run(tmp_path / "job", tiny_model, sums(30), DATA, training=training | best.config)
    assert best.eval_loss == pytest.approx(train(start(alone))[0].metrics.eval_loss, abs=1e-3)


@pytest.fixture(scope="module")
def crews():
    started = {}

    def crew_on(device):
        size = min(2, torch.cuda.device_count()) if device == "cuda" else 2
        return started.setdefault(
            device, WorkerGroup(Hands(size, device == "cuda", threads=1))
        ), size

    yield crew_on
    for crew in started.values():
        crew.close()
