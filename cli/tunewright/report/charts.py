"""The charts, each as an SVG picture."""

import json
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation, MaxNLocator, NullFormatter

from tunewright.escaping import printable
from tunewright.report.contents import Curves, Point, Trial
from tunewright_api.status import shorten

_BLUE, _ORANGE, _GREY, _PALE = "#2563eb", "#ea580c", "#64748b", "#b6c2d4"
_STATES = {
    "Completed": ("completed", _GREY),
    "Pruned": ("cut short", _PALE),
    "Running": ("unfinished", _BLUE),
}
_STYLE: Any = {
    "axes.edgecolor": _PALE,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#eef2f7",
    "legend.frameon": False,
    "svg.hashsalt": "tunewright",  # so that one run always gives the same file
}
_WIDE, _NARROW = (5.6, 3.3), (3.7, 2.8)
_MOST_MARKERS = 40


@dataclass
class Chart:
    title: str
    source: str = ""
    """For an `img`, in which nothing can run."""


def losses(curves: Curves) -> Chart:
    with _drawing(chart := Chart("Loss"), _WIDE) as axes:
        _line(axes, curves.of("trainLoss"), "train", _BLUE)
        _line(axes, curves.of("evalLoss"), "eval", _ORANGE)
        if best := curves.best:
            label = f"best: {best.value:.4f}"
            axes.plot(*best, "*", color=_ORANGE, markersize=14, label=label)
        _against_base(axes, curves.base)
    return chart


def answer_logprobs(curves: Curves) -> Chart:
    split = "eval" if curves.of("evalLoss") else "train"
    with _drawing(
        chart := Chart(f"Log-probability of an answer, on the {split} rows"), _WIDE
    ) as axes:
        _line(axes, curves.of(f"{split}ChosenLogprob"), "chosen", _BLUE)
        _line(axes, curves.of(f"{split}RejectedLogprob"), "rejected", _ORANGE)
        _against_base(axes, None)
    return chart


def reward_margin(curves: Curves) -> Chart:
    with _drawing(chart := Chart("Reward margin"), _WIDE) as axes:
        _line(axes, curves.of("trainRewardMargin"), "train", _BLUE)
        _line(axes, curves.of("evalRewardMargin"), "eval", _ORANGE)
        _against_base(axes, None)
    return chart


def selection(curves: Curves) -> Chart:
    with _drawing(chart := Chart("Score on the eval rows (evaluation.selectBy)"), _WIDE) as axes:
        _line(axes, curves.of(curves.selected or ""), None, _ORANGE)
        _by_step(axes)
    return chart


def together(title: str, curves: dict[str, list[Point]]) -> Chart:
    with _drawing(chart := Chart(title), _WIDE) as axes:
        for number, (name, points) in enumerate(curves.items()):
            _line(axes, points, printable(name).replace("$", r"\$"), f"C{number}")
        _against_base(axes, None)
    return chart


def learning_rate(curves: Curves) -> Chart:
    with _drawing(chart := Chart("Learning rate"), _WIDE) as axes:
        _line(axes, curves.of("learningRate"), None, _BLUE)
        _by_step(axes)
        axes.set_ylim(bottom=0)
    return chart


def trial_curves(trials: list[Trial], base: float | None) -> Chart:
    """The first of the trials is the best."""
    with _drawing(chart := Chart("Eval loss of each trial"), _WIDE) as axes:
        for state, (label, colour) in _STATES.items():
            chosen = [trial for trial in trials[1:] if trial.state == state]
            if lines := [points for t in chosen if (points := t.curves.of("evalLoss"))]:
                axes.add_collection(LineCollection(lines, colors=colour, lw=1, label=label))
                axes.plot(*zip(*(line[-1] for line in lines), strict=True), ".", color=colour)
        _line(axes, trials[0].curves.of("evalLoss"), f"best: trial {trials[0].number}", _ORANGE)
        _against_base(axes, base)
    return chart


def against_setting(path: str, trials: list[Trial]) -> Chart:
    """Each of the trials has that setting and a loss, and the first is the best."""
    values = [trial.params[path] for trial in trials]
    found = [trial.best.value for trial in trials if trial.best]
    with _drawing(chart := Chart(f"Best eval loss by {path}"), _NARROW) as axes:
        if all(type(value) in (int, float) for value in values):
            if 0 < 20 * min(values) <= max(values):
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter(LogFormatterSciNotation())
                axes.xaxis.set_minor_formatter(NullFormatter())
            elif len(set(values)) <= 5 and all(value == int(value) for value in values):
                axes.set_xticks(sorted(set(values)))
        else:
            names = sorted(set(map(spelt, values)))
            values = [names.index(spelt(value)) for value in values]
            labels = [printable(shorten(name, 24)) for name in names]
            axes.set_xticks(range(len(names)), labels, parse_math=False, rotation=20, ha="right")
            axes.set_xlim(-0.5, len(names) - 0.5)
        colours = [_STATES.get(trial.state, ("", _PALE))[1] for trial in trials]
        axes.scatter(values, found, c=colours)
        axes.plot(values[0], found[0], "*", color=_ORANGE, markersize=14)
    return chart


def spelt(value: object) -> str:
    """A setting's value."""
    if isinstance(value, list):
        return ", ".join(map(spelt, value))
    return value if isinstance(value, str) else json.dumps(value)


@contextmanager
def _drawing(chart: Chart, size: tuple[float, float]) -> Iterator[Axes]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables have the glyphs that the font lacks
        figure = Figure(size, layout="constrained")
        yield figure.subplots()
        figure.savefig(svg := BytesIO(), format="svg", metadata={"Date": None})
    chart.source = f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


def _line(axes: Axes, points: list[Point], label: str | None, colour: str) -> None:
    if points:
        marker = "." if len(points) <= _MOST_MARKERS else None
        axes.plot(*zip(*points, strict=True), color=colour, marker=marker, label=label)


def _against_base(axes: Axes, base: float | None) -> None:
    if base is not None:
        axes.axhline(base, color=_GREY, linestyle="--", lw=1, label=f"base model: {base:.4f}")
    _by_step(axes)
    axes.figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handlelength=1.4)


def _by_step(axes: Axes) -> None:
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
