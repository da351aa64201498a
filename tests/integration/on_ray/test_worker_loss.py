"""Nodes that come late, or are lost or drained. Ray remembers them, so this file comes last."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from support.kubectl import eventually
from support.manifests import sums
from support.nodes import extra_node, ranks
from support.processes import command_line
from support.sweeps import Sweep, grid
from support.training import local_run
from tunewright_api.spec.compute import Compute
from tunewright_trainer.errors import JobError
from tunewright_trainer.runtime import nodes
from tunewright_trainer.runtime.ray_pool import WorkerGroup
from tunewright_trainer.runtime.ray_train import TrainRun
from tunewright_trainer.sweep.worker import TrialRunner


def in_background(function, *arguments):
    """Leaving an executor's block would wait for a call that hangs."""
    return ThreadPoolExecutor(1).submit(function, *arguments)


@pytest.mark.slow
def test_the_driver_waits_for_a_pod_that_joins_late_and_does_not_count_the_head():
    with extra_node(num_cpus=0):
        waiting = in_background(nodes.await_workers, 2)
        assert not wait([waiting], timeout=2).done
        with extra_node(num_cpus=1):
            waiting.result(timeout=60)
    eventually(lambda: len(nodes.worker_nodes()) == 1, 60)


@pytest.mark.slow
def test_a_lost_node_ends_the_attempt_and_not_its_trial(tmp_path, tiny_model):
    """The node is as large as the worker asks, so that it has to be placed there."""
    sweep = Sweep(run := local_run(tmp_path, tiny_model, sums(30), search=grid(seed=[1])))
    with (
        extra_node(num_cpus=1000) as node,
        closing(WorkerGroup(TrialRunner, 1, 999.5, use_gpu=False)) as group,
    ):
        group.start(sweep.controller.next_assignment())
        eventually(lambda: any("join" in command_line(each) for each in ranks()), 60)
        node.kill_raylet()
        with pytest.raises(JobError) as caught:
            eventually(group.poll, 120)
    assert (caught.value.failure.reason, caught.value.failure.retry) == ("WorkerDied", "Counted")
    assert Sweep(run).store.trials[1].state == "Running"


def test_a_pod_that_is_told_to_stop_is_an_eviction():
    import ray

    from tunewright_trainer.runtime import ray_data

    class Stuck:
        def __call__(self, block):
            os.kill(raylet, signal.SIGTERM)
            time.sleep(60)

    with extra_node(num_cpus=0, resources={"pod": 1}) as node:
        raylet = node.all_processes["raylet"][0].process.pid
        pool = ray.data.ActorPoolStrategy(size=1)
        dataset = ray_data.dataset_of([0]).map_batches(
            Stuck, compute=pool, num_cpus=0, resources={"pod": 1}, **ray_data.NO_RETRY
        )
        with pytest.raises(JobError) as caught:
            ray_data.run_pipeline(dataset, print)
    assert (caught.value.failure.reason, caught.value.failure.retry) == ("Evicted", "Free")


@pytest.mark.slow
def test_nothing_waits_on_once_any_pod_is_told_to_stop():
    """Neither the driver for pods, nor a worker for its task. Like a head, it has no rank."""
    import ray

    @ray.remote(num_cpus=0, resources={"head": 1})
    class Supervisor:
        """An idle node would stop at once."""

        def sees_the_drain(self):
            return nodes.is_draining()

    eventually(lambda: not nodes.is_draining(), 60)
    with extra_node(num_cpus=0, resources={"head": 1}) as node, closing(TrainRun(Compute())) as run:
        supervisor = Supervisor.remote()
        ray.get(supervisor.__ray_ready__.remote(), timeout=60)
        driver = in_background(nodes.await_workers, 9)
        assert not wait([driver], timeout=2).done
        assert not ray.get(supervisor.sees_the_drain.remote(), timeout=60)
        in_background(node._drain_node_before_shutdown)  # as `ray start` does on SIGTERM
        failures = driver.exception(timeout=60).failure, ray.get(run._ended, timeout=120).failure
        assert ray.get(supervisor.sees_the_drain.remote(), timeout=60), "also that of its own node"
    assert [(each.reason, each.retry) for each in failures] == [("Evicted", "Free")] * 2
