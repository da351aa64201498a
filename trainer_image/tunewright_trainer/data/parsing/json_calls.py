"""Parses calls that are each one JSON object with the name and the arguments, in any order."""

import re
from dataclasses import dataclass
from typing import Any

from tunewright_api.base import Json
from tunewright_trainer.data.formats.conversation import Function
from tunewright_trainer.data.parsing.literals import Cursor

_TO_AN_OBJECT = re.compile(r"[^{]*(?=\{)")
_TO_THE_NEXT = re.compile(r"[\s,;]*(?=\{)")


@dataclass(frozen=True)
class JsonCalls:
    """How one chat template marks such calls, and what it calls their keys."""

    marker: str | None
    """None if a call is bare JSON, which only its keys tell from an answer in JSON."""
    name_key: str
    arguments_key: str

    def parse(self, text: str, tools: list[Json]) -> list[Function]:
        """Raises `ValueError` if any call is malformed."""
        if self.marker is None:
            return self._bare(text)
        calls, cursor = list[Function](), Cursor(text)
        while (marked := text.find(self.marker, cursor.position)) >= 0:
            cursor.position = marked
            cursor.expect(_TO_AN_OBJECT, "a JSON object")
            calls.append(self._call(cursor.value()))
            while cursor.take(_TO_THE_NEXT):
                calls.append(self._call(cursor.value()))
        return calls

    def _bare(self, text: str) -> list[Function]:
        if not all(f'"{key}"' in text for key in (self.name_key, self.arguments_key)):
            return []
        if not (cursor := Cursor(text)).take(_TO_AN_OBJECT):
            return []
        value = cursor.value()
        return [self._call(value)] if value.keys() >= {self.name_key, self.arguments_key} else []

    def _call(self, value: Any) -> Function:
        name = value.get(self.name_key)
        arguments = value.get(self.arguments_key, value.get("arguments", value.get("parameters")))
        if not (name and isinstance(name, str)):
            raise ValueError("a tool's name is missing")
        if not isinstance(arguments, dict):
            raise ValueError("a JSON object of arguments is missing")
        return {"name": name, "arguments": arguments}
