"""Creates the objects of an attempt. Doing so twice is harmless, since their names are fixed."""

import asyncio
import re
import time

from tunewright_api.base import Json
from tunewright_api.report import Failure, Retry
from tunewright_api.resource import Resource
from tunewright_operator import children
from tunewright_operator.children import names
from tunewright_operator.decide import Launch
from tunewright_operator.kube import ApiError, Kube
from tunewright_operator.settings import Settings

_CHANGE_BETWEEN_ATTEMPTS = {"ConfigMap": "data", "RoleBinding": "subjects", "NetworkPolicy": "spec"}
_TOKEN_AUTH = "spec.rayClusterSpec.authOptions"
_ASK_AGAIN_SECONDS = 60


class RefusedError(Exception):
    def __init__(self, reason: str, message: str, retry: Retry) -> None:
        super().__init__(message)
        self.failure = Failure.of(reason, message, retry)


class _NoTokenAuthError(RefusedError):
    pass


class Launcher:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube, self._settings = kube, settings
        self._no_token_auth_until = 0.0

    async def __call__(self, owner: Resource, action: Launch) -> Json:
        """Returns the RayJob. Raises `RefusedError` for what the user should hear of."""

        def render(token_auth: bool) -> list[Json]:
            return children.render(
                owner, action.pins, self._settings, attempt=action.attempt, token_auth=token_auth
            )

        mode = self._settings.ray_auth
        *support, ray_job = render(
            mode != "disabled" and self._no_token_auth_until < time.monotonic()
        )
        if action.attempt > 1 and not self._settings.network_policy.enabled:
            await self.remove(owner, "NetworkPolicy")
        # Whoever makes a binding is checked against its Role, which must therefore exist.
        await self._ensure_all(owner, [each for each in support if each["kind"] != "RoleBinding"])
        await self._ensure_all(owner, [each for each in support if each["kind"] == "RoleBinding"])
        try:
            return await self._ensure(owner, ray_job)
        except _NoTokenAuthError:
            if mode == "token":
                raise
            self._no_token_auth_until = time.monotonic() + _ASK_AGAIN_SECONDS
        return await self._ensure(owner, render(token_auth=False)[-1])

    async def remove(self, owner: Resource, kind: str) -> None:
        """The job's only object of that kind, if it has one."""
        existing = await self._kube.get(kind, owner.metadata.namespace, names.stem(owner))
        if existing and names.is_owned(existing, owner):
            await self._kube.delete(existing)

    async def _ensure_all(self, owner: Resource, bodies: list[Json]) -> None:
        """Of several errors it raises the first object's, so that the status does not flicker."""
        calls = (self._ensure(owner, body) for body in bodies)
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _ensure(self, owner: Resource, body: Json) -> Json:
        kind, name = body["kind"], body["metadata"]["name"]
        try:
            return await self._kube.create(body)
        except ApiError as error:
            if error.code != 409:
                raise _refusal(kind, error) from error
            existing = await self._kube.get(kind, owner.metadata.namespace, name)
            if existing is None:
                raise
        if not names.is_owned(existing, owner):
            message = f"{kind} {name} exists and does not belong to this job. Delete it."
            raise RefusedError("NameTaken", message, Retry.FREE)
        field = _CHANGE_BETWEEN_ATTEMPTS.get(kind, "")
        if field in body and body[field] != existing.get(field):
            return await self._kube.patch(existing, {field: body[field]})
        return existing


def _refusal(kind: str, error: ApiError) -> Exception:
    if kind == "RayJob" and (lack := _lack_of_kuberay(error)):
        return lack
    if error.code in (400, 422):
        message = f"The API server rejected the job's {kind}; fix spec.pod or the chart. {error}"
        return RefusedError("RayJobInvalid", message, Retry.NEVER)
    if error.code == 403 or error.code >= 500:  # a quota, or a webhook that is down
        return RefusedError("LaunchRefused", f"The job's {kind} was rejected: {error}", Retry.FREE)
    return error


def _lack_of_kuberay(error: ApiError) -> RefusedError | None:
    if error.code == 404:
        message = (
            "The cluster has no RayJob kind in ray.io/v1. Install KubeRay 1.5 or later, and the "
            "job will start."
        )
        return RefusedError("KubeRayMissing", message, Retry.FREE)
    # Only the pod templates hold anything of the user's.
    unknown = re.findall(r'unknown field "([^"]+)"', str(error))
    ours = {field for field in unknown if not re.search(r"[tT]emplate\.", field)}
    if missing := ours - {_TOKEN_AUTH}:
        message = (
            f"The RayJob CRD is older than KubeRay 1.5: it lacks {min(missing)}. Upgrade KubeRay "
            "with its CRDs, which `helm upgrade` does not update, and the job will start."
        )
        return RefusedError("KubeRayTooOld", message, Retry.FREE)
    if ours:
        message = "The chart's rayAuth is token, which needs KubeRay 1.5.1 or later."
        return _NoTokenAuthError("KubeRayTooOld", message, Retry.FREE)
    return None
