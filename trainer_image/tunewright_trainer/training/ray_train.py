"""Ray Train, with workers that are started before their task is known.

Its processes spend seconds on imports, which can so overlap the driver's own imports, its checks
and the download of the weights. The driver starts them first, so this module imports no torch.

Ray Train places the processes, forms their group and watches them. Its retries and checkpoints
are not used: the operator decides what is retried, and a run directory outlives any Ray.
`ray.train.report` would hold every rank for up to two seconds, so updates go through a queue.
"""

import pickle
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray.train
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.result import Result
from ray.util.placement_group import PlacementGroup
from ray.util.queue import Queue

from tunewright_api.spec.compute import Compute
from tunewright_trainer.runtime.hardware import cpus_per_process
from tunewright_trainer.training.ray_train_controller import LazyTorchConfig, WithoutAutoscaler
from tunewright_trainer.training.worker import train_loop_per_worker


class RayTrainRun(ExitStack):
    """Holds the job's CPUs and GPUs until it is closed, which ends all of its processes."""

    def __init__(self, compute: Compute) -> None:
        super().__init__()
        scratch, self._processes = self.enter_context(TemporaryDirectory()), compute.processes
        self.stop_file = Path(scratch, "stop")
        self.updates, self._tasks = (Queue(actor_options=_beside_the_driver()) for _ in range(2))
        cpus, gpus = cpus_per_process(compute), min(1, compute.gpus_per_worker)
        trainer = _Trainer(
            train_loop_per_worker,
            train_loop_config={
                "tasks": self._tasks,
                "updates": self.updates,
                "stop_file": self.stop_file,
                "threads": max(1, int(cpus)),
            },
            backend_config=LazyTorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=compute.processes,
                use_gpu=bool(gpus),
                resources_per_worker={"CPU": cpus, "GPU": gpus},
            ),
            run_config=ray.train.RunConfig(
                name="training",
                storage_path=scratch,
                failure_config=FailureConfig(
                    max_failures=0, max_preemption_failures=0, controller_failure_limit=3
                ),
            ),
        )
        trainer.fit()
        self._controller, self._running = trainer.controller, trainer.controller.run.remote()
        self.callback(_end, self._controller, self._tasks.actor, self.updates.actor)

    def cancel(self) -> None:
        """For other work that needs the resources. A reservation under way would outlast it."""
        while not (_placement_groups() or ray.wait([self._running], timeout=0.2)[0]):
            pass
        self.close()

    def train(self, task: object) -> BaseException | None:
        """Returns when the workers have ended, with Ray Train's error if there is one."""
        try:
            self._tasks.put_nowait_batch([pickle.dumps(task)] * self._processes)
            ray.get([self._running])
            result: Result = ray.get(self._controller.get_result.remote())
        except ray.exceptions.RayError as error:
            return error
        return result.error


class _Trainer(DataParallelTrainer):
    """`fit` only starts the controller, and leaves out three helpers that are a process each.

    They share out Ray datasets, ask an autoscaler for nodes, and free the resources of a killed
    controller. A job has no such dataset and a fixed set of pods, and frees those itself.
    """

    controller: Any

    def _initialize_and_run_controller(self, **parts: Any) -> Any:
        unused = DatasetsCallback, PlacementGroupCleanerCallback
        parts["callbacks"] = [each for each in parts["callbacks"] if not isinstance(each, unused)]
        parts["scaling_policy"] = WithoutAutoscaler(parts["scaling_policy"].scaling_config)
        variables = get_env_vars_to_propagate() | {"RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0"}
        actor = ray.remote(**_beside_the_driver(), runtime_env={"env_vars": variables})
        self.controller = actor(TrainController).remote(**parts)
        return Result(metrics=None, checkpoint=None, error=None, path="")


def _beside_the_driver() -> dict[str, Any]:
    node = ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node}}


def _end(*actors: Any) -> None:
    """Ray ends the workers with the controller, which owns them, but keeps their reservation."""
    with suppress(Exception):  # the cluster may be going away, which is then the job's failure
        for actor in actors:
            ray.kill(actor)
        for group in _placement_groups():
            ray.util.remove_placement_group(group)


def _placement_groups() -> list[PlacementGroup]:
    """Ray serves one job at a time, so these are the controller's."""
    return [
        PlacementGroup(ray.PlacementGroupID.from_hex(name))
        for name, group in ray.util.placement_group_table().items()
        if group["state"] != "REMOVED"
    ]
