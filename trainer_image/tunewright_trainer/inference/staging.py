"""Reads the input once, from the top, and stores it in chunks that a worker can take on its own.

Only such a pass knows each row's index, how many there are and every column's type. A broken file
thus fails before a model is loaded, and all parts of the output get one schema.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa

from tunewright_api.spec.source import Source
from tunewright_api.status import JobWarning
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.formats.row_images import ImageOptions, RowImages
from tunewright_trainer.data.image_file import ImageWriter, stored_images
from tunewright_trainer.data.issues import RowLocation, RowWarnings
from tunewright_trainer.data.readers.json_rows import DECODER
from tunewright_trainer.data.readers.parquet import TypedRow
from tunewright_trainer.data.readers.reader import FileNotes, first_rows, no_rows, read_rows
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.data.sources.files import DataFile, FileListing
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference import cells
from tunewright_trainer.inference.inputs import InputRow, PromptBuilder
from tunewright_trainer.storage.artifacts import Manifest
from tunewright_trainer.storage.location import Location

ADDED = pa.schema(
    {
        "row_index": pa.int64(),
        "prediction": pa.string(),
        "finish_reason": pa.string(),
        "error": pa.string(),
    }
)
REPLY_COLUMNS = pa.schema({"tool_calls": pa.string(), "reasoning": pa.string()})
"""Each call has arguments of its own, so that in a table the calls are JSON text."""
PROBABILITY_COLUMNS = pa.schema(
    {"confidence": pa.float64(), "probabilities": pa.map_(pa.string(), pa.float64())}
)
"""But for the row's index, the names in all three are those of the fields of an `Answer`."""

_CHUNK_ROWS = 8192
_CHUNK_SIZE, _CHUNK_IMAGES = 8 << 20, 512 << 20
_MAX_COLUMNS = 10_000
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())


class StagedRows(NamedTuple):
    """A run of rows of one chunk."""

    first: int
    table: pa.Table
    images: Location | None = None
    """The file of the chunk's images, if it has any."""

    @property
    def indices(self) -> range:
        return range(self.first, self.first + self.table.num_rows)

    def within(self, wanted: range) -> "StagedRows":
        table = self.table.slice(wanted.start - self.first, len(wanted))
        return StagedRows(wanted.start, table, self.images)

    def objects(self) -> list[dict[str, Any]]:
        """The rows' cells."""
        stored = self.table["cells"]
        if not pa.types.is_struct(stored.type):
            return [DECODER.decode(text) for text in stored.to_pylist()]
        lines = zip(*(cells.finite(cells.values_of(c)) for c in stored.flatten()), strict=True)
        return [dict(zip(stored.type.names, line, strict=True)) for line in lines]

    def inputs(self) -> list[InputRow]:
        rows = [InputRow.loads(text) for text in self.table["question"].to_pylist()]
        if self.images:
            for row, records in zip(rows, self.table["images"].to_pylist(), strict=True):
                if isinstance(row.sample, Conversation):
                    row.sample.images.update(stored_images(json.loads(records), self.images))
        return rows


class StagedInput(Manifest):
    """The manifest of the stored chunks."""

    file_name = "staged.json"

    bounds: list[int]
    """The first row of each chunk, and the number of rows."""
    layout: Layout
    """That of the first file."""
    arrow_schema: str
    unusable: int
    """Rows of which no prompt can be made."""
    first_unusable: tuple[int, str] | None = None
    warnings: tuple[JobWarning, ...] = ()
    has_tools: bool = False
    """Whether any row offers tools."""
    image_root: str | None = None
    """Where the paths of images start, if rows have any, for a job that reads the predictions."""
    reply_columns: tuple[str, str] | None = None
    """The names of the output's columns for tool calls and reasoning, if it has them."""
    probability_columns: tuple[str, str] | None = None
    """Likewise for the confidence and the probabilities."""

    def with_reply_columns(self, prefix: str) -> "StagedInput":
        return self._with_columns("reply_columns", REPLY_COLUMNS, prefix)

    def with_probability_columns(self, prefix: str) -> "StagedInput":
        return self._with_columns("probability_columns", PROBABILITY_COLUMNS, prefix)

    def _with_columns(self, field: str, columns: pa.Schema, prefix: str) -> "StagedInput":
        """A column of the input keeps its name."""
        taken, names, warnings = set(map(fold, self.columns.names)), [], list(self.warnings)
        for usual in (prefix + each for each in columns.names):
            name = usual
            while name in taken:
                name = f"predicted_{name}"
            names.append(name)
            if name != usual:
                message = f"The input has a column {usual}, so the model's is written as {name}."
                warnings.append(JobWarning.of("ColumnRenamed", message))
        return self.replace(**{field: tuple(names)}, warnings=tuple(warnings))

    @property
    def has_images(self) -> bool:
        return any(_images_name(first) in self.files for first in self.bounds)

    @property
    def columns(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(b64decode(self.arrow_schema)))


def read_chunk(folder: Location, first: int) -> StagedRows:
    table = pa.ipc.open_stream((folder / _name(first)).read()).read_all()
    has_images = "images" in table.column_names
    return StagedRows(first, table, folder / _images_name(first) if has_images else None)


def stage(
    source: Source,
    listing: FileListing,
    prompt_builder: PromptBuilder,
    folder: Location,
    prefix: str = "",
    images: ImageOptions | None = None,
) -> StagedInput:
    columns, chunk, first_layout = _Columns(prefix), _Chunk(), None
    bounds, files, image_root = [0], dict[str, int](), None
    unusable, first_unusable, warnings, has_tools = 0, None, RowWarnings(), False

    def store() -> None:
        content, name = chunk.content(), _name(bounds[-1])
        (folder / name).write(content)
        files[name] = len(content)
        if chunk.writer:
            Location.local(chunk.writer.path).copy_to(folder / (name := _images_name(bounds[-1])))
            files[name] = chunk.image_bytes
        bounds.append(bounds[-1] + len(chunk.inputs))

    rows = chain.from_iterable(
        _rows_of(file, source, prompt_builder, warnings, images or ImageOptions())
        for file in listing.files
    )
    for index, (place, layout, values, own_images) in enumerate(
        islice(islice(rows, source.skip, None), source.limit)
    ):
        uri = place.uri
        first_layout = first_layout or layout
        if (layout.format == "text") != (first_layout.format == "text"):
            message = f"{uri} has the format {layout.format}, and the first {first_layout.format}."
            raise JobError("DataInvalid", f"{message} Choose one with data.columns.")
        if (columns.see(values, uri) or chunk.full) and chunk.inputs:
            store()
            chunk = _Chunk()
        chunk.add(values, input_row := prompt_builder.build(layout, values, own_images))
        has_tools |= isinstance(input_row.sample, Conversation) and bool(input_row.sample.tools)
        image_root = image_root or own_images.root
        if input_row.error:
            unusable, first_unusable = unusable + 1, first_unusable or (index, input_row.error)
        if sample := input_row.sample:
            unused = prompt_builder.unused(layout, values, sample)
            for warning in chain(unused, own_images.unused(values, sample)):
                warnings.add(warning, place)
    if first_layout is None:
        raise no_rows(source)
    own_images.ensure_column()  # a limit may have ended within its file
    store()
    schema = b64encode(columns.schema().serialize()).decode()
    return StagedInput(
        files=files,
        bounds=bounds,
        layout=first_layout,
        arrow_schema=schema,
        unusable=unusable,
        has_tools=has_tools,
        image_root=image_root,
        first_unusable=first_unusable,
        warnings=tuple(warnings.summary()),
    )


def _name(first: int) -> str:
    return f"rows-{first}.arrows"


def _images_name(first: int) -> str:
    return f"images-{first}.bin"


def _rows_of(
    file: DataFile,
    source: Source,
    prompt_builder: PromptBuilder,
    warnings: RowWarnings,
    options: ImageOptions,
) -> Iterator[tuple[RowLocation, Layout, dict[str, Any], RowImages]]:
    rows = read_rows(
        file, source, prompt_builder.wanted, all_columns=True, notes=FileNotes(warnings)
    )
    if top := first_rows(rows, source):
        first: dict[str, Any] = {}
        for name, cell in chain(*(row.cells.items() for row in top)):
            first[name] = first.get(name) or cell
        layout = prompt_builder.layout_of(first, file.uri)
        prompt_builder.ensure_paths(layout, [row.cells for row in top], file.uri)
        images = RowImages(options, file, layout, [row.cells for row in top])
        layout, rows = layout.replace(images=images.column), chain(top, rows)
        ahead = images.ahead(rows, lambda row: row.cells)
        for number, (line, values, sheet_row) in enumerate(ahead, start=1):
            yield RowLocation(file.uri, number, line, sheet_row), layout, values, images
        images.ensure_column()


@dataclass
class _Chunk:
    inputs: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    places: list[tuple[pa.RecordBatch, int]] = field(default_factory=list)
    size: int = 0
    images: list[str] = field(default_factory=list)
    writer: ImageWriter | None = None
    image_bytes: int = 0

    @property
    def full(self) -> bool:
        is_large = self.size >= _CHUNK_SIZE or self.image_bytes >= _CHUNK_IMAGES
        return len(self.inputs) >= _CHUNK_ROWS or is_large

    def add(self, values: dict[str, Any], input_row: InputRow) -> None:
        self.inputs.append(input_row.dumps())
        self.size += len(self.inputs[-1])
        self.images.append("[]")
        if isinstance(chat := input_row.sample, Conversation) and chat.images:
            self._add_images(chat)
        if isinstance(values, TypedRow):
            self.places.append((values.batch, values.index))
            self.size += 0 if values.index else values.batch.nbytes
        else:
            self.texts.append(cells.storable(cells.as_json(values)))
            self.size += len(self.texts[-1])

    def _add_images(self, chat: Conversation) -> None:
        """They wait on the disk, in a folder that goes with the chunk."""
        if self.writer is None:
            self._scratch = TemporaryDirectory()
            self.writer = ImageWriter(Path(self._scratch.name, "images"))
        self.images[-1] = json.dumps(self.writer.add(chat.images.values()))
        self.image_bytes = self.writer.path.stat().st_size

    def content(self) -> bytes:
        runs = (list(run) for _, run in groupby(self.places, lambda place: id(place[0])))
        slices = [run[0][0].slice(run[0][1], len(run)).to_struct_array() for run in runs]
        kept = pa.chunked_array(slices) if slices else pa.array(self.texts, pa.large_string())
        columns = {"cells": kept, "question": self.inputs}
        table = pa.table(columns | ({"images": self.images} if self.writer else {}))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue())


class _Columns:
    """Those of all rows so far, in the order in which they turn up."""

    def __init__(self, prefix: str) -> None:
        self._added = {fold(prefix + name) for name in ADDED.names}
        self._kinds: dict[str, cells.ValueKind] = {}
        self._types: dict[str, pa.DataType] = {}
        self._batch: pa.RecordBatch | None = None

    def see(self, values: dict[str, Any], uri: str) -> bool:
        """Returns whether the row's Arrow schema is another than that of the row before."""
        changed = False
        if not isinstance(values, TypedRow):
            new = [name for name in values if name not in self._kinds]
            for name, value in values.items():
                self._kinds[name] = cells.widened(self._kinds.get(name), value)
            self._check(new, uri)
        elif values.batch is not self._batch:
            changed = self._batch is None or self._batch.schema != values.batch.schema
            self._batch = values.batch
            if changed:
                for column in values.batch.schema:
                    self._types[column.name] = self._common_type(column, uri)
                self._check(values.batch.schema.names, uri)
        return changed

    def schema(self) -> pa.Schema:
        inferred = {name: cells.column_type(kind) for name, kind in self._kinds.items()}
        return pa.schema(self._types | inferred)

    def _common_type(self, column: pa.Field, uri: str) -> pa.DataType:
        earlier = self._types.get(column.name, column.type)
        if earlier in _STRINGS and column.type in _STRINGS:
            return earlier
        try:
            both = [pa.schema({"cell": kind}) for kind in (earlier, column.type)]
            return pa.unify_schemas(both).types[0]
        except pa.ArrowException as error:
            raise JobError(
                "DataInvalid",
                f"{column.name} is {column.type} in {uri}, and {earlier} in the files before it. "
                "Write them with one schema, or give each kind a job of its own.",
            ) from error

    def _check(self, names: list[str], uri: str) -> None:
        """Only new names are looked at, since a file may have others in every row."""
        if clash := next((name for name in names if fold(name) in self._added), None):
            problem = f"has a column {clash}, which the output adds. Rename it, or set "
            problem += "output.columnPrefix."
        elif self._kinds and self._types:
            problem = "mixes Parquet with files of another type. Give each a job of its own."
        elif len(self._kinds) + len(self._types) > _MAX_COLUMNS:
            problem = f"has over {_MAX_COLUMNS} different keys. Move them into one object."
        elif any(name != cells.storable(name) for name in names):
            problem = "has a key that holds half of a surrogate pair. Rename it."
        else:
            return
        raise JobError("DataInvalid", f"{uri} {problem}")
