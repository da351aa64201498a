"""The rows that are not used as they stand, each with its place and the reason."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

FILE_NAME = "issues.jsonl"

Outcome = Literal["dropped", "truncated", "unspellable", "incomplete", "overlapping"]


class Place(NamedTuple):
    uri: str
    row: int
    line: int | None

    def __str__(self) -> str:
        return f"{self.uri}, {self.within_file}"

    @property
    def within_file(self) -> str:
        return f"line {self.line}" if self.line else f"row {self.row}"


class Issue(NamedTuple):
    place: Place
    outcome: Outcome
    reason: str


class IssueLog:
    """On disk, since every row may have an issue."""

    def __init__(self, folder: Path) -> None:
        self.counts = Counter[Outcome]()
        self._path = folder / FILE_NAME
        self._path.touch()

    def add(self, issues: Iterable[Issue]) -> None:
        with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            for place, outcome, reason in issues:
                self.counts[outcome] += 1
                line = {**place._asdict(), "outcome": outcome, "reason": reason}
                file.write(f"{json.dumps(line, ensure_ascii=False)}\n")

    def __iter__(self) -> Iterator[Issue]:
        with self._path.open(encoding="utf-8") as file:
            for each in map(json.loads, file):
                place = Place(each["uri"], each["row"], each["line"])
                yield Issue(place, each["outcome"], each["reason"])
