"""The Ray that a job runs on: KubeRay's, or one embedded in this process."""

import logging
import os
import re
import secrets
import site
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

from tunewright_api.report import RAY_OOM_KILL, Retry
from tunewright_api.run import NO_CLOUD_PROBE
from tunewright_trainer.errors import JobError, eviction

log = logging.getLogger(__name__)

T = TypeVar("T")

# Ray reads these when it is imported, which is why this module imports it late.
_EMBEDDED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only, on every system
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
    "RAY_worker_niceness": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_EVICTED = {"EXPECTED_TERMINATION", "AUTOSCALER_DRAIN_PREEMPTED", "AUTOSCALER_DRAIN_IDLE"}

Connect = Callable[[], AbstractContextManager[None]]
"""Gives a connection to Ray. A job calls it late, so that a mistake fails without waiting."""


@contextmanager
def attached() -> Iterator[None]:
    import ray

    with ray.init(address="auto"), _explaining_oom_kills():
        try:
            yield
        finally:
            with suppress(Exception):  # the cluster may be going away
                _end_detached_actors()


def _end_detached_actors() -> None:
    """A pod that is told to stop waits out its grace period unless its Ray node is idle, and Ray
    Train and Ray Data leave actors behind. The job's supervisor ends by itself."""
    import ray

    for actor in cast(list[dict[str, str]], ray.util.list_named_actors(all_namespaces=True)):
        if not actor["name"].startswith("_ray_internal"):
            ray.kill(ray.get_actor(actor["name"], actor["namespace"]))


@contextmanager
def embedded(*, verbose: bool = False) -> Iterator[None]:
    os.environ.update(_EMBEDDED)
    import ray

    # Ray's daemons get a home of their own, and its workers the user's.
    with TemporaryDirectory(prefix="tunewright-") as home:
        name, content = NO_CLOUD_PROBE
        Path(home, name).write_text(content)
        ours = str(Path.home())
        os.environ.update(HOME=home, PYTHONUSERBASE=site.getuserbase())
        try:
            connection = ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=verbose,
                logging_level=logging.INFO if verbose else logging.ERROR,
                object_store_memory=256 << 20,
                runtime_env={"env_vars": {"HOME": ours}},
            )
        finally:
            os.environ["HOME"] = ours
        with connection, _explaining_oom_kills():
            yield


class SharedRay(ExitStack):
    """An embedded Ray that serves one job after another, and is started when one needs it."""

    def __init__(self, *, verbose: bool) -> None:
        super().__init__()
        self._verbose, self._is_up = verbose, False

    @contextmanager
    def connect(self) -> Iterator[None]:
        if not self._is_up:
            self.enter_context(embedded(verbose=self._verbose))
            self.callback(setattr, self, "_is_up", False)
            self._is_up = True
        with _explaining_oom_kills():
            yield


@contextmanager
def _explaining_oom_kills() -> Iterator[None]:
    """Ray may pick any process: a worker, Ray Train's controller, a queue or a task."""
    try:
        yield
    except Exception as error:
        if RAY_OOM_KILL not in (trace := traceback.format_exc()):
            raise
        usage = re.search(r"[\d.]+GB used / [\d.]+GB limit", trace)
        raise JobError(
            "OutOfMemory",
            f"A node ran out of host memory{f' ({usage[0]})' if usage else ''}. "
            "Raise compute.memory or lower compute.microBatchSize.",
        ) from error


def worker_nodes() -> list[dict[str, Any]]:
    """The nodes that take work, which leaves out a head that only coordinates."""
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def await_workers(count: int) -> None:
    """Cores, GPUs and downloads are shared out among the nodes that have joined."""
    if (missing := count - len(worker_nodes())) > 0:
        log.warning("Waiting for %d worker pod(s) to join Ray.", missing)
    while len(worker_nodes()) < count:
        if is_draining():  # KubeRay cannot stop the job of a cluster that has never been ready
            raise eviction("A pod was told to stop before all workers had joined.")
        time.sleep(0.5)


def is_draining() -> bool:
    """Whether any pod has been told to stop. Only Ray gets the SIGTERM, and drains its node."""
    import ray

    return bool(ray._private.state.state.get_draining_nodes())


def is_alive(node_id: str) -> bool:
    """By running a task there, since Ray lists a node as alive for seconds after it is lost."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    probe: Any = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)  # a label selector would wait
    try:
        ray.get(probe.options(scheduling_strategy=there).remote())
    except ray.exceptions.RayError:
        return False
    return True


def explain_death(error: Exception) -> JobError:
    """For an actor that ended with no chance to say why."""
    import ray
    from ray.core.generated import common_pb2

    name_of = common_pb2.NodeDeathInfo.Reason.Name  # type: ignore[attr-defined]
    reasons = {name_of(node["DeathReason"]) for node in ray.nodes() if not node["Alive"]}
    if getattr(error, "preempted", False) or reasons & _EVICTED or is_draining():
        return eviction()
    died = JobError("WorkerDied", "A worker's process died without an error.", Retry.COUNTED)
    died.add_note(str(error))
    return died


def total(resource: str) -> float:
    return float(sum(node["Resources"].get(resource, 0) for node in worker_nodes()))


def on_each_node(function: Callable[[], T]) -> list[T]:
    return _on(worker_nodes(), function)


def on_one_node(function: Callable[[], T]) -> T:
    return _on(worker_nodes()[:1], function)[0]


def _on(nodes: list[dict[str, Any]], function: Callable[[], T]) -> list[T]:
    """Reserves nothing, since waiting workers may hold it all. Such a task sees every GPU."""
    import ray

    options: dict[str, Any] = {"num_cpus": 0, "max_retries": 0}
    calls = [
        # Ray takes no bound method. The process ends with the call, and so frees its memory.
        ray.remote(max_calls=1)(lambda: function())
        .options(**options, label_selector={"ray.io/node-id": node["NodeID"]})
        .remote()
        for node in nodes
    ]
    try:
        return list(ray.get(calls))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, JobError):
            raise error.cause from None
        raise
