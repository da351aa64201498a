"""What a report is made from: the small files of a run directory, finished or not."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, Self

from tunewright.errors import UsageError
from tunewright.runs import RECORD, OnCluster, Run
from tunewright_api.base import Json
from tunewright_api.kind import Kind
from tunewright_api.kinds import KINDS
from tunewright_api.status import Results
from tunewright_trainer.rundir import FORMAT_VERSION, RunRecord

_FILES = ("result.json", "metrics.jsonl", "examples.json")
_OF_TRIALS = ("trials/*/trial.json", "trials/*/metrics.jsonl")


class Point(NamedTuple):
    step: int
    value: float


@dataclass(frozen=True)
class Curves:
    points: dict[str, list[Point]]

    def of(self, name: str) -> list[Point]:
        return self.points.get(name, [])

    @property
    def base(self) -> float | None:
        """The eval loss before training."""
        return dict(self.of("evalLoss")).get(0)

    @property
    def best(self) -> Point | None:
        trained = (point for point in self.of("evalLoss") if point.step)
        return min(trained, key=lambda point: point.value, default=None)


@dataclass(frozen=True)
class Trial:
    number: int
    state: str
    params: Json
    problem: str | None
    curves: Curves

    @property
    def best(self) -> Point | None:
        """A trial that failed is not ranked."""
        return None if self.problem else self.curves.best


@dataclass(frozen=True)
class Contents:
    uri: str
    record: RunRecord
    results: Results
    problem: str | None
    """Why the results are not final."""
    curves: Curves
    trials: list[Trial]
    """The best first."""
    examples: list[Json]

    @property
    def kind(self) -> Kind:
        return KINDS[self.record.kind]

    @classmethod
    def of(cls, run: Run) -> Self:
        files = run.read(*_FILES, *_OF_TRIALS)
        try:
            if json.loads(files[RECORD])["formatVersion"] > FORMAT_VERSION:
                raise UsageError(f"{run.uri} was written by a later release; use that one.")
            record = RunRecord.model_validate_json(files[RECORD])
            examples = json.loads(files.get("examples.json", "{}")).get("rows", [])
            results, problem = _outcome(run, KINDS[record.kind], files)
            curves, trials = _curves(files, ""), _trials(files)
            return cls(run.uri, record, results, problem, curves, trials, examples)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise UsageError(f"A file of {run.uri} is damaged; copy it again. ({cause})") from error


def _outcome(run: Run, kind: Kind, files: dict[str, bytes]) -> tuple[Results, str | None]:
    if "result.json" in files:
        return kind.results.model_validate_json(files["result.json"]), None
    if isinstance(run, OnCluster):
        status = run.job.status
        return status, f"The job is {status.phase} ({status.reason}). {status.message}"
    return kind.results(), "This run has failed or has not finished; `tunewright logs` tells which."


def _curves(files: dict[str, bytes], folder: str) -> Curves:
    points = defaultdict(list)
    for line in map(json.loads, files.get(f"{folder}metrics.jsonl", b"").splitlines()):
        step = int(line.pop("step"))
        for name, value in line.items():
            points[name].append(Point(step, float(value)))
    return Curves(dict(points))


def _trials(files: dict[str, bytes]) -> list[Trial]:
    trials = []
    for name in (name for name in files if name.endswith("/trial.json")):
        stored, curves = json.loads(files[name]), _curves(files, name.removesuffix("trial.json"))
        problem = stored.get("failure", {}).get("message")
        trials.append(Trial(stored["number"], stored["state"], stored["params"], problem, curves))
    return sorted(trials, key=lambda t: (not t.best, t.best.value if t.best else 0, t.number))
