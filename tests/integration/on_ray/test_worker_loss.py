"""Nodes that come late, or are lost or drained. Ray remembers them, so this file comes last."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from support.kubectl import eventually
from support.manifests import sums
from support.nodes import extra_node, ranks
from support.sweeps import Sweep, grid
from support.training import local_run
from tunewright_api.spec.compute import Compute
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.pacing import WorkItem
from tunewright_trainer.runtime import cluster
from tunewright_trainer.sweep.launch import WorkerPool
from tunewright_trainer.sweep.worker_group import WorkerGroup, WorkerResources


def in_background(function, *arguments):
    """Leaving an executor's block would wait for a call that hangs."""
    return ThreadPoolExecutor(1).submit(function, *arguments)


@pytest.mark.slow
def test_the_driver_waits_for_a_pod_that_joins_late_and_does_not_count_the_head():
    with extra_node(num_cpus=0):
        waiting = in_background(cluster.await_workers, 2)
        assert not wait([waiting], timeout=2).done
        with extra_node(num_cpus=1):
            waiting.result(timeout=60)
    eventually(lambda: len(cluster.worker_nodes()) == 1, 60)


def test_a_lost_node_ends_the_attempt_and_not_its_trial(tmp_path, tiny_model):
    """The node is as large as the worker asks, so that it has to be placed there."""
    sweep = Sweep(run := local_run(tmp_path, tiny_model, sums(30), search=grid(seed=[1])))
    with (
        extra_node(num_cpus=1000) as node,
        closing(WorkerGroup(WorkerResources(1, 999.5, False))) as group,
    ):
        pool = WorkerPool(sweep.controller, [group], threading.Event())
        pool.dispatch()
        eventually(lambda: any("join" in "".join(each.cmdline()) for each in ranks()), 60)
        node.kill_raylet()
        with pytest.raises(JobError) as caught:
            eventually(lambda: pool.collect() or sweep.store.trials[1].ended, 120)
    assert (caught.value.failure.reason, caught.value.failure.retry) == ("WorkerDied", "Counted")
    assert Sweep(run).store.trials[1].state == "Running"


def test_a_pod_that_is_told_to_stop_is_an_eviction():
    import ray

    from tunewright_trainer.inference import launch

    class Stuck:
        def __call__(self, block):
            os.kill(raylet, signal.SIGTERM)
            time.sleep(60)

    with extra_node(num_cpus=0, resources={"pod": 1}) as node:
        raylet = node.all_processes["raylet"][0].process.pid
        pool = ray.data.ActorPoolStrategy(size=1)
        dataset = launch.dataset_of([WorkItem(0, range(1))]).map_batches(
            Stuck, compute=pool, num_cpus=0, resources={"pod": 1}, **launch.NO_RETRY
        )
        with pytest.raises(JobError) as caught:
            launch.run_pipeline(dataset, print)
    assert (caught.value.failure.reason, caught.value.failure.retry) == ("Evicted", "Free")


@pytest.mark.slow
def test_nothing_waits_on_once_any_pod_is_told_to_stop():
    """Neither the driver for pods, nor a worker for its task. Like a head, it has no rank."""
    import ray

    from tunewright_trainer.training.ray_train import RayTrainRun

    @ray.remote(num_cpus=0, resources={"head": 1})
    class Supervisor:
        """An idle node would stop at once."""

    eventually(lambda: not cluster.is_draining(), 60)
    with extra_node(num_cpus=0, resources={"head": 1}) as node, RayTrainRun(Compute()) as workers:
        supervisor = Supervisor.remote()
        ray.get(supervisor.__ray_ready__.remote(), timeout=60)
        driver = in_background(cluster.await_workers, 9)
        assert not wait([driver], timeout=2).done
        in_background(node._drain_node_before_shutdown)  # as `ray start` does on SIGTERM
        failures = driver.exception(timeout=60).failure, workers.updates.get(timeout=120).failure
    assert [(each.reason, each.retry) for each in failures] == [("Evicted", "Free")] * 2
