"""Kubernetes' strategic merge patch, for a pod template. Only Go has a library for it.

It differs from kubectl's in two ways. Tolerations are appended, so that a patch adds to ours. New
items of a list come last, since KubeRay takes the first container for Ray's, and a variable can
refer only to those before it.
"""

from typing import Any

from tunewright_api.base import Json

_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "resourceClaims", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_PATCH, _RETAIN_KEYS = "$patch", "$retainKeys"
_REPLACE_LIST = {_PATCH: "replace"}


class PatchError(Exception):
    """The message names the field."""


def merge(original: Any, patch: Json, path: str = "template") -> Json:
    """Neither argument is changed."""
    directive, retained = patch.get(_PATCH), patch.get(_RETAIN_KEYS)
    if directive == "delete":
        return {}
    if directive not in (None, "replace"):
        raise PatchError(f"{path}.{_PATCH} must be delete or replace")
    merged = dict(original) if isinstance(original, dict) and not directive else {}
    if isinstance(retained, list):
        merged = {field: value for field, value in merged.items() if field in retained}
    for field, value in patch.items():
        if field in (_PATCH, _RETAIN_KEYS):
            continue
        if field.startswith("$"):
            raise PatchError(f"{path}.{field} is not supported; use {_PATCH} or {_RETAIN_KEYS}")
        if value is None:
            merged.pop(field, None)
        elif isinstance(value, dict):
            merged[field] = merge(merged.get(field), value, f"{path}.{field}")
        elif isinstance(value, list):
            merged[field] = _merge_list(merged.get(field), value, f"{path}.{field}")
        else:
            merged[field] = value
    return merged


def _merge_list(original: Any, patch: list[Any], path: str) -> list[Any]:
    field, items = path.rpartition(".")[2], [item for item in patch if item != _REPLACE_LIST]
    kept = original if isinstance(original, list) and _REPLACE_LIST not in patch else []
    if field == "tolerations":
        return [*kept, *(item for item in items if item not in kept)]
    if (key := _MERGE_KEYS.get(field)) is None:
        return items
    merged = list(kept)
    for item in items:
        if not isinstance(item, dict) or item.get(key) is None:
            raise PatchError(f"each item of {path} needs its {key}")
        place = next((n for n, each in enumerate(merged) if each[key] == item[key]), len(merged))
        before = merged[place] if place < len(merged) else None
        result = merge(before, item, f"{path}[{item[key]}]")
        merged[place : place + 1] = [result] if result else []
    return merged
