"""One pass over one resource: observe, decide, act, write the status once, then tell of it."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tunewright_api.base import Json
from tunewright_api.kinds import KINDS
from tunewright_api.resource import InvalidResourceError, Resource
from tunewright_api.spec.model import AnyReference
from tunewright_api.status import Phase, Status
from tunewright_api.transitions import enter, seal
from tunewright_operator.cache import Cache, Key
from tunewright_operator.children import names
from tunewright_operator.decide import Decision, Delete, Expire, Launch, Revoke, decide
from tunewright_operator.events import events_for
from tunewright_operator.kube import ApiError, Kube
from tunewright_operator.launch import Launcher, RefusedError
from tunewright_operator.logs import about
from tunewright_operator.observed import Observed, RayJob
from tunewright_operator.settings import Settings

log = logging.getLogger(__name__)

_STALE = 1.0
"""Seconds to wait for the cache after a conflict. The watch is usually quicker."""


@dataclass(frozen=True)
class Reconciler:
    kube: Kube
    cache: Cache
    settings: Settings
    launch: Launcher

    async def __call__(self, key: Key) -> float | None:
        """Returns the seconds after which to look again."""
        owner = self.cache.owner(key)
        if owner is None or "deletionTimestamp" in owner["metadata"]:
            self.cache.forget_gone_pods(key)
            return None
        now = datetime.now(UTC).replace(microsecond=0)
        stored = KINDS[key.kind].status.model_validate(owner.get("status", {}))
        try:
            resource = Resource.parse(owner, on_cluster=True)
        except InvalidResourceError as invalid:
            await self._write(key, owner, stored, _unreadable(owner, stored, invalid, now), now)
            return None

        upstreams = self._upstreams(key, resource)

        def observe(children: list[Json]) -> Observed:
            found = Observed.of(resource, stored, children, self.cache.gone_pods(key))
            return replace(found, upstreams=upstreams)

        observed = observe(self.cache.children(key))
        decision = decide(observed, self.settings, now)
        irreversible = _is_irreversible(stored, decision)
        if irreversible:
            observed = observe(await self._read_children(observed))
            decision = decide(observed, self.settings, now)
        if (irreversible or decision.actions) and not await self._is_current(key, owner):
            return 0
        if decision.actions:
            observed = await self._act(key, owner, observed, decision)
            decision = decide(observed, self.settings, now)

        if not await self._write(key, owner, stored, decision.status, now):
            return _STALE
        if decision.status.notes.attempt_state == "Closed":
            self.cache.forget_gone_pods(key)
        if decision.status != stored:
            return 0  # actions follow from the stored status
        return (decision.wake_at - now).total_seconds() if decision.wake_at else None

    def _upstreams(self, key: Key, resource: Resource) -> dict[AnyReference, Status]:
        return {
            each: KINDS[each.kind].status.model_validate(body.get("status", {}))
            for each in resource.spec.references.values()
            if (body := self.cache.follow(Key(each.kind, key.namespace, each.name), follower=key))
        }

    async def _read_children(self, known: Observed) -> list[Json]:
        """Effects are read before their causes, so that none is seen without its cause.

        The driver reports, then the RayJob ends, then its pods go.
        """
        resource, namespace = known.resource, known.resource.metadata.namespace
        selector = f"{names.UID_LABEL}={resource.metadata.uid}"
        children: list[Json | None] = []
        for kind in ("Pod", "RayCluster"):
            children += (await self.kube.list(kind, namespace, selector)).items
        # By name: a list would search every RayJob that is kept for its log, and the job can take
        # the labels off its report.
        current = names.ray_job(resource, known.status.attempt)
        for name in sorted({current, *(job.name for job in known.ray_jobs)}):
            children.append(await self.kube.get("RayJob", namespace, name))
        report = await self.kube.get("ConfigMap", namespace, names.report_config_map(resource))
        return list(filter(None, [*children, report]))

    async def _is_current(self, key: Key, owner: Json) -> bool:
        live = await self.kube.get(*key)
        if live is None:
            self.cache.remove(owner)
            return False
        self.cache.put(live)
        return bool(live["metadata"]["resourceVersion"] == owner["metadata"]["resourceVersion"])

    async def _act(self, key: Key, owner: Json, observed: Observed, decision: Decision) -> Observed:
        """Returns what is known afterwards."""
        for action in decision.actions:
            match action:
                case Delete():
                    await self.kube.delete(action.ray_job.body)
                case Revoke():
                    for kind in ("ServiceAccount", "NetworkPolicy", "Role"):
                        await self.launch.remove(observed.resource, kind)
                    await self.kube.delete(action.role_binding.body)
                    self.cache.remove(action.role_binding.body)
                case Expire():
                    if not self._has_dependents(key):
                        await self.kube.delete(owner, if_unchanged=True)
                case Launch():
                    observed = await self._launch(observed, action)
        return observed

    async def _launch(self, observed: Observed, action: Launch) -> Observed:
        try:
            job = await self.launch(observed.resource, action)
        except RefusedError as refused:
            return replace(observed, refusal=refused.failure)
        self.cache.put(job)
        return replace(observed, ray_jobs=(*observed.ray_jobs, RayJob(job)))

    def _has_dependents(self, key: Key) -> bool:
        """Until a job succeeds, a retry may have it read its upstream again."""
        for other, body in self.cache.of_kinds(*KINDS):
            if other.namespace != key.namespace or other == key:
                continue
            if body.get("status", {}).get("phase") == Phase.SUCCEEDED:
                continue
            with suppress(InvalidResourceError):
                named = Resource.parse(body, on_cluster=True).spec.references.values()
                if any((each.kind, each.name) == (key.kind, key.name) for each in named):
                    self.cache.follow(other, follower=key)
                    return True
        return False

    async def _write(
        self, key: Key, owner: Json, before: Status, after: Status, now: datetime
    ) -> bool:
        """False if the resource has changed or gone in the meantime."""
        if after == before:
            return True
        try:
            self.cache.put(await self.kube.replace_status(owner, after.to_json()))
        except ApiError as error:
            if error.code in (404, 409):
                return False
            raise
        for event in events_for(owner, before, after, now):
            subject = f"{key.kind} {key.namespace}/{key.name}"
            fields = about(key, phase=after.phase, reason=event["reason"], attempt=after.attempt)
            said = subject, after.phase, event["reason"], event["message"]
            log.info("%s is %s (%s): %s", *said, extra=fields)
            try:
                await self.kube.create(event)
            except ApiError as error:
                log.warning("Could not record an Event for %s: %s", subject, error, extra=fields)
        return True


def _is_irreversible(before: Status, decision: Decision) -> bool:
    """Whether it deletes, gives an attempt up or begins a later one, which a stale child could
    make wrong. A launch has fixed names, and a reported success never stops being one."""
    after = decision.status
    closes = before.notes.attempt_state != "Closed" and after.notes.attempt_state == "Closed"
    return (
        any(isinstance(action, Delete) for action in decision.actions)
        or (closes and after.phase is not Phase.SUCCEEDED)
        or after.attempt > before.attempt > 0
    )


def _unreadable(owner: Json, status: Status, invalid: Exception, now: datetime) -> Status:
    """The API server took a spec that this release does not know. Nothing is touched."""
    if status.phase.finished:
        return status
    message = f"The operator cannot read the spec; is it older than the CRD? {invalid}"
    status = enter(status, status.phase, "InvalidSpec", message)
    return seal(status, owner["metadata"]["generation"], now)
