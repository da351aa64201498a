"""The processes of the tests' Ray, and a second node to lose or to drain."""

from contextlib import contextmanager

from support.processes import descendants


@contextmanager
def extra_node(**resources):
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    settings = RayParams(
        gcs_address=ray.get_runtime_context().gcs_address,
        object_store_memory=80 << 20,
        include_dashboard=False,
        dashboard_agent_listen_port=0,
        **resources,
    )
    node = Node(settings, shutdown_at_exit=False, spawn_reaper=False)
    try:
        yield node
    finally:
        node.kill_all_processes(check_alive=False)


def ranks():
    return set(descendants("ray::_Rank"))


def next_event(group):
    import ray

    while (event := group.poll()) is None:
        assert ray.wait(group.pending, timeout=120)[0], "the worker hangs"
    return event
