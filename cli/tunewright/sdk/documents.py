"""Turns Python's values into the JSON of a manifest."""

import os
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from pydantic import BaseModel

from tunewright.errors import InvalidManifest
from tunewright_api.base import Json
from tunewright_api.kinds import KINDS
from tunewright_api.manifests import as_stored
from tunewright_api.resource import section_of


def as_manifest(document: Mapping[str, Any]) -> Json:
    """With typed models at any depth, and a spec's fields in either spelling."""
    kind = KINDS.get(str(document.get("kind")))
    models = {"spec": kind.spec} if kind else {}
    found = {key: _plain(value, models.get(key), key) for key, value in document.items()}
    return dict(as_stored(found))


def _plain(value: object, annotation: Any, path: str) -> Any:
    match value:
        case BaseModel():
            return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
        case Mapping():
            return _fields(value, section_of(annotation), path)
        case list() | tuple() | range():
            return [_plain(each, annotation, f"{path}[{n}]") for n, each in enumerate(value)]
        case None | bool():
            return value
        case str() | os.PathLike():
            return str(os.fspath(value))
        case _ if hasattr(value, "tolist"):  # NumPy's numbers and arrays, and pandas' columns
            return _plain(value.tolist(), annotation, path)
        case Integral():
            return int(value)
        case Real():
            return float(value)
    problem = f"a {type(value).__name__} cannot be part of a manifest"
    fix = "write rows to a file and give its path, and anything else as a list, a dict or a string"
    raise InvalidManifest(f"{path}: {problem}; {fix}", path=path)


def _fields(value: Mapping[str, object], model: type[BaseModel] | None, path: str) -> Json:
    fields = model.model_fields if model else {}
    annotations = {field.alias: field.annotation for field in fields.values()}
    found = {}
    for key, item in value.items():
        if key in fields and (alias := str(fields[key].alias)) not in value:
            key = alias
        found[key] = _plain(item, annotations.get(key), f"{path}.{key}")
    return found
