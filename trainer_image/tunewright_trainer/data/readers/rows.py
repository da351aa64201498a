"""What every file type is read into, and how large that may be."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from tunewright_trainer.data.issues import in_a_spreadsheet

MAX_ROW_SIZE = 16 << 20
"""In characters. Tokenizing takes about a hundred times a text's size in memory."""
MAX_DEPTH = 64

RowValues = dict[str, Any]
ColumnMatcher = Callable[[Collection[str]], int]
"""Given column names, how many of them the job needs. 0 unless all that it needs are there."""


class Row(NamedTuple):
    """A row's values by column, and the line on which it begins."""

    line: int | None
    """Where it begins. None if the file has no lines, or the row shares its line."""
    cells: RowValues
    sheet_row: int | None = None
    """In a table: its number in a spreadsheet, where a cell may have several lines."""


@dataclass(frozen=True)
class Unreadable:
    """In place of a cell. It harms its row only if the job uses that column."""

    reason: str
    shown: str = field(default="", compare=False)
    """What a spreadsheet shows there."""
    content: bytes | None = field(default=None, compare=False, repr=False)
    """If it is bytes, which may be an image."""


class Number(str):
    """A JSON number, as it is written."""

    __slots__ = ()


class ClassNumber(str):
    """The number of a `datasets.ClassLabel`, which knows its class's name."""

    name: str


class BadFileError(Exception):
    """The reader adds the file's URI."""

    def __init__(
        self,
        problem: str,
        line: int | None = None,
        unit: str = "line",
        sheet_row: int | None = None,
    ) -> None:
        where = f", {unit} {line}{in_a_spreadsheet(line, sheet_row)}" if line else ""
        super().__init__(f"{where}: {problem}.")


def too_large(line: int, unit: str = "line") -> BadFileError:
    problem = f"the row is larger than {MAX_ROW_SIZE >> 20} MiB; split it, or close an open quote"
    return BadFileError(problem, line, unit)


def too_deep(line: int | None) -> BadFileError:
    return BadFileError(f"the row is nested more than {MAX_DEPTH} levels deep; flatten it", line)


def ambiguous(names: list[str], *, all_columns: bool) -> RowValues:
    """What to put in place of the cells of columns that share a name."""
    cell = Unreadable("is the name of several columns; rename the others")
    twice = {name: cell for name, count in Counter(names).items() if count > 1}
    if all_columns and twice:
        raise BadFileError(f"{min(twice)} {cell.reason}, since the output keeps every column")
    return twice


@lru_cache(1024)
def fold(name: str) -> str:
    """The form in which column names are compared. A template cannot write a brace in one."""
    bare = name.replace("\ufeff", "").replace("{", "").replace("}", "")
    return " ".join(bare.split()).casefold()
