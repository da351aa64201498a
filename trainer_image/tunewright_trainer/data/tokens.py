"""Token ids on disk, as an Arrow file that is mapped, so that no process holds them all."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Indices = NDArray[np.int64]

SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.int32()),
        "supervised": pa.list_(pa.bool_()),
        "supervised_count": pa.int32(),
    }
)


class Example(NamedTuple):
    input_ids: list[int]
    supervised: list[bool]

    @property
    def length(self) -> int:
        return len(self.input_ids)


def as_batch(rows: Sequence[tuple[list[int], list[bool], *tuple[object, ...]]]) -> pa.RecordBatch:
    """Of rows that begin with their ids and which of those are supervised."""
    offsets = np.cumsum([0, *(len(row[0]) for row in rows)], dtype=np.int32)
    ids, masks = array("i"), [bytes(row[1]) for row in rows]
    for row in rows:
        ids.fromlist(row[0])
    values = np.frombuffer(ids, np.int32), np.frombuffer(b"".join(masks), bool)
    columns = [pa.ListArray.from_arrays(offsets, each) for each in values]
    return pa.record_batch([*columns, [mask.count(1) for mask in masks]], schema=SCHEMA)


@dataclass(frozen=True)
class TokenRows:
    """Some of the rows of a file, in some order."""

    table: pa.Table
    indices: Indices

    @classmethod
    def open(cls, path: Path) -> "TokenRows":
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        return cls(table, np.arange(table.num_rows))

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, positions: Indices | slice) -> "TokenRows":
        return TokenRows(self.table, self.indices[positions])

    def examples(self) -> list[Example]:
        ids, supervised = self.table["input_ids"], self.table["supervised"]
        return [Example(ids[i].as_py(), supervised[i].as_py()) for i in self.indices.tolist()]

    def lengths(self) -> Indices:
        return self._own(pc.list_value_length(self.table["input_ids"]))

    def supervised_counts(self) -> Indices:
        return self._own(self.table["supervised_count"])

    def supervised_tokens(self) -> int:
        return int(self.supervised_counts().sum())

    def _own(self, column: pa.ChunkedArray) -> Indices:
        return np.asarray(column.to_numpy()[self.indices], np.int64)
