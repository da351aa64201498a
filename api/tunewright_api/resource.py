"""One of our resources, validated as the API server would validate it."""

import json
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from tunewright_api import API_VERSION
from tunewright_api.base import Json, Record
from tunewright_api.kind import Kind
from tunewright_api.kinds import KINDS
from tunewright_api.porting import ported
from tunewright_api.rules import ON_CLUSTER, Rule
from tunewright_api.spec.job import JobSpec
from tunewright_api.spec.pod import ObjectName

NAME_LENGTH = Rule(
    "size(self) <= 63",
    lambda name: len(name) <= 63,
    "the name is used as a label value; shorten it to 63 characters",
)

M = TypeVar("M", bound=BaseModel)


class Problem(NamedTuple):
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class InvalidResourceError(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


class Metadata(Record):
    name: Annotated[ObjectName, NAME_LENGTH]
    namespace: Annotated[ObjectName, Field(max_length=63)] = "default"
    uid: str = ""
    generation: int = 1


@dataclass(frozen=True)
class Resource:
    kind: Kind
    metadata: Metadata
    spec: JobSpec

    @classmethod
    def parse(cls, document: Json, *, on_cluster: bool) -> "Resource":
        """Raises `InvalidResourceError` with every problem found."""
        problems = [
            Problem(key, "unknown field; remove it, or indent it under spec")
            for key in document
            if key not in ("apiVersion", "kind", "metadata", "spec", "status")
        ]
        if document.get("apiVersion") != API_VERSION:
            problems.append(Problem("apiVersion", f"write {API_VERSION}"))
        kind = KINDS.get(str(document.get("kind")))
        if kind is None:
            raise InvalidResourceError(*problems, Problem("kind", f"use {' or '.join(KINDS)}"))
        metadata = _validate(Metadata, document, "metadata", on_cluster, problems)
        spec = _validate(kind.spec, document, "spec", on_cluster, problems)
        if problems or metadata is None or spec is None:
            raise InvalidResourceError(*problems)
        return cls(kind, metadata, spec)


def _validate(
    model: type[M], document: Json, key: str, on_cluster: bool, problems: list[Problem]
) -> M | None:
    if key not in document:
        problems.append(Problem(key, "required; add it"))
        return None
    try:
        return model.model_validate_json(
            json.dumps(document[key]),
            strict=True,
            by_name=False,
            context=ON_CLUSTER if on_cluster else None,
        )
    except ValidationError as invalid:
        problems.extend(_problem(model, key, error) for error in invalid.errors())
        return None


def _problem(model: type[BaseModel], root: str, error: ErrorDetails) -> Problem:
    steps = (*error["loc"], error.get("ctx", {}).get("field"))
    path = root + "".join(
        f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps if step or step == 0
    )
    if error["type"] == "missing":
        return Problem(path, "required; add it")
    if error["type"] == "extra_forbidden":
        known = _fields_at(model, error["loc"][:-1])
        name = str(error["loc"][-1])
        if to_camel(name) not in known and (advice := _for_a_setting_of_others(model, name)):
            return Problem(path, f"unknown field; {advice}")
        if close := get_close_matches(name, known, n=1, cutoff=0.75):
            return Problem(path, f"unknown field; did you mean {close[0]}?")
        return Problem(path, f"unknown field; this section has {', '.join(known)}")
    if error["type"] == "string_type" and isinstance(error["input"], int | float):
        return Problem(path, "must be a string; put the value in quotes")
    if error["type"] == "list_type" and isinstance(error["input"], str):
        return Problem(path, "must be a list; put the value in [ and ]")
    return Problem(path, error["msg"].removeprefix("Input "))


def _for_a_setting_of_others(model: type[BaseModel], name: str) -> str | None:
    if "training" not in model.model_fields or not (found := ported(name)):
        return None
    fields, note = found
    advice = f"use {' or '.join(f'spec.{each}' for each in fields)}" if fields else "remove it"
    return f"{advice}. {note}".strip()


def section_of(annotation: Any) -> type[BaseModel] | None:
    """The model that a field holds, be it optional or in a list."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_of, get_args(annotation))), None)


def _fields_at(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    for step in path:
        for field in model.model_fields.values():
            if field.alias == step:
                model = section_of(field.annotation) or model
    return [str(field.alias) for field in model.model_fields.values()]
