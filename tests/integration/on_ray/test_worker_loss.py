"""Nodes that are lost or drained. Ray remembers them, so this file comes last."""

import os
import signal
import threading
import time
from contextlib import closing

import pytest

from support.kubectl import eventually
from support.manifests import sums
from support.nodes import extra_node, ranks
from support.sweeps import Sweep, grid
from support.training import local_run
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.pacing import WorkItem
from tunewright_trainer.sweep.launch import WorkerPool
from tunewright_trainer.sweep.worker_group import WorkerGroup, WorkerResources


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
