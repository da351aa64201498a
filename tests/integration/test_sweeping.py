"""Sweeps on a real Ray, with workers and processes that die."""

import os
import signal
import time
from contextlib import closing, nullcontext

import psutil
import pytest
import ray
import torch
from peft import AutoPeftModelForCausalLM

from support.command import run_locally
from support.inference import chat_ids, column, generated, read
from support.kubectl import eventually
from support.manifests import jsonl, manifest, sums
from support.nodes import extra_node
from support.sweeps import Sweep, grid
from support.training import drive_on_ray, local_run, start, train
from tunewright_trainer.errors import JobError
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.models.pretrained import load_tokenizer
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.artifacts import download
from tunewright_trainer.storage.location import Location
from tunewright_trainer.sweep.worker_group import WorkerGroup, WorkerResources

DATA = {"evalRows": 6}
TRAINING = {"maxSteps": 6, "evalEverySteps": 2, "batchSize": 4, "scheduler": "constant"}


def ranks():
    def is_rank(process):
        try:
            return "".join(process.cmdline()).startswith("ray::_Rank")
        except psutil.Error:
            return False

    return set(filter(is_rank, psutil.Process().children(recursive=True)))


def have_released():
    return not ranks() and ray.available_resources() == ray.cluster_resources()


def test_one_command_runs_a_sweep_a_job_from_it_and_an_inference_in_order(tmp_path, tiny_model, s3):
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
    """A restart must not lose the search, nor an early stop leak its workers."""
    search = grid(learningRate=[1e-2, 9e-3, 1e-5, 2e-5, 3e-5, 4e-5]) | {"asha": {}}
    training = TRAINING | {"maxSteps": 60, "evalEverySteps": 10}
    sections = {"training": training, "search": search, "compute": {"workers": 2}}
    run, seen = local_run(tmp_path, tiny_model, sums(30), DATA, **sections), set()

    def terminate(report):
        if report.results.best and report.results.trials.running:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1.1)  # the trial waits meanwhile, and is then due to check for a stop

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
    """Trials must not run on after the sweep has failed."""
    search = grid(lora_alpha=[8, 1e38, 16]) | {"maxFailedTrials": 0}
    sections = {"training": {"maxSteps": 10**6}, "search": search, "compute": {"workers": 2}}
    run = local_run(tmp_path, tiny_model, sums(30), DATA, **sections)
    report = drive_on_ray(run)
    assert report.failure.reason == "TrialsFailed"
    assert (report.results.trials.running, report.results.trials.ended) == (0, 1)
    eventually(have_released, 60)


def test_a_lost_node_ends_the_attempt_and_not_its_trial(ray_cluster, tmp_path, tiny_model):
    """The node is as large as the worker asks, so that it has to be placed there."""
    sections = {"training": TRAINING, "search": grid(seed=[1])}
    sweep = Sweep(run := local_run(tmp_path, tiny_model, sums(30), DATA, **sections))
    with (
        extra_node(num_cpus=1000) as node,
        closing(WorkerGroup(WorkerResources(1, 999.5, False))) as group,
    ):
        group.start(sweep.controller.next_assignment())
        eventually(lambda: any("join" in "".join(each.cmdline()) for each in ranks()), 60)
        node.kill_raylet()
        with pytest.raises(JobError) as caught:
            next_event(group)
    assert (caught.value.failure.reason, caught.value.failure.retry) == ("WorkerDied", "Counted")
    assert Sweep(run).controller.next_assignment().trial == 1


def test_a_dead_process_fails_its_trial_and_the_next_gets_new_ones(
    ray_cluster, tmp_path, tiny_model
):
    """One trial's crash must not discard the sweep. A process that dies while idle fails none."""
    sections = {"training": TRAINING, "search": grid(seed=[1, 2])}
    sweep = Sweep(local_run(tmp_path, tiny_model, sums(30), DATA, **sections))
    with closing(WorkerGroup(WorkerResources(2, 2, use_gpu=False))) as group:
        group.start(sweep.controller.next_assignment())
        assert sweep.controller.handle(1, next_event(group))
        ranks().pop().kill()
        group.resume()
        assert not sweep.controller.handle(1, next_event(group))
        eventually(lambda: not ranks())
        run_next(sweep, group)
        ranks().pop().kill()
        run_next(sweep, group)
    assert sweep.controller.done
    assert [(each.trial, each.reason) for each in sweep.results.failures] == [("1", "WorkerDied")]
    assert sweep.results.best.trial == "2"


def next_event(group):
    while (event := group.poll()) is None:
        assert ray.wait(group.pending, timeout=120)[0], "the worker hangs"
    return event


def run_next(sweep, group):
    group.start(assignment := sweep.controller.next_assignment())
    while sweep.controller.handle(assignment.trial, next_event(group)):
        group.resume()


def test_the_processes_of_one_worker_train_a_trial_as_one_does(
    ray_cluster, tmp_path, tiny_model, device
):
    """Under each strategy, trial after trial in the same processes: one is pruned, one diverges."""
    size = min(2, torch.cuda.device_count()) if device == "cuda" else 2
    search = grid(lora_alpha=[32, 1e-3, 1e38, 64]) | {"asha": {}}
    training = TRAINING | {"learningRate": 0.005}
    with closing(WorkerGroup(WorkerResources(size, 2, use_gpu=device == "cuda"))) as group:
        for strategy in ("ddp", "fsdp", "deepspeed"):
            compute = {"strategy": strategy, "gpusPerWorker": size}
            sections = {"training": training, "search": search, "compute": compute}
            sweep = Sweep(local_run(tmp_path / strategy, tiny_model, sums(30), DATA, **sections))
            while not sweep.controller.done:
                run_next(sweep, group)
            states = [trial.state for trial in sweep.store.trials.values()]
            assert states == ["Completed", "Pruned", "Failed", "Completed"], strategy

            best, folder = sweep.results.best, tmp_path / f"{strategy}-job"
            alone = local_run(folder, tiny_model, sums(30), DATA, training=training | best.config)
            expected = train(start(alone))[0].metrics.eval_loss
            assert best.eval_loss == pytest.approx(expected, abs=1e-3), strategy
