"""Reads one value of a tool call, where a template writes JSON, Python or a mixture of both.

No library takes these dialects from the middle of a text.
"""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tunewright_trainer.data.readers.rows import MAX_DEPTH

_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_SCALAR = re.compile(r"(?i)(true|false|null|none)\b|-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_BARE_KEY = re.compile(r"[^\s:,{}]+")
_SPACE = re.compile(r"\s*")


class Cursor:
    """A position in a generated text. Its methods raise `ValueError` where that does not fit."""

    def __init__(self, text: str, position: int = 0, quote: str = "") -> None:
        """`quote` is a template's own marker at both ends of a string, which has no escapes."""
        self.text, self.position, self._quote = text, position, quote

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if not (found := self.take(pattern)):
            raise self.misses(what)
        return found

    def misses(self, what: str) -> ValueError:
        return ValueError(f"{what} is missing at character {self.position}")

    def value(self, depth: int = MAX_DEPTH) -> Any:
        if not depth:
            raise ValueError(f"a value is nested more than {MAX_DEPTH} levels deep")
        if self._skip("["):
            return [self.value(depth - 1) for _ in self._items("]")]
        if self._skip("{"):
            return {self._key(): self.value(depth - 1) for _ in self._items("}")}
        if (text := self._string()) is not None:
            return text
        found = self.expect(_SCALAR, "a value")
        value = _CONSTANTS[found[1].lower()] if found[1] else json.loads(found[0])
        if isinstance(value, float) and math.isinf(value):
            raise ValueError("a number is too large")
        return value

    def _items(self, closer: str) -> Iterator[None]:
        more = not self._skip(closer)
        while more:
            yield
            if not (more := self._skip(",")) and not self._skip(closer):
                raise self.misses(f"a comma or {closer}")

    def _key(self) -> str:
        self.take(_SPACE)
        if (key := self._string()) is None:
            # Only a dialect with a quote of its own leaves keys bare.
            key = self.expect(_BARE_KEY if self._quote else _STRING, "a key")[0]
        if not self._skip(":"):
            raise self.misses("a colon")
        return key

    def _string(self) -> str | None:
        if self._quote and self._skip(self._quote):
            if (end := self.text.find(self._quote, start := self.position)) < 0:
                raise self.misses("the end of a string")
            self.position = end + len(self._quote)
            return self.text[start:end]
        if not (found := self.take(_STRING)):
            return None
        if found[0][0] == '"':
            with suppress(ValueError):
                return str(json.loads(found[0], strict=False))
        try:
            with warnings.catch_warnings(action="ignore"):  # of an unknown escape, which is kept
                return str(ast.literal_eval(found[0].replace("\n", "\\n").replace("\r", "\\r")))
        except SyntaxError:
            raise ValueError("a string has an invalid escape") from None

    def _skip(self, mark: str) -> bool:
        self.take(_SPACE)
        if found := self.text.startswith(mark, self.position):
            self.position += len(mark)
        return found


def whole_value(text: str) -> Any:
    value = (cursor := Cursor(text)).value()
    if text[cursor.position :].strip():
        raise cursor.misses("the end of a value")
    return value
