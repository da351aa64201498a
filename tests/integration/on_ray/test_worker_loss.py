"""Nodes that are lost or drained. Ray remembers them, so this file comes last."""

import os
import signal
import time
from contextlib import closing

import pytest

from support.kubectl import eventually
from support.manifests import sums
from support.nodes import extra_node, next_event, ranks
from support.sweeps import Sweep, grid
from support.training import local_run
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.pacing import WorkItem
from tunewright_trainer.sweep.worker_group import WorkerGroup, WorkerResources


def test_a_lost_node_ends_the_attempt_and_not_its_trial(tmp_path, tiny_model):
    """The node is as large as the worker asks, so that it has to be placed there."""
    sweep = Sweep(run := local_run(tmp_path, tiny_model, sums(30), search=grid(seed=[1])))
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
