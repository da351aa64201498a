"""CSV and TSV. Every cell is text, and a row with too many or too few cells is an error."""

import csv
import re
from collections.abc import Iterator
from io import StringIO
from itertools import islice
from typing import Any

from tunewright_api.spec.source import Csv
from tunewright_trainer.data.reading import table
from tunewright_trainer.data.reading.decoding import Text
from tunewright_trainer.data.reading.rows import MAX_ROW_SIZE, BadFileError, Row, Wanted, too_large
from tunewright_trainer.data.reading.table import Line

_DELIMITERS = ",;\t|"
csv.field_size_limit(MAX_ROW_SIZE)


def read(text: Text, options: Csv, wanted: Wanted, *, whole: bool) -> Iterator[Row]:
    if found := _header(text.head, options, wanted):
        header, dialect = found
        yield from table.rows_under(header, _lines(text, header, dialect), whole=whole)


def _header(head: str, options: Csv, wanted: Wanted) -> tuple[Line, dict[str, Any]] | None:
    """With the delimiter that gives the job's columns, and failing that the most columns."""
    told = re.match('"?sep=(.)"?[\r\n]', head)  # Excel's way
    candidates = []
    for delimiter in options.delimiter or (told[1] if told else _DELIMITERS):
        dialect: dict[str, Any] = {
            "delimiter": delimiter,
            "quoting": csv.QUOTE_MINIMAL if options.quoted else csv.QUOTE_NONE,
        }
        top = _top(head, dialect | {"skipinitialspace": delimiter != " "})
        if header := table.find_header(top, wanted):
            # A space after each of the header's delimiters is part of the delimiter.
            written = (line for line in _top(head, dialect) if line.number == header.line.number)
            rest = [str(cell) for cell in next(written, header.line).cells[1:] if cell]
            dialect["skipinitialspace"] = bool(rest) and all(cell[0] == " " for cell in rest)
            candidates.append((header, dialect))
    if best := max(candidates, key=lambda each: each[0].rank, default=None):
        return best[0].line, best[1]
    return None


def _top(head: str, dialect: dict[str, Any]) -> list[Line]:
    reader, top, number = csv.reader(StringIO(head, newline=""), **dialect), [], 1
    for cells in islice(reader, table.TOP):
        top.append(Line(number, cells))
        number = reader.line_num + 1
    return top


def _lines(text: Text, header: Line, dialect: dict[str, Any]) -> Iterator[Line]:
    """From the header on."""
    lines = islice(text.lines(), header.number - 1, None)
    if "\n" not in text.head.replace("\r\n", ""):  # all line ends were converted, in cells too
        lines = (line.replace("\r\n", "\n") for line in lines)  # type: ignore[assignment]
    reader, number = csv.reader(lines, strict=True, **dialect), header.number
    try:
        for cells in reader:
            line = Line(number, cells)
            if len(cells) != len(header.cells) and not line.blank:
                raise _ragged(line, header, dialect["delimiter"])
            if sum(map(len, cells)) > MAX_ROW_SIZE:
                raise too_large(number)
            yield line
            number = header.number + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_large(number) from error
        problem = (
            "a quoted cell does not end with a quote. Double any quote inside it; if quotes are "
            "plain text in this file, set csv.quoted to false"
        )
        raise BadFileError(problem, number) from error


def _ragged(line: Line, header: Line, delimiter: str) -> BadFileError:
    return BadFileError(
        f"the row has {len(line.cells)} field(s), and the header on line {header.number} has "
        f"{len(header.cells)}; it begins {line.names[0][:30]!r}. "
        f"Remove it if it is not data. Put quotes around cells that hold {delimiter!r} or a line "
        "break; if something else separates the cells, set csv.delimiter",
        line.number,
    )
