"""Spreadsheets. A cell is read as the text that it shows, except that dates are in ISO form."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from itertools import islice
from typing import Any, BinaryIO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from tunewright_trainer.data.reading import table
from tunewright_trainer.data.reading.rows import (
    MAX_ROW_SIZE,
    BadFileError,
    Row,
    Unreadable,
    Wanted,
    too_large,
)
from tunewright_trainer.data.reading.table import Line

MAX_UNPACKED = 1 << 30
"""A workbook keeps its strings in one table, which has to be in memory."""
_PLAIN_NUMBER = re.compile(r"(?P<groups>#,##)?(?P<digits>0+)(\.(?P<decimals>0+))?(?P<percent>%)?")

warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it would not save again


def read(stream: BinaryIO, sheet_name: str | None, wanted: Wanted) -> Iterator[Row]:
    try:
        if sum(part.file_size for part in ZipFile(stream).infolist()) > MAX_UNPACKED:
            raise BadFileError(f"it unpacks to over {MAX_UNPACKED >> 30} GiB; export it as CSV")
        with closing(load_workbook(stream, read_only=True, data_only=True)) as book:
            if found := _choose(_sheets(book, sheet_name), wanted):
                sheet, header = found
                yield from table.rows_under(header, islice(_lines(sheet), header.number, None))
    except (BadZipFile, KeyError, ValueError, IndexError, TypeError, ParseError) as error:
        problem = f"not a whole xlsx file; unpack it, or save it again as xlsx or CSV ({error})"
        raise BadFileError(problem) from error


def _sheets(book: Any, name: str | None) -> list[Any]:
    if name is None:
        return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if named := [sheet for sheet in book.worksheets if sheet.title == name]:
        return named
    raise BadFileError(f"there is no sheet {name}; set sheet to one of {_titles(book.worksheets)}")


def _choose(sheets: list[Any], wanted: Wanted) -> tuple[Any, Line] | None:
    tops = {sheet: list(islice(_lines(sheet), table.TOP)) for sheet in sheets}
    fitting = {s: header for s, top in tops.items() if (header := table.find_header(top, wanted))}
    if len(fitting) > 1:
        raise BadFileError(f"the sheets {_titles(list(fitting))} all fit; name one with sheet")
    guesses = {s: header for s, top in tops.items() if (header := table.guess_header(top))}
    return max((fitting or guesses).items(), key=lambda each: each[1].filled, default=None)


def _titles(sheets: list[Any]) -> str:
    return json.dumps([sheet.title for sheet in sheets], ensure_ascii=False)


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # many programs state them wrongly, and rows would be lost
    for number, row in enumerate(sheet.iter_rows(), start=1):
        cells = [_shown(cell) for cell in row]
        if sum(len(cell) for cell in cells if isinstance(cell, str)) > MAX_ROW_SIZE:
            raise too_large(number)
        yield Line(number, cells)


def _shown(cell: Any) -> str | Unreadable:
    match cell.value:
        case None:
            return ""
        case str(text):
            return (
                Unreadable(f"holds the error {text}") if cell.data_type == "e" else unescape(text)
            )
        case bool(flag):
            return json.dumps(flag)
        case int(number) | float(number):
            return _number(number, cell.number_format)
        case datetime() as moment:
            return moment.isoformat(" ") if moment.time() != time() else moment.date().isoformat()
        case date() | time() as moment:
            return moment.isoformat()
    return str(cell.value)


def _number(number: float, style: str) -> str:
    """Padding, decimals, groups and percent are followed. Any other style gives the bare number."""
    bare = str(number) if isinstance(number, int) else f"{number:.15g}"  # Excel's own precision
    if not (plain := _PLAIN_NUMBER.fullmatch(style)):
        return bare
    decimals = len(plain["decimals"] or "")
    width = len(plain["digits"]) + (decimals and decimals + 1) + (number < 0)
    shape = f"0{width}{',' if plain['groups'] else ''}.{decimals}f"
    with localcontext(rounding=ROUND_HALF_UP):
        text = format(Decimal(bare) * (100 if plain["percent"] else 1), shape)
    return text + (plain["percent"] or "")
