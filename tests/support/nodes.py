"""A second node in the tests' Ray, to lose or to drain."""

from contextlib import contextmanager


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
