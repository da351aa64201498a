"""Token ids on disk, as an Arrow file that is mapped, so that no process holds them all."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tunewright_trainer.data.encoding import Encoded

Indices = NDArray[np.int64]

_SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.int32()),
        "supervised": pa.list_(pa.bool_()),
        "supervised_count": pa.int32(),
    }
)
_ROWS_PER_BATCH = 1024


class Example(NamedTuple):
    input_ids: list[int]
    supervised: list[bool]

    @property
    def length(self) -> int:
        return len(self.input_ids)


def write_tokens(path: Path, rows: Iterable[Encoded]) -> None:
    remaining = iter(rows)
    with pa.ipc.new_file(str(path), _SCHEMA) as writer:
        while batch := list(islice(remaining, _ROWS_PER_BATCH)):
            columns = zip(
                *((r.input_ids, r.supervised, sum(r.supervised)) for r in batch), strict=True
            )
            writer.write_batch(pa.record_batch(list(columns), schema=_SCHEMA))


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

    def supervised_tokens(self) -> int:
        return int(self.table["supervised_count"].to_numpy()[self.indices].sum())
