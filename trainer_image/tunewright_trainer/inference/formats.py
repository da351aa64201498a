"""The content of one file of the output: the input's columns, and then the answers."""

import csv
import re
from io import StringIO
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tunewright_api.inference import OutputFormat
from tunewright_trainer.data.reading.json_rows import DECODER
from tunewright_trainer.inference import cells
from tunewright_trainer.inference.engines.decoding import Answer
from tunewright_trainer.inference.staging import ADDED, Rows

_FORMULA = re.compile(r"['\t\r]|\s*(?![-+][0-9]+([.][0-9]+)?\Z)[-+=@\uff0b\uff0d\uff1d\uff20]")
"""Or what begins with the mark that disarms one, so that the mark can always be taken off."""


def content(rows: Rows, answers: list[Answer], columns: pa.Schema, kind: OutputFormat) -> bytes:
    kept, names = _kept(rows, columns), [*columns.names, *ADDED.names]
    if kind == "csv":
        answers = [
            Answer(_inert(prediction), reason, _inert(error))
            for prediction, reason, error in answers
        ]
    added = [list(rows.indices), *map(list, zip(*answers, strict=True))]
    if kind == "parquet":
        return _parquet([*kept, *added], pa.schema([*columns, *ADDED]))
    lines = zip(
        *(c if isinstance(c, list) else cells.finite(cells.values_of(c)) for c in [*kept, *added]),
        strict=True,
    )
    if kind == "jsonl":
        objects = (cells.as_json(dict(zip(names, line, strict=True))) for line in lines)
        return cells.storable("".join(f"{text}\n" for text in objects)).encode()
    text = StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows([names, *(map(cells.as_text, line) for line in lines)])
    return text.getvalue().encode()


def _kept(rows: Rows, columns: pa.Schema) -> list[Any]:
    """Each column as Arrow data or as a list. One that these rows lack is null."""
    stored = rows.table["cells"]
    if pa.types.is_struct(stored.type):
        own = dict(zip(stored.type.names, stored.flatten(), strict=True))
        return [own.get(name, [None] * len(stored)) for name in columns.names]
    objects = [DECODER.decode(text) for text in stored.to_pylist()]
    return [[each.get(name) for each in objects] for name in columns.names]


def _parquet(columns: list[Any], schema: pa.Schema) -> bytes:
    arrays = [
        cells.typed(column, kind) if isinstance(column, list) else column.cast(kind)
        for column, kind in zip(columns, schema.types, strict=True)
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(arrays, schema=schema), sink)
    return bytes(sink.getvalue())


def _inert(text: str | None) -> str | None:
    """A spreadsheet takes a cell that begins with an apostrophe for text."""
    return f"'{text}" if text and _FORMULA.match(text) else text
