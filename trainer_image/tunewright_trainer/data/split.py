"""Which rows are trained on, scored on and tested on.

Rows that begin with the same prompt or image form a group, and groups are held out in the order of
a seeded hash. So a prompt is never on both sides, and rows that are added move few others.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tunewright_api.spec.data import Data
from tunewright_trainer.data.examples import Indices, TokenRows
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.issues import RowLocation
from tunewright_trainer.data.prompt_hashes import Hashes
from tunewright_trainer.errors import JobError

_SEARCHED = 4096
"""Up to this many of the rows to hold out are made up exactly, by a search among the groups."""


class Splits(NamedTuple):
    """Each in the order of its file. The last two may be empty."""

    train: TokenRows
    eval: TokenRows
    test: TokenRows


class HoldOut(NamedTuple):
    """Positions among the rows of the training source."""

    eval: Indices
    test: Indices

    @classmethod
    def load(cls, path: Path) -> "HoldOut":
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        return cls(*(table[name][0].values.to_numpy() for name in cls._fields))

    def save(self, path: Path) -> None:
        table = pa.table({name: [rows] for name, rows in self._asdict().items()})
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table)


class HeldOutPlaces(NamedTuple):
    """Which rows of a source are those of the eval or the test split."""

    split: str
    reader: SampleReader
    kept: set[RowLocation]
    dropped: set[RowLocation]
    """All of the source's that have no tokens."""
    share: float
    """Of the source's other rows, that the split has."""


class Seeds(NamedTuple):
    """Of a preparation."""

    split: int
    training: int
    by_prompt: bool = True
    """Whether rows with one prompt are held out together."""


def rows_to_hold_out(data: Data, usable: int, labels: int = 0) -> tuple[int, int]:
    """For evaluation, and for the test. A classifier has some `labels`."""
    test = _count(data.test_rows, data.test_fraction, usable)
    evaluation = _count(data.eval_rows, data.eval_fraction, usable)
    if not data.eval and data.eval_rows is None and data.eval_fraction is None:
        evaluation = min(_count(None, 0.1 if labels else 0.05, usable), 500)
        evaluation = max(evaluation, min(labels, (usable - test) // 2))
    if evaluation + test >= usable:
        raise JobError(
            "DataInvalid",
            f"Holding out {evaluation + test} of {usable} usable row(s) leaves none to train on. "
            "Add rows, hold out fewer, or set data.evalFraction to 0.",
        )
    return evaluation, test


def by_group(
    keys: Hashes, wanted: tuple[int, int], seed: int, strata: Indices | None = None
) -> HoldOut | None:
    """Rows with one key stay together. None if that leaves a set far from its wanted size."""
    _, firsts, groups, sizes = np.unique(
        _mixed(keys, seed), return_index=True, return_inverse=True, return_counts=True
    )

    def choose(order: Iterable[int], count: int) -> set[int]:
        order = order if strata is None else _stratified(np.fromiter(order, int), strata[firsts])
        return _choose(order, sizes.tolist(), count)

    # From both ends, so that the test rows stay the same whatever is held out for evaluation.
    test = choose(range(len(sizes) - 1, -1, -1), wanted[1])
    evaluation = choose((n for n in range(len(sizes)) if n not in test), wanted[0])
    held = HoldOut(*(np.flatnonzero(np.isin(groups, list(each))) for each in (evaluation, test)))
    too_few = any(2 * len(rows) < count for rows, count in zip(held, wanted, strict=True))
    most = min(sum(wanted) + len(keys) // 3, len(keys) - 1)
    return None if too_few or sum(map(len, held)) > most else held


def by_permutation(rows: int, wanted: tuple[int, int], seed: int) -> HoldOut:
    """For rows that are not grouped."""
    # NumPy promises never to change what RandomState draws, which a stored run relies on.
    order = np.random.RandomState(seed).permutation(rows)
    return HoldOut(*map(np.sort, np.split(order, np.cumsum(wanted))[:2]))


def rank_of(key: int, seed: int) -> float:
    """From 0 to 1, for a row that takes no part in the split. Eval rows are taken from the low end,
    and test rows from the high one."""
    return float(_mixed(np.array([key], np.uint64), seed)[0]) / 2**64


def sets_of(
    sources: dict[str, TokenRows], held: HoldOut, repeats: Sequence[float], seed: int
) -> dict[str, TokenRows]:
    """By their fields: the rows that an epoch sees of each source, and the eval and test rows."""
    rows = sources["train"]
    found = {name: rows.select(part) for name, part in held._asdict().items()} | sources
    for role, repeat in zip(mixed_roles(repeats), repeats, strict=True):
        found[role] = _repeated(sources[role], repeat, seed)
    return found | {"train": rows.select(np.delete(np.arange(len(rows)), np.concatenate(held)))}


def mixed_roles(repeats: Sequence[float]) -> list[str]:
    return [f"mix[{number}]" for number in range(len(repeats))]


def _repeated(rows: TokenRows, repeat: float, seed: int) -> TokenRows:
    """All rows for each whole of `repeat`, and a seeded share for its fraction. At least one."""
    wholes, rest = divmod(max(1, round(len(rows) * repeat)), len(rows))
    some, _ = by_permutation(len(rows), (rest, 0), seed)
    return rows.select(np.concatenate([np.tile(np.arange(len(rows)), wholes), some]))


def _stratified(groups: Indices, strata: Indices) -> list[int]:
    """First a group of each stratum, and then each in proportion. Its last is left to train on."""
    own = strata[groups]
    by_stratum, counts = np.argsort(own, kind="stable"), np.bincount(own)
    ranks = np.empty(len(groups), int)
    ranks[by_stratum] = np.arange(len(groups)) - (counts.cumsum() - counts)[own[by_stratum]]
    order = np.argsort(ranks / counts[own], kind="stable")
    return [*groups[order][(ranks + 1 < counts[own])[order]].tolist()]


def _choose(groups: Iterable[int], sizes: list[int], wanted: int) -> set[int]:
    """The earliest groups that have `wanted` rows together, or else about as many."""
    chosen, passed_over = set[int](), list[int]()
    # A subset sum: bit n of `totals` says that some groups so far have n rows.
    totals, completed_by = 1, dict[int, int]()
    for group in groups if wanted else ():
        if totals == 1 and wanted - sizes[group] >= _SEARCHED:
            chosen.add(group)
            wanted -= sizes[group]
            continue
        passed_over.append(group)
        new = (totals << sizes[group]) & ((2 << wanted) - 1) & ~totals
        totals |= new
        while new:
            completed_by[new.bit_length() - 1] = group
            new ^= 1 << (new.bit_length() - 1)
        if totals >> wanted:
            break
    total = totals.bit_length() - 1
    missing = wanted - total
    while total:
        chosen.add(completed_by[total])
        total -= sizes[completed_by[total]]
    spare = min((n for n in passed_over if n not in chosen), key=sizes.__getitem__, default=None)
    if missing and spare is not None and (not chosen or sizes[spare] < 2 * missing):
        chosen.add(spare)
    return chosen


def _mixed(keys: Hashes, seed: int) -> Hashes:
    """Other hashes for each seed, by xor and an odd factor, so that no two keys become one."""
    mask, factor = np.random.RandomState(seed).randint(2**64, size=2, dtype=np.uint64)
    return np.asarray((keys ^ mask) * (factor | np.uint64(1)), np.uint64)


def _count(rows: int | None, fraction: float | None, usable: int) -> int:
    return rows or (max(1, round(usable * fraction)) if fraction else 0)
