"""What to tell the user about rows: those that are dropped or changed, and warnings.

A status can be read by people who may not read the data, so no warning quotes a cell.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tunewright_api.findings import IssueGroup, Outcome
from tunewright_api.status import JobWarning
from tunewright_trainer.errors import JobError

FILE_NAME = "issues.jsonl"
_MAX_GROUPS = 20
_MOST_SHOWN = 3
_PARTICULARS = re.compile(r"\d+|(?<=token replaces ).*|(?<=trained on: ).*|(?<=the image )\".*\"")
_MAX_PER_REASON = 10
"""Of one reason. A file may have another key in every row."""


class RowLocation(NamedTuple):
    """Where a row is: its file, its number and its line."""

    uri: str
    row: int
    line: int | None
    sheet_row: int | None = None

    def __str__(self) -> str:
        return f"{self.uri}, {self.within_file}"

    @property
    def within_file(self) -> str:
        if not self.line:
            return f"row {self.row}"
        return f"line {self.line}{in_a_spreadsheet(self.line, self.sheet_row)}"


def in_a_spreadsheet(line: int, sheet_row: int | None) -> str:
    """The two numbers part after a cell of several lines."""
    return f" (row {sheet_row} in a spreadsheet)" if sheet_row not in (None, line) else ""


class Issue(NamedTuple):
    """What happened to one row, and why."""

    place: RowLocation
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
                line = {"uri": place.uri, "row": place.row, "line": place.line}
                line |= {"sheetRow": place.sheet_row} if place.sheet_row else {}
                line |= {"outcome": outcome, "reason": reason}
                file.write(f"{json.dumps(line, ensure_ascii=False)}\n")

    def __iter__(self) -> Iterator[Issue]:
        with self._path.open(encoding="utf-8") as file:
            for each in map(json.loads, file):
                place = RowLocation(each["uri"], each["row"], each["line"], each.get("sheetRow"))
                yield Issue(place, each["outcome"], each["reason"])


def commonest(log: IssueLog) -> list[IssueGroup]:
    counts, firsts = Counter[tuple[str, str]](), dict[tuple[str, str], Issue]()
    for issue in log:
        key = issue.outcome, _PARTICULARS.sub("", issue.reason)
        counts[key] += 1
        firsts.setdefault(key, issue)
    return [
        IssueGroup(outcome=first.outcome, rows=rows, first=str(first.place), reason=first.reason)
        for first, rows in ((firsts[key], n) for key, n in counts.most_common(_MAX_GROUPS))
    ]


class BlockingJobWarning(JobWarning):
    """Stops a job that would train or score what its user cannot have meant, and names the field
    that settles it. A run that has stored work goes on as it began, so there it stays a warning.
    """


def blocking_if(blocks: object, warning: JobWarning) -> JobWarning:
    return BlockingJobWarning.of(warning.reason, warning.message) if blocks else warning


def enforced(warnings: Iterable[JobWarning], *, begun: bool) -> list[JobWarning]:
    """As plain warnings. Raises for those that block, unless the run has `begun`."""
    found = list(dict.fromkeys(warnings))
    blocking = [each for each in found if isinstance(each, BlockingJobWarning)]
    if blocking and not begun:
        lines = (f"{each.reason}: {each.message}" for each in blocking[:_MOST_SHOWN])
        raise JobError("DataInvalid", "\n".join(lines))
    return [JobWarning.of(each.reason, each.message) for each in found]


class RowWarnings:
    """Counts the rows that each warning applies to, and keeps the first one's place."""

    def __init__(self) -> None:
        self._rows, self._reasons = Counter[JobWarning](), Counter[str]()
        self._first: dict[JobWarning, RowLocation] = {}

    def add(self, warning: JobWarning, place: RowLocation, rows: int = 1) -> None:
        if warning not in self._first:
            kind = f"{type(warning)} {warning.reason}"  # one that blocks is never crowded out
            if self._reasons[kind] == _MAX_PER_REASON:
                return
            self._reasons[kind] += 1
            self._first[warning] = place
        self._rows[warning] += rows

    def update(self, later: "RowWarnings") -> None:
        for warning, rows in later._rows.items():
            self.add(warning, later._first[warning], rows)

    def summary(self) -> list[JobWarning]:
        return [
            warning.of(
                warning.reason,
                f"{warning.message} ({rows:,} row(s), first in {self._first[warning]})",
            )
            for warning, rows in self._rows.items()
        ]


def quoted(name: str) -> str:
    return json.dumps(name[:100], ensure_ascii=False)
