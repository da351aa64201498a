"""Parquet and Arrow. Numbers and dates become the text that Arrow writes for them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tunewright_trainer.data.readers import null_arguments
from tunewright_trainer.data.readers.json_rows import DECODER
from tunewright_trainer.data.readers.rows import (
    MAX_DEPTH,
    MAX_ROW_SIZE,
    ClassNumber,
    Row,
    Unreadable,
    ambiguous,
    fold,
    too_deep,
    too_large,
)

_BATCH = 128


class TypedRow(dict[str, Any]):
    """A row's cells, and where they are to be had in their own types."""

    def __init__(self, cells: dict[str, Any], batch: pa.RecordBatch, index: int) -> None:
        super().__init__(cells)
        self.batch, self.index = batch, index


def read(stream: BinaryIO, *, all_columns: bool) -> Iterator[Row]:
    # Without these two, Arrow holds a whole row group, which is often the whole file.
    file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
    yield from _rows(file.schema_arrow, file.iter_batches(_BATCH, use_threads=False), all_columns)


def read_arrow(stream: BinaryIO, *, is_stream: bool, all_columns: bool) -> Iterator[Row]:
    """Either of Arrow's IPC formats. The other one is also called Feather."""
    file: Any = pa.ipc.open_stream(stream) if is_stream else pa.ipc.open_file(stream)
    whole = file if is_stream else map(file.get_batch, range(file.num_record_batches))
    batches = (each.slice(at, _BATCH) for each in whole for at in range(0, len(each), _BATCH))
    yield from _rows(file.schema, batches, all_columns)


def _rows(schema: pa.Schema, batches: Iterator[pa.RecordBatch], all_columns: bool) -> Iterator[Row]:
    number = 0
    if any(_depth(field.type) >= MAX_DEPTH for field in schema):
        raise too_deep(None)
    names = schema.names
    twice = ambiguous(names, all_columns=all_columns)
    classes = _class_labels(schema)
    tools = [n for n, name in enumerate(names) if fold(name) in null_arguments.TOOLS][:1]
    calls = [
        n for n, own in enumerate(schema) if n not in tools and null_arguments.has_calls(own.type)
    ]
    for batch in batches:
        columns = [cells_of(column) for column in batch.columns]
        if tools and calls:
            _restore_nulls(batch, columns, columns[tools[0]], calls)
        for name, numbers in classes.items():
            own = columns[names.index(name)]
            own[:] = map(numbers.get, own, own)
        for index, values in enumerate(zip(*columns, strict=True)):
            number += 1
            if batch.nbytes > MAX_ROW_SIZE and _size(values) > MAX_ROW_SIZE:
                raise too_large(number, "row")
            cells = dict(zip(names, values, strict=True)) | twice
            yield Row(None, TypedRow(cells, batch, index) if all_columns else cells)


def _restore_nulls(
    batch: pa.RecordBatch, columns: list[list[Any]], tools: list[Any], calls: list[int]
) -> None:
    for row, offered in enumerate(tools):
        if "null" in str(offered):  # or else no argument may be one
            schemas = null_arguments.schemas_of(offered)
            for n in (n for n in calls if isinstance(columns[n][row], list | dict)):
                column = batch.column(n)
                null_arguments.restore(columns[n][row], column[row].as_py(), column.type, schemas)


def _class_labels(schema: pa.Schema) -> dict[str, dict[str, ClassNumber]]:
    """By column and number, from the metadata that `datasets` writes."""
    found: dict[str, dict[str, ClassNumber]] = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for column in (name for name in schema.names if "names" in features.get(name, ())):
            if pa.types.is_integer(schema.field(column).type):
                for number, name in enumerate(features[column]["names"]):
                    (cell := ClassNumber(number)).name = str(name)
                    found.setdefault(column, {})[cell] = cell
    return found


def cells_of(column: pa.Array) -> list[Any]:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)  # what pandas writes for none
    if pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):  # spares whole seconds their nine zeros
            column = column.cast(pa.timestamp("s", column.type.tz))
    try:
        if pa.types.is_nested(column.type):
            return [_nested(cell, column.type) for cell in column.to_pylist()]
        keep = pa.types.is_boolean(column.type)
        return list((column if keep else column.cast(pa.large_string())).to_pylist())
    except (pa.ArrowException, ValueError, OverflowError, RecursionError):
        if len(column) == 1:
            content = column[0].as_py() if str(column.type).endswith("binary") else None
            return [Unreadable(f"holds {column.type}, which is not text", content=content)]
        return [cell for row in range(len(column)) for cell in cells_of(column.slice(row, 1))]


def _nested(value: Any, kind: pa.DataType) -> Any:
    """As it was before Arrow gave each object the keys of all others, or made JSON text of it."""
    if value is None or not (kind.num_fields or isinstance(kind, pa.JsonType)):
        return value
    if isinstance(kind, pa.JsonType):
        return DECODER.decode(value)
    if isinstance(kind, pa.StructType):
        fields = zip(kind, value.values(), strict=True)
        return {own.name: _nested(each, own.type) for own, each in fields if each is not None}
    if isinstance(kind, pa.MapType):
        return {str(key): _nested(each, kind.item_type) for key, each in value}
    return [_nested(each, kind.value_type) for each in value]


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(n).type) for n in range(kind.num_fields)), default=0)


def _size(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str) else 1
