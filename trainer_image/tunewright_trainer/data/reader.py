"""Reads JSON Lines as written. A number keeps its text, so that `1.10` never becomes `1.1`."""

import codecs
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tunewright_trainer.errors import JobError
from tunewright_trainer.storage import Location

_OTHER_FORMATS = {
    codecs.BOM_UTF16_LE: "is in UTF-16; save it as UTF-8",
    codecs.BOM_UTF16_BE: "is in UTF-16; save it as UTF-8",
    b"\x1f\x8b": "is compressed; unpack it",
    b"PK\x03\x04": "is an archive or a spreadsheet; export the rows as JSON Lines",
    b"PAR1": "is a Parquet file; export the rows as JSON Lines",
    b"[": "is a JSON array; write one object on each line, as `jq -c '.[]'` does",
}


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]


def read_rows(file: Location) -> Iterator[Row]:
    if not file.is_file():
        raise JobError("DataInvalid", f"{file.uri} is a folder. Name one JSON Lines file.")
    with file.open() as lines:
        first = True
        for number, raw in enumerate(lines, start=1):
            # On any line, since files that were joined with `cat` keep their marks.
            content = raw.removeprefix(codecs.BOM_UTF8).strip()
            if not content:
                continue
            for start, problem in _OTHER_FORMATS.items() if first else ():
                if content.startswith(start):
                    raise JobError("DataInvalid", f"{file.uri} {problem}.")
            first = False
            try:
                cells = _parse(content)
            except ValueError as error:
                raise JobError("DataInvalid", f"{file.uri}, line {number}: {error}.") from error
            yield Row(number, cells)


def _parse(content: bytes) -> dict[str, Any]:
    try:
        cells = json.loads(content.decode(), parse_int=str, parse_float=str)
    except UnicodeDecodeError as error:
        raise ValueError("not UTF-8; save the file in that encoding") from error
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
        raise ValueError(f"{problem}; each line must be one JSON object") from error
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    if not isinstance(cells, dict):
        raise ValueError("each line must be one JSON object")
    return cells
