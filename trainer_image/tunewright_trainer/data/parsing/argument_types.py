"""Where a template writes values without quotes, the tool's schema says whether `7` is a string."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tunewright_api.base import Json
from tunewright_trainer.data.parsing.literals import whole_value

_DEEPEST_REFERENCE = 4


def parameters_of(name: str, tools: list[Json]) -> Json:
    own = (tool["function"].get("parameters") for tool in tools if tool["function"]["name"] == name)
    return next((each for each in own if isinstance(each, dict)), {})


def typed(text: str, key: str, parameters: Json) -> Any:
    """`parameters` is a JSON Schema, or just its properties with Python's names for the types."""
    properties = parameters.get("properties", parameters)
    schema = properties.get(key) if isinstance(properties, dict) else None
    choices = list(_alternatives(schema, parameters, _DEEPEST_REFERENCE))
    kinds = [str(kind) for each in choices for kind in _listed(each.get("type"))]
    values = [value for each in choices for value in _listed(each.get("enum", each.get("const")))]
    is_null = "null" in kinds and text in ("null", "None")
    if text in values or (any(kind.startswith("str") for kind in kinds) and not is_null):
        return text
    with suppress(ValueError):
        return value if not isinstance(value := whole_value(text), str) else text
    return text


def _alternatives(schema: object, root: Json, depth: int) -> Iterator[Json]:
    if not (isinstance(schema, dict) and depth):
        return
    yield schema
    inner = [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(key))]
    with suppress(LookupError, TypeError, ValueError):
        _, section, name = str(schema["$ref"]).split("/")
        inner.append(root[section][name])
    for each in inner:
        yield from _alternatives(each, root, depth - 1)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
