"""What CSV files and spreadsheets share: a header somewhere near the top, then rows of cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tunewright_trainer.data.reading.rows import Row, Unreadable, Wanted

TOP = 50
"""The header is among this many rows."""


class Line(NamedTuple):
    number: int
    cells: Sequence[str | Unreadable]

    @property
    def names(self) -> list[str]:
        return [
            cell.strip("\ufeff").strip() if isinstance(cell, str) else "" for cell in self.cells
        ]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))

    @property
    def blank(self) -> bool:
        return not any(isinstance(cell, Unreadable) or cell.strip() for cell in self.cells)


def find_header(top: list[Line], wanted: Wanted) -> Line | None:
    """The first row that names the job's columns. Titles and notes may stand above it."""
    for position, line in enumerate(top):
        needed, above = wanted(line.names), top[:position]
        # One word proves little: under another header, a cell may happen to say "text".
        stands_out = all(each.filled < line.filled for each in above) or above[-1].blank
        if needed > 1 or (needed and stands_out):
            return line
    return None


def guess_header(top: list[Line]) -> Line | None:
    """For a file that lacks the job's columns, so that the error can list those that it has."""
    return max((line for line in top if line.filled), key=lambda line: line.filled, default=None)


def rows_under(header: Line, lines: Iterable[Line]) -> Iterator[Row]:
    names = header.names
    twice = {
        name: Unreadable("is the name of several columns; rename the others")
        for name, count in Counter(names).items()
        if count > 1
    }
    for line in lines:
        # Files that were joined keep their headers.
        if line.blank or (names[-1] in str(line.cells[-1]) and line.names == names):
            continue
        cells = dict(zip(names, line.cells, strict=False)) | twice
        cells.pop("", None)  # such as the index that pandas writes
        yield Row(line.number, cells)
