"""Sweeps on a real Ray, with workers and processes that die."""

import os
import signal
import tempfile
import time
from contextlib import ExitStack, closing, nullcontext
from functools import cache

import pytest
import ray
import torch

from support.kubectl import eventually
from support.manifests import sums
from support.nodes import next_event, ranks
from support.scoring import BRIEFLY, LEARNING, labelled
from support.sweeps import Sweep, grid
from support.training import drive_on_ray, drive_without_ray, local_run, start, train
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.runtime.ray_pool import WorkerGroup
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.sweep.worker import TrialRunner

DATA = {"evalRows": 6}
TRAINING = {"maxSteps": 6, "evalEverySteps": 2, "batchSize": 4, "scheduler": "constant"}


def have_released():
    return not ranks() and ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"]


@pytest.mark.slow
def test_six_trials_share_two_workers_outlast_sigterm_and_give_them_back(tmp_path, tiny_model):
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


@pytest.mark.slow
@pytest.mark.slowest
def test_one_failure_too_many_stops_the_trials_that_run(tmp_path, tiny_model):
    """Trials must not run on after the sweep has failed."""
    search = grid(lora_alpha=[8, 1e38, 16]) | {"maxFailedTrials": 0}
    sections = {"training": {"maxSteps": 10**6}, "search": search, "compute": {"workers": 2}}
    run = local_run(tmp_path, tiny_model, sums(30), DATA, **sections)
    report = drive_on_ray(run)
    assert report.failure.reason == "TrialsFailed"
    assert (report.results.trials.running, report.results.trials.ended) == (0, 1)
    eventually(have_released, 60)


@pytest.fixture(scope="class")
def worker_on(tmp_path_factory):
    """It holds a CPU of Ray, for which a test outside its class would wait for ever."""
    folder = tmp_path_factory.mktemp("me@lab é")  # which a file:// URL would escape
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(folder))

        @cache
        def start(device):
            size = min(2, torch.cuda.device_count()) if device == "cuda" else 2
            group = WorkerGroup(TrialRunner, size, 1, use_gpu=device == "cuda")
            return stack.enter_context(closing(group)), size

        yield start


def run_next(sweep, group):
    group.start(assignment := sweep.controller.next_assignment())
    while sweep.controller.handle(assignment.trial, next_event(group)):
        group.resume()


def kill_a_process_of(group):
    pid = ray.get(group._ranks[1].__ray_call__.remote(lambda _: os.getpid()))
    os.kill(pid, signal.SIGKILL)


class TestOneWorker:
    @pytest.mark.parametrize("strategy", ["ddp", "fsdp", "deepspeed"])
    @pytest.mark.sampled(0)
    def test_the_processes_of_one_worker_train_a_trial_as_one_does(
        self, tmp_path, tiny_model, strategy, device, worker_on
    ):
        """Trial after trial in the same processes: one that is pruned, and one that diverges."""
        search = grid(lora_alpha=[32, 1e-3, 1e38, 64]) | {"asha": {}}
        training = TRAINING | {"learningRate": 0.005}
        group, size = worker_on(device)
        compute = {"strategy": strategy, "gpusPerWorker": size}
        sections = {"training": training, "search": search, "compute": compute}
        sweep = Sweep(local_run(tmp_path, tiny_model, sums(30), DATA, **sections))
        while not sweep.controller.done:
            run_next(sweep, group)
        states = [trial.state for trial in sweep.store.trials.values()]
        assert states == ["Completed", "Pruned", "Failed", "Completed"]

        best = sweep.results.best
        alone = local_run(
            tmp_path / "job", tiny_model, sums(30), DATA, training=training | best.config
        )
        assert best.eval_loss == pytest.approx(train(start(alone))[0].metrics.eval_loss, abs=1e-3)

    @pytest.mark.slow
    @pytest.mark.slowest
    def test_a_dead_process_fails_its_trial_and_the_next_gets_new_ones(
        self, tmp_path, tiny_model, worker_on
    ):
        """A crash must not discard the sweep. A process that dies while idle fails no trial."""
        sections = {"training": TRAINING, "search": grid(seed=[1, 2])}
        sweep = Sweep(local_run(tmp_path, tiny_model, sums(30), DATA, **sections))
        group, _ = worker_on("cpu")
        group.start(sweep.controller.next_assignment())
        assert sweep.controller.handle(1, next_event(group))
        kill_a_process_of(group)
        group.resume()
        assert not sweep.controller.handle(1, next_event(group))
        run_next(sweep, group)
        kill_a_process_of(group)
        run_next(sweep, group)
        assert sweep.controller.done
        assert [(each.trial, each.reason) for each in sweep.results.failures] == [
            ("1", "WorkerDied")
        ]
        assert sweep.results.best.trial == "2"


@pytest.mark.slow
@pytest.mark.slowest
def test_the_best_trial_is_scored_on_the_workers_and_gated_again_without_them(tmp_path, tiny_model):
    def sweep(bar):
        evaluation = {"selectBy": "exactMatch", "generation": BRIEFLY}
        evaluation["metrics"] = ["exactMatch", "jsonValid"]
        evaluation["require"] = [{"metric": "exactMatch", **bar}]
        sections = {"training": LEARNING, "search": grid(learningRate=[1e-7, 1e-2])}
        rows, data = labelled(90), {"evalRows": 2, "testRows": 30}
        return local_run(tmp_path, tiny_model, rows, data, evaluation=evaluation, **sections)

    missed = drive_on_ray(sweep({"metric": "jsonValid", "atLeast": 1}))
    assert missed.failure.reason == "GateFailed", missed.failure
    passed = drive_without_ray(sweep({"atLeast": 1, "beatsBaseline": True}))[-1]
    assert (passed.results.verdict.outcome, passed.results.verdict.rows) == ("Passed", 30)
    assert (passed.succeeded, passed.results.score, passed.results.best.score) == (True, 1, 1)
    eventually(have_released, 60)
