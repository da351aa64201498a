"""Wires Kopf's watches to the cache and the queue.

Only `on.event` handlers are used. Kopf's other handlers put annotations or finalizers on the
user's object, and cannot wake an owner when its child changes.
"""

import asyncio
import logging
from typing import Any

import kopf

from tunewright_api.kinds import KINDS
from tunewright_operator.cache import Cache, key_of
from tunewright_operator.children import names
from tunewright_operator.kube import APIS, Kube, connect
from tunewright_operator.queue import WorkQueue
from tunewright_operator.reconcile import Reconciler
from tunewright_operator.settings import Settings

log = logging.getLogger(__name__)

_WORKERS = 8
_RESYNC_SECONDS = 600
_SELECTORS = {
    **dict.fromkeys(("Pod", "RayCluster", "RayJob", "ConfigMap"), names.UID_LABEL),
    **dict.fromkeys(KINDS, ""),
}


async def serve(settings: Settings, health_endpoint: str | None) -> None:
    cache, queue = Cache(), WorkQueue()
    async with connect() as kube, asyncio.TaskGroup() as tasks:
        # A worker that met a resource before its children would move it back a phase.
        await _resync(kube, cache, queue)
        reconcile = Reconciler(kube, cache, settings)
        background = [tasks.create_task(queue.work(reconcile)) for _ in range(_WORKERS)]
        background.append(tasks.create_task(_resync_for_ever(kube, cache, queue)))
        await _watch(cache, queue, health_endpoint)
        for task in background:
            task.cancel()


async def _watch(cache: Cache, queue: WorkQueue, health_endpoint: str | None) -> None:
    """Returns on SIGTERM."""
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.networking.connect_timeout = settings.networking.request_timeout = 30
    settings.watching.server_timeout, settings.watching.client_timeout = 600, 660
    kopf.on.login(registry=registry)(kopf.login_via_client)

    async def note(event: kopf.RawEvent, resource: kopf.Resource, **_: Any) -> None:
        body = {**event["object"], "kind": resource.kind}
        if key := cache.remove(body) if event["type"] == "DELETED" else cache.put(body):
            queue.add(key)
        for follower in cache.take_followers(key_of(body)):  # also for our own writes
            queue.add(follower)

    for kind, selector in _SELECTORS.items():
        api = APIS[kind]
        kopf.on.event(api.version, api.plural, id=kind, registry=registry)(note)
        if selector:  # on the server; a filter on the handler would stream every pod
            settings.watching.label_selectors[api.version, api.plural] = selector

    await kopf.operator(
        registry=registry,
        settings=settings,
        standalone=True,
        clusterwide=True,
        liveness_endpoint=health_endpoint,
    )


async def _resync(kube: Kube, cache: Cache, queue: WorkQueue) -> None:
    for kind, selector in _SELECTORS.items():
        for key in cache.replace(kind, *await kube.list(kind, selector=selector)):
            for each in (key, *cache.take_followers(key)):
                queue.add(each)


async def _resync_for_ever(kube: Kube, cache: Cache, queue: WorkQueue) -> None:
    while True:
        await asyncio.sleep(_RESYNC_SECONDS)
        try:
            await _resync(kube, cache, queue)
        except Exception:
            log.exception("Could not list the resources again")
