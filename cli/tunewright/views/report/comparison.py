"""`tunewright compare`: what differs between some runs, and what came of it."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tunewright.views.report import charts
from tunewright.views.report.contents import Contents
from tunewright.views.report.page import Table, write_page
from tunewright.views.report.scored_rows import about_the_rows
from tunewright.views.results import figures
from tunewright.views.terminal import print_table, printable
from tunewright_api.base import Json
from tunewright_api.status import Outcome

_NO_EFFECT = ("output.uri", "output.runId", "runPolicy.", "tracking.")
_CURVES = {
    "evalReward": "Eval reward",
    "trainReward": "Training reward",
    "trainAnswerLength": "Tokens of an answer",
    "evalLoss": "Eval loss",
    "trainLoss": "Training loss",
    "learningRate": "Learning rate",
}


@dataclass(frozen=True)
class Comparison:
    runs: list[Contents]

    @property
    def names(self) -> list[str]:
        names = [run.name for run in self.runs]
        return names if len(set(names)) == len(names) else [run.uri for run in self.runs]

    def tables(self) -> list[Table]:
        return [
            self._table("Settings that differ", _settings),
            self._table("Inputs that differ, by their content", _inputs),
            self._table("Results", _results, alike=True),
        ]

    def caveats(self) -> Iterator[str]:
        for name, run in zip(self.names, self.runs, strict=True):
            if run.problem:
                yield f"{name}: {run.problem}"
            if (verdict := run.results.verdict) and verdict.outcome is not Outcome.PASSED:
                yield f"{name} did not pass its gates. {verdict}"
        yield from about_the_rows(self.runs)
        losses = list(map(_loss, (run for run in self.runs if run.record.kind != "BatchInference")))
        if any(each != losses[0] for each in losses):
            yield "The objectives or their settings differ, so the losses mean different things."
        rewards = [spec for run in self.runs if (spec := _rewards(run))]
        if any(each != rewards[0] for each in rewards):
            yield "The rewards or the environments differ, so the rewards cannot be compared."

    def show(self) -> None:
        for table in (each for each in self.tables() if each.rows):
            print_table([table.title, *table.columns[1:]], table.rows)
            print()
        for caveat in self.caveats():
            print(printable(caveat))

    def write_html(self, path: Path) -> Path:
        best = [run.trials[0].curves if run.trials else run.curves for run in self.runs]
        named = list(zip(self.names, best, strict=True))
        colours = [f"C{number}" for number in range(len(best))]
        return write_page(
            "comparison.html",
            path,
            "comparison.html",
            title=" and ".join(self.names),
            caveats=self.caveats(),
            curves=[
                charts.lines(title, {name: curves.of(key) for name, curves in named}, colours)
                for key, title in _CURVES.items()
                if any(c.of(key) and (key, c.measure) != ("trainLoss", "reward") for c in best)
            ],
            tables=self.tables(),
        )

    def _table(self, title: str, of: Callable[[Contents], Json], *, alike: bool = False) -> Table:
        columns, rows = list(map(of, self.runs)), []
        for key in dict.fromkeys(key for column in columns for key in column):
            cells = [column.get(key, "") for column in columns]
            rows += [[key, *cells]] * (alike or len(set(cells)) > 1)
        return Table(title, ["", *self.names], rows)


def _loss(run: Contents) -> object:
    spec = run.record.spec
    loss_on = spec["data"].get("lossOn", "completion")
    temperature = spec["training"].get("rollout", {}).get("temperature", 1)
    teacher = spec.get("teacher") and (spec["teacher"], temperature)
    return spec.get("objective", "sft"), loss_on, spec["training"].get("preference"), teacher


def _rewards(run: Contents) -> list[object]:
    return [found for key in ("rewards", "environment") if (found := run.record.spec.get(key))]


def _settings(run: Contents) -> dict[str, str]:
    spec = dict(run.record.spec)
    if "training" in spec:
        spec.setdefault("objective", "sft")
    found = {"kind": run.record.kind, **dict(_leaves(spec))}
    return {path: text for path, text in found.items() if not path.startswith(_NO_EFFECT)}


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _leaves(each, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for number, each in enumerate(value):
            yield from _leaves(each, f"{path}[{number}]")
    elif value not in (False, []) or type(value) in (int, float):
        yield path, value if isinstance(value, str) else json.dumps(value)


def _inputs(run: Contents) -> dict[str, str]:
    pins: Json = run.record.pins
    found = {
        uri: "+".join(part[:12] for part in text.split("+"))
        for uri, text in (pins.get("inputs") or {}).items()
    }
    commits = {"the model's commit": "modelCommit", "the teacher's commit": "teacherModelCommit"}
    return found | {name: pins[pin][:12] for name, pin in commits.items() if pin in pins}


def _results(run: Contents) -> dict[str, str]:
    shown = figures(run.kind, run.results)
    found = {name: text for name, text in shown if "/" not in text and "acceleration" not in name}
    for name, score in run.results.all_scores().items():
        found[name] = str(score)
        if score.unquantized is not None:
            found[f"{name}, unquantized"] = f"{score.unquantized:.4g}"
    return found
