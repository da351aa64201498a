"""JSON Schemas, with which an editor completes, explains and checks a manifest.

They hold what the CRDs hold, less the CEL rules, which no editor can run.
"""

from tunewright_api import API_VERSION, GROUP, VERSION
from tunewright_api.base import Json
from tunewright_api.crd import schema
from tunewright_api.kind import Kind
from tunewright_api.kinds import KINDS

_DIALECT = {"$schema": "http://json-schema.org/draft-07/schema#"}


def schemas() -> dict[str, Json]:
    """By file name: one for each kind, as kubeconform names it, and one for a mixed file."""
    names = {name: f"{name.lower()}_{VERSION}.json" for name in KINDS}
    ours = {"required": ["apiVersion"], "properties": {"apiVersion": {"pattern": f"^{GROUP}/"}}}
    by_kind = [
        {
            "if": {"required": ["kind"], "properties": {"kind": {"const": name}}},
            "then": {"$ref": file},
        }
        for name, file in names.items()
    ]
    by_kind.append({"if": ours, "then": {"properties": {"kind": {"enum": list(KINDS)}}}})
    mixed = _DIALECT | {"title": "Tunewright", "type": "object", "allOf": by_kind}
    return {"tunewright.json": mixed} | {names[name]: _of(kind) for name, kind in KINDS.items()}


def _of(kind: Kind) -> Json:
    root = schema(kind)
    root["required"] = ["apiVersion", "kind", "metadata", "spec"]
    root["properties"] |= {
        "apiVersion": {"const": API_VERSION},
        "kind": {"const": kind.name},
        "metadata": {"type": "object"},
        "status": {"type": "object"},
    }
    return _DIALECT | {"title": kind.name} | _plain(root)


def _plain(node: Json) -> Json:
    """Undoes what Kubernetes adds to JSON Schema, or leaves implied."""
    out = {key: value for key, value in node.items() if not key.startswith("x-kubernetes")}
    if node.get("x-kubernetes-int-or-string"):
        out.pop("anyOf", None)
        out["type"] = ["integer", "string"]
    for bound in ("Minimum", "Maximum"):
        if out.get(f"exclusive{bound}"):
            out[f"exclusive{bound}"] = out.pop(bound.lower())
    for key in ("items", "additionalProperties"):
        if key in out:
            out[key] = _plain(out[key])
    if "properties" in out:
        out["properties"] = {name: _plain(item) for name, item in out["properties"].items()}
        out["additionalProperties"] = bool(node.get("x-kubernetes-preserve-unknown-fields"))
    return out
