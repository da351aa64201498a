"""What a tracker should show of a job or of a sweep's trial, and the interface of a tracker."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol, cast

from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneResults, FineTuneSpec, Tracked
from tunewright_api.run import Run, digest
from tunewright_api.spec.training import Training
from tunewright_api.status import Results
from tunewright_api.sweep import SweepResults, SweepSpec
from tunewright_trainer.storage.location import Location

RunStatus = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


class TrackedRun(NamedTuple):
    """The desired state of one run."""

    trial: str | None
    """Its name, or None for the job's own run."""
    folder: Location
    """With its `metrics.jsonl`."""
    status: RunStatus
    parameters: Json
    """By their paths."""
    final: Json
    """Figures that are known only at the end, with their `step`."""
    tags: dict[str, str]

    def lines(self) -> list[Json]:
        file = self.folder / "metrics.jsonl"
        return [json.loads(line) for line in file.read().splitlines()] if file.is_file() else []

    def points(self) -> dict[tuple[str, int], float]:
        """By curve and step. The log's unrounded value wins over a final figure."""
        found = dict[tuple[str, int], float]()
        for line in (*self.lines(), self.final):
            for curve, value in line.items():
                if curve != "step" and value is not None:
                    found.setdefault((curve, line["step"]), value)
        return found


class Tracker(Protocol):
    """One place that shows runs. Only one thread calls it."""

    def update(self, tracked: TrackedRun) -> Tracked:
        """Sends what the run lacks there, and says where it is. The job comes before its trials."""

    def close(self) -> None:
        """After the last update, even if that has failed."""


def run_key(run: Run, trial: str | None) -> str:
    """The same for each attempt, which so finds the run of the last."""
    return digest(run.namespace, run.uri, *filter(None, [trial]))


def job_run(
    run: Run, folder: Location, results: Results, status: RunStatus, width: int = 1
) -> TrackedRun:
    spec, final, named = cast(FineTuneSpec, run.spec), Json(), results.to_json()
    if isinstance(results, SweepResults) and results.complete and results.best:
        final = {"step": results.best.step, "bestEvalLoss": results.best.eval_loss}
        final |= named.get("metrics", {})
        named |= results.best.to_json()
    elif isinstance(results, FineTuneResults) and results.complete and results.progress:
        final = {"step": results.progress.completed, **named.get("metrics", {})}
        final["bestEvalLoss"] = final.pop("evalLoss", None)
    for name, score in results.all_scores().items() if final else ():
        name = name.replace("/", ".")
        figures = score.replace(gain=None).to_json()
        figures |= {f"gain.{key}": value for key, value in (score.gain or ())}
        final |= {f"scores.{name}.{key}": value for key, value in figures.items()}
    tags = {name: value for name, value in named.items() if name.endswith("Uri")}
    if "trial" in named:
        tags["bestTrial"] = named["trial"]
    shared = parameters(spec, spec.training, width)
    if isinstance(spec, SweepSpec):
        searched = {f"training.{path}" for path in spec.search.dimensions}
        shared = {name: value for name, value in shared.items() if name not in searched}
        shared |= _flat({"search": spec.search.to_json()})
    return TrackedRun(None, folder, status, shared, final, tags)


def parameters(spec: FineTuneSpec, training: Training, width: int = 1) -> Json:
    """What decides the result, with the defaults for a model of that hidden size spelt out."""
    data = spec.data.essentials()
    mixed = data.pop("mix", [])
    data |= {f"mix[{number}]": each for number, each in enumerate(mixed)}
    for role, source in spec.files.items():
        data[role]["uri"] = source.shown  # without the query, which may be a signature
    settings = training.under(spec.objective, width).in_effect()
    sections = {
        "objective": spec.objective,
        "model": spec.model.to_json(),
        "data": data,
        "training": settings,
        "output": {"quantization": spec.output.quantization} if spec.output.quantization else {},
    }
    return dict(_flat(sections))


def _flat(section: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
