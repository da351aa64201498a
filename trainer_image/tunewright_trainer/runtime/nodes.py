"""Where a job's model is loaded: on Ray's nodes, or in the driver's own process.

Starting Ray, and processes that each import torch again, takes longer than a small job does.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar

from tunewright_api.run import Run
from tunewright_api.spec.compute import Compute
from tunewright_trainer.runtime import cluster

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


class Nodes(Protocol):
    """The machines that take work. The module `cluster` has those of Ray."""

    def total(self, resource: str) -> float: ...

    def on_each_node(self, function: Callable[[], T], *, gpus: int = 0) -> list[T]: ...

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

    def on_each_node(self, function: Callable[[], T], *, gpus: int = 0) -> list[T]:
        return [function()]

    def on_one_node(self, function: Callable[[], T]) -> T:
        return function()


@contextmanager
def own_device(compute: Compute) -> Iterator["torch.device"]:
    """Afterwards its memory is free for the next stage, as if a worker had ended."""
    import torch

    from tunewright_trainer.models.tensors import release_freed_memory

    torch.set_num_threads(max(1, min(torch.get_num_threads(), int(ThisProcess().total("CPU")))))
    try:
        yield torch.device("cuda", 0) if compute.gpus_per_worker else torch.device("cpu")
    finally:
        gc.collect()
        torch.cuda.empty_cache()
        release_freed_memory()
