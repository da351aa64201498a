"""Reads a source as samples, in chunks that can be tokenized apart from each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from tunewright_api.spec.data import Data
from tunewright_api.spec.source import Source
from tunewright_trainer.data.cells import UnusableRowError
from tunewright_trainer.data.detection import Detector
from tunewright_trainer.data.layout import Layout, Sample
from tunewright_trainer.data.locating.files import DataFile, Listing
from tunewright_trainer.data.reading.reader import first_rows, no_rows, read_rows
from tunewright_trainer.data.reading.rows import Cells, Row
from tunewright_trainer.errors import JobError

_CHUNK_SIZE = 1 << 20
"""In characters. A row counts as at least `_ROW_SIZE`."""
_ROW_SIZE = 256
_MOST_KEYS = 200


class Entry(NamedTuple):
    row: int
    """Counted from 1 in its file."""
    line: int | None
    sample: Sample | UnusableRowError


class Chunk(NamedTuple):
    uri: str
    entries: list[Entry]


class Opened(NamedTuple):
    uri: str
    layout: Layout
    columns: list[str]
    rows: Iterator[Row]


@dataclass(frozen=True)
class Feed:
    """A source's files, and how to read them. It is small, so that it can be sent elsewhere."""

    data: Data
    source: Source
    listing: Listing

    def first(self) -> Opened:
        if opened := next(self._opened(), None):
            return opened
        files = self.listing.files
        raise JobError(
            "DataInvalid", f"{files[0].uri if len(files) == 1 else self.source.shown} has no rows."
        )

    def chunks(self, like: Layout) -> Iterator[Chunk]:
        to_skip, left, any_read = self.source.skip, self.source.limit, False
        for file in self._opened():
            ensure_alike(file, like)
            rows = enumerate(file.rows, start=1)
            to_skip -= sum(1 for _ in islice(rows, to_skip))
            for chunk in _chunked(file.uri, file.layout, islice(rows, left)):
                left, any_read = left and left - len(chunk.entries), True
                yield chunk
            if left == 0:
                return
        if not any_read:
            raise no_rows(self.source)

    def _opened(self) -> Iterator[Opened]:
        detector = Detector(self.data)
        return filter(None, (self._open(file, detector) for file in self.listing.files))

    def _open(self, file: DataFile, detector: Detector) -> Opened | None:
        rows = read_rows(file, self.source, detector.wanted)
        top = first_rows(rows, self.source)
        if not top:
            return None
        layout = detector.detect([row.cells for row in top], file.uri)
        seen = {name: value for row in top for name, value in row.cells.items()}
        rest = _of_one_layout(rows, file.uri, detector, layout, seen)
        return Opened(file.uri, layout, list(seen), chain(top, rest))


def _of_one_layout(
    rows: Iterator[Row], uri: str, detector: Detector, layout: Layout, seen: Cells
) -> Iterator[Row]:
    """A key that first turns up further down must not be one that the format depends on."""
    for row in rows:
        if not row.cells.keys() <= seen.keys():
            if (later := detector.detect([seen, row.cells], uri)) != layout:
                raise JobError(
                    "DataInvalid",
                    f"{uri} begins with {' and '.join(layout.required)}, and "
                    f"{f'line {row.line}' if row.line else 'a later row'} has "
                    f"{' and '.join(later.required)}. Choose with data.format or data.columns.",
                )
            seen |= row.cells if len(seen) < _MOST_KEYS else {}
        yield row


def ensure_alike(file: Opened, layout: Layout) -> None:
    """Conversations may be spelt in any way, but a run learns either them or plain text."""
    if (file.layout.format == "text") != (layout.format == "text"):
        raise JobError(
            "DataInvalid",
            f"{file.uri} has the format {file.layout.format}, and the first training file "
            f"{layout.format}. Use files of one kind, or choose with data.format.",
        )


def _chunked(uri: str, layout: Layout, rows: Iterator[tuple[int, Row]]) -> Iterator[Chunk]:
    entries, size = list[Entry](), 0
    for number, (line, cells) in rows:
        sample: Sample | UnusableRowError
        try:
            sample = layout.sample(cells)
            size += (
                len(sample) if isinstance(sample, str) else sum(len(m["content"]) for m in sample)
            )
        except UnusableRowError as error:
            sample = UnusableRowError(*error.args)  # without the traceback, which holds the row
        entries.append(Entry(number, line, sample))
        if size + len(entries) * _ROW_SIZE >= _CHUNK_SIZE:
            yield Chunk(uri, entries)
            entries, size = [], 0
    if entries:
        yield Chunk(uri, entries)
