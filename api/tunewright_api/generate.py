"""Writes the files that derive from the models: `python -m tunewright_api.generate`."""

import json
from collections.abc import Iterator
from pathlib import Path

from tunewright_api import editors, porting
from tunewright_api.base import Json
from tunewright_api.crd import crd, schema
from tunewright_api.kinds import KINDS
from tunewright_api.manifests import dump_documents

_NOTICE = "Generated from api/tunewright_api by `make generate`. Do not edit."


def generated_files() -> dict[Path, str]:
    """Contents by path, relative to the repository's root."""
    files = {}
    reference = [f"<!-- {_NOTICE} -->", "# Field reference"]
    for kind in KINDS.values():
        definition = crd(kind)
        files[Path("crds", f"{kind.plural}.yaml")] = f"# {_NOTICE}\n{dump_documents([definition])}"

        # Helm upgrades only what is among the templates, and must not delete users' resources.
        definition["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
        files[Path("helm/tunewright/templates/crds", f"{kind.plural}.yaml")] = (
            f"{{{{- if .Values.crds.install }}}}\n# {_NOTICE}\n"
            f"{dump_documents([definition])}{{{{- end }}}}\n"
        )
        for part in ("spec", "status"):
            rows = "\n".join(_rows("", schema(kind)["properties"][part]))
            reference += [
                f"\n## {kind.name} `{part}`\n",
                f"| field | type | meaning |\n|---|---|---|\n{rows}",
            ]
    for name, content in editors.schemas().items():
        files[Path("schemas", name)] = f"{json.dumps({'$comment': _NOTICE, **content}, indent=1)}\n"
    files[Path("docs/fields.md")] = "\n".join(reference) + "\n"
    page = Path(__file__).parents[2] / "docs/porting.md"
    table = json.dumps(porting.table_of(page.read_text(encoding="utf-8")), indent=1)
    files[Path("api/tunewright_api", porting.FILE_NAME)] = f"{table}\n"
    return files


def _rows(prefix: str, parent: Json) -> Iterator[str]:
    for name, field in parent.get("properties", {}).items():
        kind = ", ".join(f"`{value}`" for value in field.get("enum", []))
        kind = kind or field.get("type", "integer or string")
        if name in parent.get("required", []):
            kind += ", required"
        yield f"| `{prefix}{name}` | {kind} | {field['description']} |"
        if f"{prefix}{name}" == "search.space":  # the same few fields for every setting
            field = {"properties": {"lora.rank": field["properties"]["lora.rank"]}}
        yield from _rows(f"{prefix}{name}.", field)
        yield from _rows(f"{prefix}{name}[].", field.get("items", {}))


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
