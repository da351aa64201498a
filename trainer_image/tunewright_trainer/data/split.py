"""Which rows are trained on, scored on and tested on."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tunewright_api.spec.data import Data
from tunewright_trainer.data.tokens import TokenRows
from tunewright_trainer.errors import JobError


class Sets(NamedTuple):
    """Each in the order of its file. The last two may be empty."""

    train: TokenRows
    eval: TokenRows
    test: TokenRows


def rows_to_hold_out(data: Data, usable: int) -> tuple[int, int]:
    """For evaluation, and for the test."""
    test = _count(data.test_rows, data.test_fraction, usable)
    evaluation = _count(data.eval_rows, data.eval_fraction, usable)
    if not data.eval and data.eval_rows is None and data.eval_fraction is None:
        evaluation = min(_count(None, 0.05, usable), 500)
    if evaluation + test >= usable:
        raise JobError(
            "DataInvalid",
            f"Holding out {evaluation + test} of {usable} usable row(s) leaves none to train on. "
            "Add rows, hold out fewer, or set data.evalFraction to 0.",
        )
    return evaluation, test


def open_sets(file: Callable[[str], Path | None], held_out: tuple[int, int], seed: int) -> Sets:
    """`file` gives the tokens of a set that has a source of its own."""
    own = {name: TokenRows.open(path) for name in Sets._fields if (path := file(name))}
    rows = own.pop("train")
    # NumPy promises never to change what RandomState draws, which a stored run relies on.
    order = np.random.RandomState(seed).permutation(len(rows))
    evaluation, test, train = (
        rows.select(np.sort(p)) for p in np.split(order, np.cumsum(held_out))
    )
    return Sets(train, evaluation, test)._replace(**own)


def _count(rows: int | None, fraction: float | None, usable: int) -> int:
    return rows or (max(1, round(usable * fraction)) if fraction else 0)
