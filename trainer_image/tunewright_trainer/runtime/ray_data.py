"""Carries Python objects through Ray Data pickled, so that it never guesses a type."""

import pickle
from typing import Any

import pyarrow as pa


def as_block(item: object) -> pa.Table:
    return pa.table({"item": pa.array([pickle.dumps(item)], pa.large_binary())})


def items_of(block: pa.Table) -> list[Any]:
    return [pickle.loads(cell.as_buffer()) for cell in block["item"]]
