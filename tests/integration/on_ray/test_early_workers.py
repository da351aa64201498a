"""Ray Train's workers between their start and their task."""

import os
import signal
import sys
from contextlib import closing, nullcontext

import pytest
import torch

from support.kubectl import eventually
from support.processes import descendants
from tunewright_api.spec.compute import Compute
from tunewright_trainer.errors import JobError
from tunewright_trainer.runtime.on_ray import OnRay

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def work_from_this_module(monkeypatch):
    """The workers cannot import it, so it travels by value."""
    from ray import cloudpickle

    from tunewright_trainer.runtime import ray_train

    monkeypatch.setattr(ray_train, "pickle", cloudpickle)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])


def count_the_ranks(device, emit, stop_requested):
    """No question may be collective, as `ray.train.get_preemption_info` is."""
    for _ in range(3 * torch.distributed.get_rank()):
        assert not stop_requested()
    torch.distributed.all_reduce(count := torch.ones(1))
    emit(int(count))


def lose_rank_1(device, emit, stop_requested):
    if torch.distributed.get_rank():
        os.kill(os.getpid(), signal.SIGKILL)
    torch.distributed.barrier()


def test_ranks_start_before_their_work_and_wait_for_no_import_of_torch_elsewhere():
    with OnRay(nullcontext) as workers:
        workers.expect_training(two := Compute(workers=2), "json")
        eventually(lambda: len(descendants("ray::RayTrainWorker")) == 2, 120)
        for title in ("ray::TrainController", "ray::_Coordinator"):
            [helper] = descendants(title)
            assert not any("libtorch" in each.path for each in helper.memory_maps())
        workers.train(two, count_the_ranks, (counts := []).append)
    assert counts == [2, 2]


@pytest.mark.parametrize("end", ["use_ray", "close"])
def test_workers_that_are_not_needed_give_their_cores_back(end):
    import ray

    before = len(ray.util.placement_group_table())
    with OnRay(nullcontext) as workers:
        workers.expect_training(Compute(), "json")
        getattr(workers, end)()
        assert len(ray.util.placement_group_table()) == before + 1
        cores = ray.cluster_resources()["CPU"]
        assert ray.get(ray.remote(num_cpus=cores)(lambda: "ran").remote(), timeout=60) == "ran"
    eventually(lambda: not descendants("ray::PlacementGroupCleaner"), 30)


def test_a_worker_that_is_told_to_stop_does_not_wait_for_its_work():
    import ray

    from tunewright_trainer.runtime.ray_train import TrainRun

    with closing(TrainRun(Compute())) as run:
        run._actor.take_updates.remote(stop=True)
        failure = ray.get(run._ended, timeout=120).failure
    assert (failure.reason, failure.retry) == ("Evicted", "Free")


@pytest.mark.slowest
def test_a_rank_that_dies_is_the_cause_and_not_the_peer_that_misses_it():
    with OnRay(nullcontext) as workers, pytest.raises(JobError) as caught:
        workers.train(Compute(workers=2), lose_rank_1, print)
    assert (caught.value.failure.reason, caught.value.failure.retry) == ("WorkerDied", "Counted")
