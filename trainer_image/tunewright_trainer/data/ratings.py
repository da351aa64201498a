"""Notices answers that a column rates as bad, which supervised training would teach all the same.

A class's number beside its name looks alike. It is told apart by having the same answer each time.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

from tunewright_api.status import JobWarning
from tunewright_trainer.data.issues import Place
from tunewright_trainer.data.layout import Layout, Sample
from tunewright_trainer.data.reading.rows import Cells, fold
from tunewright_trainer.data.warnings import RowWarnings, quoted
from tunewright_trainer.errors import JobError

_THUMBS = ("label", "kto_tag", "rating", "thumbs", "thumbs_up")
_SCORES = ("score", "reward", "feedback", "correct", "is_correct")
_BAD = {"0", "0.0", "-1", "-1.0", "false", "no", "down", "bad"}
_GOOD = {"1", "1.0", "+1", "true", "yes", "up", "good"}


@dataclass
class _Column:
    answers: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """For each rating, the hashes of up to two."""
    rows: int = 0
    bad_rows: int = 0
    first_bad: Place | None = None
    two_valued: bool = True

    @property
    def names_a_class(self) -> bool:
        one_each = all(len(answers) == 1 for answers in self.answers.values())
        return one_each and self.rows > len(self.answers)


class Ratings:
    """Those of one source."""

    def __init__(self) -> None:
        self._columns = defaultdict[str, _Column](_Column)

    def add(self, layout: Layout, cells: Cells, sample: Sample, place: Place) -> None:
        for name in _rating_columns(layout, tuple(cells)):
            if isinstance(sample, str) or cells[name] in (None, ""):
                continue
            column, rating = self._columns[fold(name)], str(cells[name]).strip().lower()
            column.rows += 1
            if rating not in _BAD and rating not in _GOOD:
                column.two_valued = False
            elif len(column.answers[rating]) < 2:
                column.answers[rating].add(hash(sample[-1]["content"].strip()))
            if rating in _BAD:
                column.bad_rows, column.first_bad = column.bad_rows + 1, column.first_bad or place

    def conclude(self, warnings: RowWarnings, *, columns_are_named: bool) -> None:
        """Raises for thumbs up and down, unless the job has chosen its columns."""
        for name, column in self._columns.items():
            if column.first_bad is None:
                continue
            is_thumbs = name in _THUMBS and column.two_valued and not column.names_a_class
            if is_thumbs and not columns_are_named:
                raise JobError(
                    "DataInvalid",
                    f"The column {quoted(name)} rates {column.bad_rows:,} answer(s) as bad, first "
                    f"in {column.first_bad}. That is preference data, which is not supported. To "
                    "train on the good answers alone, remove the other rows. If the column is no "
                    "rating, name the columns to use under data.columns.",
                )
            message = (
                f"The column {quoted(name)} is not used. If it rates the answers, those rated 0, "
                "false or bad are trained on like the rest; remove their rows."
            )
            warnings.add(JobWarning.of("RatingIgnored", message), column.first_bad, column.bad_rows)


@lru_cache(256)
def _rating_columns(layout: Layout, names: tuple[str, ...]) -> list[str]:
    unused = {*_THUMBS, *_SCORES} - set(map(fold, layout.required))
    return [name for name in names if fold(name) in unused]
