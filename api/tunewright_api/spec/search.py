"""How a sweep picks its trials, and when it gives up on one or on all."""

from typing import Annotated, Any, Literal

from pydantic import Field

from tunewright_api.base import Json, Section
from tunewright_api.rules import Rule
from tunewright_api.spec.source import Count
from tunewright_api.spec.space import DIMENSIONS, Integers, Reals, Space, in_cel

MOST_TRIALS = 10_000

_NOT_ON_A_GRID = [
    (path, form)
    for path, dimension in DIMENSIONS.items()
    if issubclass(dimension, Reals)
    for form in (["logUniform"] if issubclass(dimension, Integers) else ["uniform", "logUniform"])
]


class Asha(Section):
    grace_period: Count = 1
    """Evaluations that every trial is given."""
    reduction_factor: Annotated[float, Field(ge=1.1, le=64)] = 3.0
    """After the grace period, about one trial in this many goes on. The same happens again each
    time that a trial has had this many times as many evaluations."""


class Search(Section):
    space: Space
    """The values to try, by each setting's path under training. They replace what is set there."""
    algorithm: Literal["random", "grid", "optuna"] = "random"
    """How trials are picked. A grid has every combination; optuna learns from finished trials."""
    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] | None = None
    """How many trials to run. No combination is run twice. Unset: 10, or the whole grid."""
    asha: Asha | None = None
    """Stop trials that fall behind the others. Unset: every trial runs to its end."""
    max_failed_trials: Annotated[int, Field(ge=0, le=MOST_TRIALS)] | None = None
    """One more than this many diverged or crashed trials fails the sweep. Unset: half of all."""
    time_budget_seconds: Count | None = None
    """After this much searching, running trials are scored where they stand, no others start,
    and the best one wins. Unset: no limit."""
    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 42
    """Seeds the choice of trials."""

    rules = (
        Rule(
            "!has(self.algorithm) || self.algorithm != 'grid' || !("
            + " || ".join(
                f"has(self.space.{in_cel(path)}) && has(self.space.{in_cel(path)}.{form})"
                for path, form in _NOT_ON_A_GRID
            )
            + ")",
            lambda search: (
                search.algorithm != "grid"
                or not any(form in search.dimensions.get(path, ()) for path, form in _NOT_ON_A_GRID)
            ),
            "a grid takes only choice, and uniform over whole numbers; list the values, or use "
            "another algorithm",
            field="space",
        ),
    )

    @property
    def dimensions(self) -> dict[str, Json]:
        """The space as it is written."""
        return self.space.essentials()

    def choices(self, path: str) -> list[Any]:
        return list(self.dimensions.get(path, {}).get("choice", []))
