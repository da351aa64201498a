"""Creates the objects of an attempt. Doing so twice is harmless, since their names are fixed."""

from tunewright_api.base import Json
from tunewright_api.report import Failure, Retry
from tunewright_api.resource import Resource
from tunewright_api.status import shorten
from tunewright_operator import children
from tunewright_operator.children import names
from tunewright_operator.decide import Launch
from tunewright_operator.kube import ApiError, Kube
from tunewright_operator.settings import Settings

_CHANGE_BETWEEN_ATTEMPTS = ("data", "subjects")


class RefusedError(Exception):
    def __init__(self, reason: str, message: str, retry: Retry) -> None:
        super().__init__(message)
        self.failure = Failure(reason=reason, message=shorten(message), retry=retry)


async def launch(kube: Kube, owner: Resource, action: Launch, settings: Settings) -> Json:
    """Returns the RayJob. Raises `RefusedError` for what the user should hear of."""

    async def create_all(token_auth: bool) -> Json:
        *support, ray_job = children.render(
            owner, action.pins, settings, attempt=action.attempt, token_auth=token_auth
        )
        for body in support:
            await _ensure(kube, owner, body)
        return await _ensure(kube, owner, ray_job)

    try:
        return await create_all(token_auth=settings.ray_auth != "disabled")
    except RefusedError as refused:
        if 'unknown field "spec.rayClusterSpec.authOptions"' not in str(refused):
            raise
        if settings.ray_auth == "token":
            message = "The chart's rayAuth is token, which needs KubeRay 1.5.1 or later."
            raise RefusedError("KubeRayTooOld", message, Retry.FREE) from refused
    return await create_all(token_auth=False)


async def _ensure(kube: Kube, owner: Resource, body: Json) -> Json:
    kind, name = body["kind"], body["metadata"]["name"]
    try:
        return await kube.create(body)
    except ApiError as error:
        if error.code != 409:
            raise _refusal(kind, error) from error
        existing = await kube.get(kind, owner.metadata.namespace, name)
        if existing is None:
            raise
    if not names.is_owned(existing, owner):
        message = f"{kind} {name} exists and does not belong to this job. Delete it."
        raise RefusedError("NameTaken", message, Retry.FREE)
    changes = {
        field: body[field]
        for field in _CHANGE_BETWEEN_ATTEMPTS
        if field in body and body[field] != existing.get(field)
    }
    return await kube.patch(existing, changes) if changes else existing


def _refusal(kind: str, error: ApiError) -> Exception:
    if error.code == 404 and kind == "RayJob":
        message = "The cluster has no RayJob kind. Install KubeRay, and the job will start."
        return RefusedError("KubeRayMissing", message, Retry.FREE)
    if error.code in (400, 422):
        message = f"The API server refused the job's {kind}; correct spec.pod. {error}"
        return RefusedError("RayJobInvalid", message, Retry.NEVER)
    if error.code == 403 or error.code >= 500:  # a quota, or a webhook that is down
        return RefusedError("LaunchRefused", f"The job's {kind} was refused: {error}", Retry.FREE)
    return error
