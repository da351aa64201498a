"""Keeps the cache filled, and puts each resource that something has happened to on the queue.

Of Kopf only `on.event` handlers are used. Its others put annotations or finalizers on the user's
object, and cannot wake an owner when its child changes.

A watch that has died looks like a quiet cluster. So everything is also listed now and then, and a
watch that stays silent about a change that such a list has found counts as deaf.
"""

import asyncio
import logging
import time
from typing import Any

import kopf

from tunewright_api.kinds import KINDS
from tunewright_operator.cache import Cache, key_of
from tunewright_operator.children import names
from tunewright_operator.kube import APIS, FAILED_CALL, ApiError, Kube
from tunewright_operator.queue import WorkQueue
from tunewright_operator.settings import Settings
from tunewright_operator.trimming import trim

log = logging.getLogger(__name__)

_SELECTORS = {
    **dict.fromkeys(("Pod", "RayCluster", "RayJob", "ConfigMap", "RoleBinding"), names.UID_LABEL),
    **dict.fromkeys(KINDS, ""),
}
_PATIENCE = 1.5
"""In periods between lists. Kopf gets its chance: it renews a watch after 70 silent seconds."""
_MOST_TIME_LISTING = 0.02


class Watcher:
    def __init__(self, kube: Kube, cache: Cache, queue: WorkQueue, settings: Settings) -> None:
        self._kube, self._cache, self._queue, self._settings = kube, cache, queue, settings
        self._owed_since: dict[tuple[str, str | None], float] = {}
        self._deleted_meanwhile: set[str] = set()
        self._served: list[str] = []
        self._seconds_listing = 0.0
        self.has_listed = False

    def deaf(self) -> list[str]:
        overdue = time.monotonic() - _PATIENCE * self._settings.resync_seconds
        return [
            f"{APIS[kind].plural} in {namespace or 'all namespaces'}"
            for (kind, namespace), since in self._owed_since.items()
            if since < overdue
        ]

    async def watch(self) -> None:
        """Returns on SIGTERM."""
        registry, options = kopf.OperatorRegistry(), kopf.OperatorSettings()
        options.posting.enabled = False
        options.networking.connect_timeout = options.networking.request_timeout = 30
        options.watching.server_timeout, options.watching.client_timeout = 600, 660
        # Kopf holds each whole object that it has listed or heard of, until its task ends.
        options.watching.chunk_size, options.queueing.idle_timeout = 100, 0.05
        options.scanning.disabled = bool(self._settings.namespaces)  # that needs a ClusterRole
        kopf.on.login(registry=registry)(kopf.login_via_client)
        for kind, selector in _SELECTORS.items():
            api = APIS[kind]
            kopf.on.event(api.version, api.plural, id=kind, registry=registry)(self._hear)
            if selector:  # on the server; a filter on the handler would stream every pod
                options.watching.label_selectors[api.version, api.plural] = selector
        await kopf.operator(
            registry=registry,
            settings=options,
            standalone=True,
            clusterwide=not self._settings.namespaces,
            namespaces=self._served,
        )

    async def resync(self) -> None:
        began = time.monotonic()
        if self._settings.namespaces:
            self._served = [each for each in self._settings.namespaces if await self._serves(each)]
            if not self._served:
                raise ApiError(403, "The operator has access to none of the chart's namespaces.")
        else:
            await self._list(None)
        self._seconds_listing, self.has_listed = time.monotonic() - began, True

    async def _serves(self, namespace: str) -> bool:
        """A namespace that is deleted takes our Role with it, and must not stop the others."""
        try:
            await self._list(namespace)
        except ApiError as error:
            if error.code != 403:
                raise
            fix = "Remove it from the chart's namespaces, or create it and run `helm upgrade`."
            log.error("Skipping namespace %s. %s (%s)", namespace, fix, error)
            return False
        return True

    async def _list(self, namespace: str | None) -> None:
        for kind, selector in _SELECTORS.items():
            self._deleted_meanwhile.clear()
            listed, version = await self._kube.list(kind, namespace, selector, keep=trim)
            items = [i for i in listed if i["metadata"]["uid"] not in self._deleted_meanwhile]
            changed = set(filter(None, map(self._cache.put, items)))
            if changed and self.has_listed:
                self._owed_since.setdefault((kind, namespace), time.monotonic())
            for key in changed | self._cache.remove_unlisted(kind, namespace, items, version):
                for each in (key, *self._cache.take_followers(key)):
                    self._queue.add(each)

    async def resync_for_ever(self) -> None:
        while True:
            affordable = self._seconds_listing / _MOST_TIME_LISTING
            period = self._settings.resync_seconds
            await asyncio.sleep(min(max(period, affordable), 10 * period))
            try:
                await self.resync()
            except FAILED_CALL as error:
                log.warning("Could not list the resources again: %r", error)

    async def _hear(self, event: kopf.RawEvent, resource: kopf.Resource, **_: Any) -> None:
        body = trim({**event["object"], "kind": resource.kind})
        namespace = body["metadata"]["namespace"] if self._settings.namespaces else None
        self._owed_since.pop((body["kind"], namespace), None)
        if deleted := event["type"] == "DELETED":  # a list that is under way may still have it
            self._deleted_meanwhile.add(body["metadata"]["uid"])
        if key := self._cache.remove(body) if deleted else self._cache.put(body):
            self._queue.add(key)
        for follower in self._cache.take_followers(key_of(body)):  # also for our own writes
            self._queue.add(follower)
