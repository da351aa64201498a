"""The JSON Schemas for editors, as they are published."""

import json
import os
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from referencing import Registry, Resource

from support.manifests import GPU_COMPUTE, LOADED_POD, ROOT, manifest
from tunewright_api.manifests import load_documents

SCHEMAS = {path.name: json.loads(path.read_text()) for path in ROOT.glob("schemas/*.json")}
FILES = [*ROOT.glob("examples/**/*.yaml"), *map(Path, os.environ.get("MORE_MANIFESTS", "").split())]


def problems(document):
    siblings = Registry().with_resources((n, Resource.from_contents(s)) for n, s in SCHEMAS.items())
    validator = Draft7Validator(SCHEMAS["tunewright.json"], registry=siblings)
    return [error.json_path for error in validator.iter_errors(document)]


@pytest.mark.parametrize("name", sorted(SCHEMAS))
def test_each_is_a_schema(name):
    Draft7Validator.check_schema(SCHEMAS[name])


@pytest.mark.parametrize("path", sorted(FILES), ids=lambda path: path.name)
def test_every_example_passes(path):
    assert not any(map(problems, load_documents(path.read_bytes())))


@pytest.mark.parametrize(
    ("document", "paths"),
    [
        (manifest(pod=LOADED_POD, compute=GPU_COMPUTE | {"cpu": "500m"}), []),
        (manifest(training={"learning_rate": 0.1}), ["$.spec.training"]),
        (manifest(training={"learningRate": 0}), ["$.spec.training.learningRate"]),
        (manifest(compute={"cpu": [1]}), ["$.spec.compute.cpu"]),
        (manifest(model=None), ["$.spec"]),
        (manifest(search={"space": {"rank": {"choice": [1]}}}), ["$.spec.search.space"]),
        (manifest() | {"kind": "FinetuneJob"}, ["$.kind"]),
    ],
)
def test_a_mistake_is_marked_where_it_is(document, paths):
    assert problems(document) == paths
