"""Applies the chart's and the job's patches to a pod template, and refuses what breaks the job."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

from pydantic import ConfigDict, Field, ValidationError

from tunewright_api import GROUP
from tunewright_api.base import Json, Record
from tunewright_api.spec.pod import OUR_VOLUME_PREFIX, PodPatch, Role
from tunewright_operator.children.strategic_merge import PatchError, merge
from tunewright_operator.children.volumes import RUN_DOCUMENT, SCRATCH

MAIN_CONTAINER: dict[Role, str] = {"head": "ray", "worker": "ray", "submitter": "submitter"}
_HEAD_PORTS = {"gcs-server": 6379, "dashboard": 8265}
_NEEDED_VARIABLES = ("HOME", "RAY_AUTH_MODE", "RAY_USAGE_STATS_ENABLED")
_OWN_COMMAND = "ray.io/overwrite-container-cmd"


class _Part(Record):
    """Kubernetes knows a field by one spelling only."""

    model_config = ConfigDict(validate_by_name=False)


class _Container(_Part):
    name: str
    image: str | None = None
    command: object = None
    args: object = None
    env: list[Json] = []
    ports: list[Json] = []
    volume_mounts: list[Json] = []


class _ImageSource(_Part):
    reference: str


class _Volume(_Part):
    name: str
    image: _ImageSource | None = None


class PodSpec(_Part):
    """The fields that the operator reads of a patched template, with their types checked."""

    containers: Annotated[list[_Container], Field(min_length=1)]
    init_containers: list[_Container] = []
    ephemeral_containers: list[_Container] = []
    volumes: list[_Volume] = []
    service_account_name: str | None = None
    service_account: str | None = None
    """Deprecated, but Kubernetes still falls back on it."""
    termination_grace_period_seconds: Annotated[int, Field(ge=0)] | None = None

    @property
    def account(self) -> str:
        return self.service_account_name or self.service_account or "default"

    @property
    def all_containers(self) -> list[_Container]:
        return [*self.containers, *self.init_containers, *self.ephemeral_containers]

    @property
    def images(self) -> set[str]:
        mounted = {volume.image.reference for volume in self.volumes if volume.image}
        return mounted | {each.image for each in self.all_containers if each.image}


class _Metadata(_Part):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(_Part):
    metadata: _Metadata = _Metadata()
    spec: PodSpec


class Patches(NamedTuple):
    chart: list[PodPatch]
    job: list[PodPatch]

    @property
    def add_volumes(self) -> bool:
        specs = (patch.template.get("spec") for patch in (*self.chart, *self.job))
        return any(isinstance(spec, dict) and spec.get("volumes") for spec in specs)

    def applied(self, template: Json, role: Role) -> Json:
        """Raises `PatchError`, which names the patch."""
        result = template
        lists = {"The chart's defaults.podPatches": self.chart, "pod.patches": self.job}
        for field, patches in lists.items():
            for number, patch in enumerate(patches):
                if role not in (patch.roles or MAIN_CONTAINER):
                    continue
                try:
                    result = merge(result, _for_role(patch.template, role))
                    if damage := next(_damage(template, result), None):
                        raise PatchError(damage)
                except PatchError as error:
                    raise PatchError(f"{field}[{number}], on the {role}: {error}.") from error
        return result


def _for_role(patch: Json, role: Role) -> Json:
    """A patch for all roles may name both ray and submitter, and no pod has both."""
    others = [name for name in MAIN_CONTAINER.values() if name != MAIN_CONTAINER[role]]
    match patch:
        case {"spec": {"containers": list(containers)} as spec}:
            own = [c for c in containers if not (isinstance(c, dict) and c.get("name") in others)]
            return patch | {"spec": {**spec, "containers": own}}
    return patch


def _damage(ours: Json, patched: Json) -> Iterator[str]:
    if unknown := patched.keys() - {"metadata", "spec"}:
        yield f"template.{min(unknown)} is unknown; indent it under metadata or spec"
    try:
        after = _Template.model_validate(patched, strict=True)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        yield f"template.{'.'.join(map(str, error['loc']))} is invalid ({error['msg']})"
        return
    before = _Template.model_validate(ours)
    yield from _damage_to_containers(before.spec, after.spec)
    for label in sorted({*before.metadata.labels, *after.metadata.labels}):
        changed = before.metadata.labels.get(label) != after.metadata.labels.get(label)
        if changed and label.startswith((f"{GROUP}/", "ray.io/")):
            yield f"the label {label} is how the job's pods are found, and cannot be changed"
    if _OWN_COMMAND in after.metadata.annotations.keys() - before.metadata.annotations.keys():
        yield f"the annotation {_OWN_COMMAND} would keep Ray from starting"
    if patched["spec"].get("restartPolicy") != "Never":
        yield "restartPolicy must stay Never, since a restarted Ray node has forgotten its job"
    token = "automountServiceAccountToken"
    if ours["spec"][token] and patched["spec"].get(token) is False:
        yield f"{token} must stay true on the head, which reports the job's status"
    for volume in ours["spec"]["volumes"]:
        if _is_fixed(volume) and volume not in patched["spec"].get("volumes", []):
            yield f"the job needs the volume {volume['name']} as it is"


def _damage_to_containers(before: PodSpec, after: PodSpec) -> Iterator[str]:
    ours, main = before.containers[0], after.containers[0]
    if main.name != ours.name:
        yield f"{ours.name} must stay the first container"
    if main.command is not None or main.args is not None:
        yield f"KubeRay sets the command and args of {ours.name}; use an init container instead"
    for container in after.all_containers:
        if not container.image:
            yield f"container {container.name} has no image; ours are named ray and submitter"
    for mount in ours.volume_mounts:
        if _is_fixed(mount) and mount not in main.volume_mounts:
            yield f"the job needs the mount at {mount['mountPath']} as it is"
    mounts = {str(mount.get("mountPath")): mount.get("name") for mount in main.volume_mounts}
    if mounts.get("/tmp") not in [volume.name for volume in after.volumes]:
        yield "the job needs a volume at /tmp"
    for name in _NEEDED_VARIABLES:
        had, has = (any(each.get("name") == name for each in c.env) for c in (ours, main))
        if had and not has:
            yield f"the job needs the variable {name}"
    ports = [(port.get("name"), port.get("containerPort")) for port in main.ports]
    is_head = any(mount["name"] == RUN_DOCUMENT for mount in ours.volume_mounts)
    if is_head and ports and not all(port in ports for port in _HEAD_PORTS.items()):
        needed = " and ".join(f"{name} ({number})" for name, number in _HEAD_PORTS.items())
        yield f"the head's ports replace those of its Service, so they must include {needed}"


def _is_fixed(volume_or_mount: Json) -> bool:
    """All of ours but `/tmp`, which may be moved to a faster or larger disk."""
    name: str = volume_or_mount["name"]
    return name.startswith(OUR_VOLUME_PREFIX) and name != SCRATCH
