"""Picks the values of each new trial. Its state can be rebuilt from the trial store."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from tunewright_api.base import Json
from tunewright_api.spec.search import MOST_TRIALS, Search
from tunewright_trainer.errors import JobError
from tunewright_trainer.sweep.settings import Params

T = TypeVar("T")

_DEFAULT_TRIALS = 10
_REDRAWS = 20

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Axis:
    """One setting's values. Optuna sees a choice as its position, since it takes no lists."""

    def __init__(self, dimension: Json) -> None:
        [(form, given)] = dimension.items()
        self._is_choice, log = form == "choice", form == "logUniform"
        self.values: Sequence[Any] | None = None
        """All of them, if they can be counted."""
        self.distribution: BaseDistribution
        if self._is_choice:
            self.values = [value for at, value in enumerate(given) if value not in given[:at]]
            self.distribution = CategoricalDistribution(range(len(self.values)))
        elif isinstance(given["min"], int):
            self.values = range(given["min"], given["max"] + 1, step := given.get("step", 1))
            self.distribution = IntDistribution(given["min"], self.values[-1], log, step)
        else:
            self.distribution = FloatDistribution(given["min"], given["max"], log)

    def from_optuna(self, drawn: Any) -> Any:
        if self.values and self._is_choice:
            return self.values[drawn]
        if not isinstance(span := self.distribution, FloatDistribution) or not drawn:
            return drawn
        # People paste these, so they get four digits, or as many as a narrow range needs.
        digits = 3 - math.floor(math.log10(min(drawn, span.high - span.low)))
        return min(max(round(drawn, digits), span.low), span.high)

    def to_optuna(self, value: Any) -> Any:
        return self.values.index(value) if self.values and self._is_choice else value


class Sampler:
    """Grid search, random search, or Optuna's TPE."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._axes = {path: Axis(each) for path, each in search.dimensions.items()}
        self._distributions = {path: axis.distribution for path, axis in self._axes.items()}
        self._study = optuna.create_study()
        self._branches = [self._axes]
        if "method" in self._axes:
            self._branches = [
                _applying(self._axes | {"method": Axis({"choice": [method]})}, method)
                for method in self._axes["method"].values or ()
            ]
        self._size = sum(map(_combinations, self._branches))
        wanted = search.trials or (self._size if search.algorithm == "grid" else _DEFAULT_TRIALS)
        if wanted > MOST_TRIALS:
            message = f"The grid has {wanted:,} combinations, and a sweep at most {MOST_TRIALS:,}."
            raise JobError("SettingsInvalid", f"{message} Make it smaller, or set search.trials.")
        self.total = int(min(wanted, self._size))

    @property
    def warning(self) -> str | None:
        if self._search.algorithm == "grid" and self.total < self._size:
            return f"search.trials covers {self.total} of the grid's {self._size:,} combinations."
        if self.total < (self._search.trials or 0):
            return f"The space has only {self.total} combination(s), and each is tried once."
        return None

    def learn(self, params: Params, cost: float | None) -> None:
        """Lower is better. A failed trial has no cost, and Optuna is to steer away from it."""
        if self._search.algorithm == "optuna":
            trial = optuna.trial.create_trial(
                params={path: self._axes[path].to_optuna(value) for path, value in params.items()},
                distributions={path: self._distributions[path] for path in params},
                value=math.inf if cost is None else cost,
            )
            self._study.add_trial(trial)

    def draw(self, number: int, taken: list[Params]) -> Params:
        """Trials count from 1. Apart from Optuna's, a draw does not depend on any result."""
        if self._search.algorithm == "grid":
            return self._at(self._grid[number - 1])
        for params in self._candidates(number):
            if params not in taken:
                break
        return params  # a repeat only if rounding has left a range no new values

    def _candidates(self, number: int) -> Iterator[Params]:
        seed = random.Random(f"{self._search.seed} {number}").getrandbits(32)
        if self._search.algorithm == "optuna":
            warm_up = min(10, max(2, self.total // 3))  # Optuna's 10 are all of a small sweep
            self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=warm_up)
            yield self._ask(self._study)
        blind = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        for _ in range(_REDRAWS):
            yield self._ask(blind)
        if self._size < math.inf:  # few combinations are left
            yield from map(self._at, range(int(self._size)))

    def _ask(self, study: optuna.Study) -> Params:
        trial = study.ask(self._distributions)
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # `learn` adds it anew, as rounded
        params = {path: self._axes[path].from_optuna(drawn) for path, drawn in trial.params.items()}
        return _applying(params, params.get("method"))

    @cached_property
    def _grid(self) -> list[int]:
        """A part of a grid is a sample of it, and not its first corner."""
        draws, chosen = random.Random(self._search.seed), set[int]()
        while len(chosen) < self.total:
            chosen.add(draws.randrange(int(self._size)))
        return sorted(chosen)

    def _at(self, index: int) -> Params:
        for axes in self._branches:
            if index < (size := _combinations(axes)):
                break
            index -= int(size)
        params = {}
        for path, axis in reversed(axes.items()):
            index, position = divmod(index, len(values := axis.values or ()))
            params[path] = values[position]
        return dict(reversed(params.items()))


def _applying(by_path: dict[str, T], method: str | None) -> dict[str, T]:
    """Full trials that differed only in an adapter's settings would be one and the same."""
    return {p: each for p, each in by_path.items() if method != "full" or not p.startswith("lora.")}


def _combinations(axes: dict[str, Axis]) -> float:
    return math.prod(len(axis.values) if axis.values else math.inf for axis in axes.values())
