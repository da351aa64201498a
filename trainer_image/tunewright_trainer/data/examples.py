"""Token ids on disk, as an Arrow file that is mapped, so that no process holds them all."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress, pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tunewright_trainer.data.image_file import stored_image
from tunewright_trainer.models.images import Image
from tunewright_trainer.storage.location import Location

Indices = NDArray[np.int64]

SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.int32()),
        "supervised": pa.list_(pa.bool_()),
        "supervised_count": pa.int32(),
        "sequence_lengths": pa.list_(pa.int32()),
    }
)
"""A row's sequences follow each other. Format 1 has one for each row, and no last column.

Any further columns are the examples' extras, but for those of `SOURCE`."""
SOURCE = ("source_place", "source_row")
"""For a row that is answered during training: where it is from, and its objective's record."""
IMAGE_SCHEMA = pa.schema(
    dict.fromkeys(("row", "sequence", "tokens", "pixels"), pa.int64())
    | {"digest": pa.string(), "size": pa.list_(pa.int32()), "at": pa.list_(pa.int64())}
)
"""Of a table with a line for each placeholder, in order: its place, its cost and its image."""
_IMAGES = "images"

Extras = Mapping[str, float]


class TokenSequence(NamedTuple):
    """One sequence. A row has several if the chat template rewrites its earlier turns."""

    input_ids: list[int]
    supervised: list[bool]
    values: Mapping[str, list[float]] = {}
    """Each has one for every token. The objective gets those of the supervised tokens."""
    images: tuple[Image, ...] = ()
    """In the order of their placeholders among the tokens."""

    @property
    def length(self) -> int:
        return len(self.input_ids)

    @property
    def targets(self) -> list[int]:
        return list(compress(self.input_ids, self.supervised))

    @property
    def prompt(self) -> list[int]:
        return self.input_ids[: self.supervised.index(True)]

    def with_values(self, **more: list[float]) -> "TokenSequence":
        return self._replace(values={**self.values, **more})


class Example(NamedTuple):
    """One row of the data: its sequences, and what else its objective needs, such as a label."""

    sequences: list[TokenSequence]
    extras: Extras = {}  # noqa: RUF012

    @property
    def length(self) -> int:
        return sum(each.length for each in self.sequences)

    def with_extras(self, **more: float) -> "Example":
        return self._replace(extras={**self.extras, **more})

    @property
    def supervised_tokens(self) -> int:
        return sum(sum(each.supervised) for each in self.sequences)


def sequences_of(examples: Sequence[Example]) -> list[TokenSequence]:
    return [each for example in examples for each in example.sequences]


class MaskedIds(NamedTuple):
    """A `TokenSequence` on its way to the file. A byte per token is far quicker than a list."""

    input_ids: list[int]
    supervised: bytes
    images: tuple[Image, ...] = ()


def as_batch(
    rows: Sequence[Sequence[MaskedIds | TokenSequence]], extras: Sequence[Extras] = ()
) -> pa.RecordBatch:
    lengths = [[len(each.input_ids) for each in row] for row in rows]
    offsets = np.cumsum([0, *map(sum, lengths)], dtype=np.int32)
    ids, masks = array("i"), [b"".join(bytes(each.supervised) for each in row) for row in rows]
    for row in rows:
        for each in row:
            ids.fromlist(each.input_ids)
    values = np.frombuffer(ids, np.int32), np.frombuffer(b"".join(masks), bool)
    columns = [pa.ListArray.from_arrays(offsets, each) for each in values]
    batch = pa.record_batch([*columns, [mask.count(1) for mask in masks], lengths], schema=SCHEMA)
    for name in extras[0] if extras else ():
        batch = batch.append_column(name, pa.array([each[name] for each in extras], pa.float64()))
    return batch


@dataclass(frozen=True)
class TokenRows:
    """Some of the rows of a table of token ids, in some order."""

    table: pa.Table
    indices: Indices
    image_file: Location | None = field(default=None, kw_only=True)

    @classmethod
    def open(cls, path: Path) -> "TokenRows":
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        return cls(table, np.arange(table.num_rows))

    @classmethod
    def joined(cls, parts: Sequence["TokenRows"]) -> "TokenRows":
        """The tables are not copied."""
        starts = accumulate((part.table.num_rows for part in parts), initial=0)
        indices = [part.indices + start for part, start in zip(parts, starts, strict=False)]
        table = pa.concat_tables([part.table for part in parts], promote_options="default")
        file = next(filter(None, (part.image_file for part in parts)), None)
        return cls(table, np.concatenate(indices), image_file=file)

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, positions: Indices | slice) -> Self:
        return replace(self, indices=self.indices[positions])

    def with_extras(self, columns: Mapping[str, NDArray[np.float64]]) -> Self:
        """Each has a value for every row of the table."""
        table = self.table
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values))
        return replace(self, table=table)

    def with_images(self, path: Path, file: Location) -> Self:
        """`path` has the `IMAGE_SCHEMA`, and `file` the images."""
        lines = TokenRows.open(path).table
        offsets = np.searchsorted(lines["row"].to_numpy(), np.arange(self.table.num_rows + 1))
        column = pa.ListArray.from_arrays(offsets, lines.to_struct_array().combine_chunks())
        return replace(self, table=self.table.append_column(_IMAGES, column), image_file=file)

    def with_an_image(self) -> Self:
        if not self.image_file:
            return self.select(slice(0))
        counts = self._own(pc.list_value_length(self.table[_IMAGES]).fill_null(0))
        return self.select(np.flatnonzero(counts))

    def image_lines(self) -> pa.Table:
        """Those of the `IMAGE_SCHEMA` for these rows."""
        if not self.image_file:
            return IMAGE_SCHEMA.empty_table()
        lines = pc.list_flatten(self.table[_IMAGES].take(self.indices))
        return pa.Table.from_struct_array(lines.combine_chunks())

    def extra(self, name: str) -> Indices:
        """One that is a count."""
        return self._own(self.table[name])

    def examples(self) -> list[Example]:
        others = *SCHEMA.names, *SOURCE, _IMAGES
        extras = [name for name in self.table.schema.names if name not in others]
        return [
            Example(self._sequences(row), {name: self.table[name][row].as_py() for name in extras})
            for row in self.indices.tolist()
        ]

    def sources(self) -> list[tuple[str, str]]:
        """Each row's cells of `SOURCE`."""
        places, rows = (self.table[name] for name in SOURCE)
        return [(places[row].as_py(), rows[row].as_py()) for row in self.indices.tolist()]

    def sequences(self) -> list[TokenSequence]:
        return sequences_of(self.examples())

    def longest_sequences(self) -> Indices:
        """The length of each row's."""
        counts = pc.list_value_length(column := self.table["sequence_lengths"]).to_numpy()
        longest = np.maximum.reduceat(pc.list_flatten(column).to_numpy(), counts.cumsum() - counts)
        return np.asarray(longest[self.indices], np.int64)

    def lengths(self) -> Indices:
        """Of each row, over all its sequences."""
        return self._own(pc.list_value_length(self.table["input_ids"]))

    def supervised_counts(self) -> Indices:
        return self._own(self.table["supervised_count"])

    def supervised_tokens(self) -> int:
        return int(self.supervised_counts().sum())

    def _sequences(self, row: int) -> list[TokenSequence]:
        ids, supervised = (self.table[name][row].as_py() for name in ("input_ids", "supervised"))
        if "sequence_lengths" not in self.table.schema.names:
            return [TokenSequence(ids, supervised)]
        bounds = accumulate(self.table["sequence_lengths"][row].as_py(), initial=0)
        found = [TokenSequence(ids[a:b], supervised[a:b]) for a, b in pairwise(bounds)]
        if file := self.image_file:
            for line in self.table[_IMAGES][row].as_py() or ():
                own = found[at := line["sequence"]]
                found[at] = own._replace(images=(*own.images, stored_image(line, file)))
        return found

    def _own(self, column: pa.ChunkedArray) -> Indices:
        return np.asarray(column.to_numpy()[self.indices], np.int64)
