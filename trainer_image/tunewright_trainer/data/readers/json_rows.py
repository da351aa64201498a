"""JSON objects, one after another or in an array, laid out in any way.

A number keeps its text, so that `1.10` never becomes `1.1`. The streaming parsers on offer give
neither that nor line numbers, so the standard decoder is moved along a buffer.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from tunewright_trainer.data.readers.decoding import UNDECODABLE, TextFile
from tunewright_trainer.data.readers.rows import (
    MAX_DEPTH,
    MAX_ROW_SIZE,
    BadFileError,
    Number,
    Row,
    too_deep,
    too_large,
)

_BLOCK = 1 << 20
_GAP = re.compile(r"[\s,\ufeff]*")  # files that were joined keep their byte order marks
DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number)


def read(text: TextFile) -> Iterator[Row]:
    cursor, array_since, last_line = _Cursor(text), 0, 0
    while first := cursor.next_character():
        line = cursor.line
        if first == "{":
            yield Row(None if line == last_line else line, cursor.take_object())
            last_line = line
        elif first == ("]" if array_since else "["):
            array_since = 0 if array_since else line
            cursor.advance(cursor.position + 1)
        elif first == UNDECODABLE:
            raise text.undecodable(line)
        else:
            problem = f"{cursor.excerpt()!r} is not a JSON object, which each row must be"
            raise BadFileError(problem, line)
    if array_since:
        problem = f"the array from line {array_since} is never closed; is the file truncated?"
        raise BadFileError(f"{problem} Copy it again", cursor.line)


class _Cursor:
    def __init__(self, text: TextFile) -> None:
        self._text, self._buffer = text, ""
        self.position, self.line = 0, 1
        self._line_end = "\r" if "\r" in text.head and "\n" not in text.head else "\n"

    def next_character(self) -> str:
        """Empty at the end of the file."""
        while True:
            self.advance(_GAP.match(self._buffer, self.position).end())  # type: ignore[union-attr]
            if self.position < len(self._buffer):
                return self._buffer[self.position]
            if not self._refill():
                return ""

    def take_object(self) -> dict[str, Any]:
        cells, end = self._decode()
        written = self._buffer[self.position : end]
        if len(written) > MAX_ROW_SIZE:
            raise too_large(self.line)
        if UNDECODABLE in written:
            raise self._text.undecodable(self._line_at(self._buffer.find(UNDECODABLE)))
        if written.count("[") + written.count("{") > MAX_DEPTH and _is_too_deep(cells):
            raise too_deep(self.line)
        self.advance(end)
        return cells

    def advance(self, position: int) -> None:
        self.line, self.position = self._line_at(position), position

    def excerpt(self) -> str:
        return self._buffer[self.position : self.position + 30].splitlines()[0]

    def _decode(self) -> tuple[dict[str, Any], int]:
        while True:
            try:
                return DECODER.raw_decode(self._buffer, self.position)
            except RecursionError:
                raise too_deep(self.line) from None
            except json.JSONDecodeError as error:
                # An error near the buffer's end, or a string left open, may be fixed by more.
                cut = error.pos + 16 > len(self._buffer) or error.msg.startswith("Unterminated")
                if cut and len(self._buffer) - self.position > MAX_ROW_SIZE:
                    raise too_large(self.line) from None
                if not (cut and self._refill()):
                    raise self._invalid(error) from error

    def _invalid(self, error: json.JSONDecodeError) -> BadFileError:
        near = self._buffer[max(self.position, error.pos - 25) : error.pos + 10]
        line = self._line_at(error.pos)
        where = "" if line == self.line else f" on line {line}"
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return BadFileError(f"not valid JSON: {cause}{where}, near {near!r}", self.line)

    def _line_at(self, position: int) -> int:
        return self.line + self._buffer.count(self._line_end, self.position, position)

    def _refill(self) -> bool:
        """At least doubles what is left, so that a long row is parsed only a few times."""
        if more := self._text.read(max(_BLOCK, len(self._buffer) - self.position)):
            self._buffer, self.position = self._buffer[self.position :] + more, 0
        return bool(more)


def _is_too_deep(cells: dict[str, Any]) -> bool:
    level: list[Any] = [cells]
    for _ in range(MAX_DEPTH):
        children = (c for each in level for c in (each.values() if type(each) is dict else each))
        level = [child for child in children if type(child) in (dict, list)]
    return bool(level)
