"""Where a job's model is loaded: on Ray's nodes, or in the driver's own process.

Starting Ray, and processes that each import torch again, takes longer than a small job does.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from tunewright_api.run import Run
from tunewright_trainer.runtime import cluster

T = TypeVar("T")


class Nodes(Protocol):
    """The machines that take work. The module `cluster` has those of Ray."""

    def total(self, resource: str) -> float: ...

    def on_each_node(self, function: Callable[[], T]) -> list[T]: ...

    def on_one_node(self, function: Callable[[], T]) -> T: ...


def nodes_of(run: Run, start_ray: Callable[[], object] = lambda: None) -> Nodes:
    if run.without_ray:
        return ThisProcess()
    start_ray()
    return cluster


class ThisProcess:
    """The only node of a run without Ray."""

    def total(self, resource: str) -> float:
        import torch

        if resource == "GPU":
            return torch.cuda.device_count()
        from ray._private.utils import get_num_cpus  # which heeds a container's limit

        return get_num_cpus(override_docker_cpu_warning=True)

    def on_each_node(self, function: Callable[[], T]) -> list[T]:
        return [_interruptibly(function)]

    def on_one_node(self, function: Callable[[], T]) -> T:
        return function()


def _interruptibly(function: Callable[[], T]) -> T:
    """On Ctrl-C, a download would wait for the files that it has begun."""
    return ThreadPoolExecutor(1).submit(function).result()
