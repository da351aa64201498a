"""What a person sees: a progress bar and notes on standard error, and a closing summary."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from tunewright import sweep_view
from tunewright_api.base import Json
from tunewright_api.report import Report
from tunewright_api.resource import Resource
from tunewright_api.status import Phase, Results, Status

_TABLES: dict[str, Callable[[Any], RenderableType | None]] = {"HyperSweep": sweep_view.leaderboard}
"""What a kind shows of its results besides their figures, live and in the summary."""
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A row's control characters would reach the terminal as commands."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def plain_console(*, stderr: bool) -> Console:
    """It prints users' text as it is."""
    return Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


_stderr = plain_console(stderr=True)


def note(text: str) -> None:
    _stderr.print(text, style="dim")


def error(text: str) -> None:
    _stderr.print(Text.assemble(("error: ", "bold red"), text))


def waiting(text: str) -> AbstractContextManager[object]:
    """A spinner, on a terminal."""
    return _stderr.status(Text(text))


@contextmanager
def progress(resource: Resource) -> Iterator[Callable[[Report[Results]], None]]:
    """A bar on a terminal. In a log, a line for each stage and each tenth of the work."""
    bar = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=_stderr,
    )
    live = Live(bar, console=_stderr, transient=True)
    task = bar.add_task(resource.metadata.name, total=None, detail="")
    logged = set()

    def show(report: Report[Results]) -> None:
        if (state := report.results.progress) is None or report.final:
            return
        title = f"{resource.metadata.name}: {words(state.stage)}"
        detail = _detail(report.results.to_json())
        bar.update(
            task,
            description=title,
            completed=state.completed,
            total=state.total or None,
            detail=detail,
        )
        live.update(Group(bar, *_table(resource, report.results)))
        if not _stderr.is_terminal and (mark := (state.stage, state.percent // 10)) not in logged:
            logged.add(mark)
            _stderr.print(f"{title} {detail}".strip())

    with live if _stderr.is_terminal else nullcontext():
        yield show


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Standard output is for the result, whatever a library or a child process prints."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def summarize(resource: Resource, status: Status, *, to_stderr: bool) -> None:
    console = plain_console(stderr=to_stderr)
    title = f"{resource.kind.name} {resource.metadata.name}"
    if status.phase is Phase.SUCCEEDED and status.start_time and status.completion_time:
        took = status.completion_time - status.start_time
        console.print(f"{title} succeeded in {took}", style="bold green")
    else:
        console.print(f"{title} failed: {status.reason}", style="bold red")
        console.print(f"  {status.message}")
    results = {
        name: value
        for key, found in resource.kind.results.model_validate(status.to_json()).to_json().items()
        if key != "progress"
        for name, value in _flattened(key, found)
        if not isinstance(value, list)
    }
    for table in _table(resource, status):
        console.print(table, soft_wrap=False)
    width = max([18, *(len(words(name)) for name in results)])
    for name in sorted(results, key=lambda name: name.endswith("Uri")):
        value = results[name]
        shown = json.dumps(value) if isinstance(value, dict) else str(value)
        console.print(Text.assemble((f"  {words(name):<{width}} ", "dim"), shown))


def _table(resource: Resource, results: Results) -> list[RenderableType]:
    draw = _TABLES.get(resource.kind.name)
    return [table] if draw and (table := draw(results)) else []


def _flattened(key: str, found: object) -> list[tuple[str, object]]:
    if not isinstance(found, dict):
        return [(key, found)]
    prefix = "" if key in ("data", "metrics") else f"{key} "
    return [(prefix + name, value) for name, value in found.items()]


def _detail(results: Json) -> str:
    state, parts = results["progress"], []
    if state["total"]:
        parts.append(f"{state['completed']}/{state['total']}")
    if loss := results.get("metrics", {}).get("trainLoss"):
        parts.append(f"loss {loss:.3f}")
    if rate := results.get("metrics", {}).get("rowsPerSecond"):
        parts.append(f"{rate:,.1f} rows/s")
    if best := results.get("best"):
        parts.append(f"best eval loss {best['evalLoss']:.4f}")
    if eta := state.get("etaSeconds"):
        parts.append(f"{timedelta(seconds=eta)} left")
    return ", ".join(parts)


def words(camel_case: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", " ", camel_case).lower().removesuffix(" uri")
