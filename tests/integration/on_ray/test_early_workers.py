"""Ray Train's workers between their start and their task."""

import pickle
import re
import sys
import time
from pathlib import Path

import pytest

from support.kubectl import eventually
from support.manifests import sums
from support.training import drive_on_ray, local_run, start
from tunewright_api.spec.compute import Compute

pytestmark = pytest.mark.slow


def test_ranks_that_wait_for_different_times_train_together(tmp_path, tiny_model):
    """No call in the wait may be collective, as `ray.train.get_preemption_info` is."""
    import ray

    from tunewright_trainer.training.ray_train import RayTrainRun

    sections = {"training": {"maxSteps": 2}, "compute": {"workers": 2}}
    task = start(local_run(tmp_path, tiny_model, sums(28), **sections))
    with RayTrainRun(task.compute) as workers:
        workers._tasks.put(pickle.dumps(task))
        eventually(workers._tasks.empty, 120)
        time.sleep(4)
        workers._tasks.put(pickle.dumps(task))
        assert ray.wait([workers._running], timeout=120)[0], "the ranks wait for each other"
        *_, last = workers.updates.get_nowait_batch(workers.updates.size())
    assert last.model_uri == (task.directory / "model").uri


def test_workers_that_are_not_needed_give_their_cores_back():
    import ray

    from tunewright_trainer.training.ray_train import RayTrainRun

    before = len(ray.util.placement_group_table())
    RayTrainRun(Compute()).cancel()
    assert len(ray.util.placement_group_table()) == before + 1
    cores = ray.cluster_resources()["CPU"]
    assert ray.get(ray.remote(num_cpus=cores)(lambda: "ran").remote(), timeout=60) == "ran"


def test_a_worker_that_is_told_to_stop_does_not_wait_for_its_task():
    from tunewright_trainer.training.ray_train import RayTrainRun

    with RayTrainRun(Compute()) as workers:
        workers.stop_file.touch()
        failure = workers.updates.get(timeout=120).failure
    assert (failure.reason, failure.retry) == ("Evicted", "Free")


def test_the_workers_wait_for_no_import_of_torch_in_the_controller():
    import ray

    from tunewright_trainer.training.ray_train import RayTrainRun

    workers = RayTrainRun(Compute())
    loaded = workers._controller.__ray_call__.remote(lambda _: set(sys.modules))
    try:
        modules = ray.get(loaded, timeout=120)
    finally:
        workers.cancel()
    assert "tunewright_trainer.training.ray_train_controller" in modules
    assert not modules & {"torch", "tunewright_api"}


@pytest.mark.slowest
def test_workers_that_cannot_form_their_group_say_why(tmp_path, tiny_model, monkeypatch):
    from tunewright_trainer.training import ray_train

    variables = {"GLOO_SOCKET_IFNAME": "typo0"}
    monkeypatch.setattr(ray_train, "get_env_vars_to_propagate", lambda: variables)
    run = local_run(tmp_path, tiny_model, sums(28), compute={"workers": 2})
    failure = drive_on_ray(run).failure
    assert (failure.reason, failure.retry) == ("WorkerDied", "Counted")
    cause, _, uri = failure.message.partition(" Traceback: ")
    assert re.fullmatch(r"Ray Train failed: RuntimeError: .* address for: typo0", cause)
    assert "in _join_group" in Path(uri).read_text()
