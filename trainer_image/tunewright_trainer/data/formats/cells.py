"""A row's cells by name, whatever the case and the spacing of its header."""

import json
import math
from functools import lru_cache
from itertools import groupby
from typing import Any

from tunewright_trainer.data.readers.rows import Unreadable, fold


class UnusableRowError(Exception):
    """The row is dropped, counted and listed with this reason."""


class Cells:
    """One row's values, looked up by column name."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values, self._names = values, _by_fold(tuple(values))

    def get(self, column: str) -> Any:
        if column in self._values:
            value = self._values[column]
        elif not (alike := self._names.get(fold(column))):
            return None
        elif len(alike) > 1:
            raise UnusableRowError(f"{column} could be any of {json.dumps(alike)}; rename one")
        else:
            value = self._values[alike[0]]
        if isinstance(value, Unreadable):
            raise UnusableRowError(f"{column} {value.reason}")
        return value

    def text(self, column: str) -> str:
        return as_text(self.get(column), column)

    def required(self, column: str) -> str:
        if not (text := self.text(column)).strip():
            present = fold(column) in self._names
            raise UnusableRowError(f"{column} is {'empty' if present else 'missing'}")
        return text


def as_text(value: object, column: str) -> str:
    match value:
        case str(text):
            try:
                text.encode()
            except UnicodeEncodeError:
                raise UnusableRowError(f"{column} holds half of a surrogate pair") from None
            return text
        case None:
            return ""
        case float() if not math.isfinite(value):  # what pandas writes for none
            return ""
        case bool() | int() | float():
            return json.dumps(value)
    raise UnusableRowError(f"{column} is a list or an object; write it as a string")


@lru_cache(1024)
def _by_fold(names: tuple[str, ...]) -> dict[str, list[str]]:
    return {key: list(alike) for key, alike in groupby(sorted(names, key=fold), key=fold)}
