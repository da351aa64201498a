"""What CSV files and spreadsheets share: a header somewhere near the top, then rows of cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, repeat
from typing import NamedTuple

from tunewright_trainer.data.readers.rows import (
    ColumnMatcher,
    Row,
    RowValues,
    Unreadable,
    ambiguous,
)

TOP = 50
"""The header is among this many rows."""


class Line(NamedTuple):
    """One record of a CSV file, or one row of a sheet."""

    number: int
    cells: Sequence[str | Unreadable]
    sheet_row: int | None = None

    @property
    def names(self) -> list[str]:
        return [
            cell.strip("\ufeff").strip() if isinstance(cell, str) else "" for cell in self.cells
        ]

    @property
    def extent(self) -> int:
        """Up to its last cell that is not empty."""
        return max((number for number, name in enumerate(self.names, 1) if name), default=0)

    @property
    def blank(self) -> bool:
        return not any(isinstance(cell, Unreadable) or cell.strip() for cell in self.cells)


class Header(NamedTuple):
    """A line that may be the header, and how well it fits."""

    line: Line
    needed: int
    """How many of its columns the job needs; 0 if it lacks any."""
    width: int
    """That of most rows."""

    @property
    def rank(self) -> tuple[int, ...]:
        """For choosing among delimiters or sheets."""
        return self.needed > 1, self.width > 1, self.needed, -self.line.number, self.width


def find_header(top: list[Line], wanted: ColumnMatcher) -> Header | None:
    """The first row that names two of the job's columns, or else the first as wide as the table.

    One name proves nothing, since a title or a cell may happen to say "text".
    """
    lines = [line for line in top if line.extent]
    if not lines:
        return None
    extents = Counter(line.extent for line in lines)
    width = max(extents, key=lambda extent: (extents[extent], extent > 1))
    named = (line for line in lines if wanted(line.names) > 1)
    line = next(named, None) or next(line for line in lines if line.extent >= width)
    return Header(line, wanted(line.names), width)


def rows_under(header: Line, lines: Iterable[Line], *, all_columns: bool) -> Iterator[Row]:
    names = header.names
    twice = ambiguous(list(filter(None, names)), all_columns=all_columns)
    for line in lines:
        # Files that were joined keep their headers.
        if line.blank or (names[-1] in str(line.cells[-1]) and line.names == names):
            continue
        cells = dict(zip(names, line.cells, strict=False)) | twice
        cells.pop("", None)  # such as the index that pandas writes
        if all_columns and len(cells) < len(line.cells):
            cells = _with_unnamed(names, line)
        yield Row(line.number, cells, line.sheet_row or line.number)


def _with_unnamed(names: list[str], line: Line) -> RowValues:
    """A cell under no name is kept unless it is empty, by the name that pandas gives it."""
    named = enumerate(zip(chain(names, repeat("")), line.cells, strict=False))
    return {name or _unnamed(n, names): cell for n, (name, cell) in named if name or cell}


def _unnamed(position: int, taken: list[str]) -> str:
    names = (f"Unnamed: {position}" + (f".{n}" if n else "") for n in count())
    return next(name for name in names if name not in taken)
