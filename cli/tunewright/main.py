"""The commands and their options. Exit codes: 0 succeeded, 1 a job failed, 2 bad input."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib.metadata import version
from importlib.util import find_spec
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from tunewright import display
from tunewright.loading import UsageError, load
from tunewright.rendering import render_objects
from tunewright_api.base import Json
from tunewright_api.manifests import dump_documents
from tunewright_api.status import Phase

app = typer.Typer(
    help="Fine-tune Hugging Face language models from one YAML file, here or on Kubernetes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Files = Annotated[
    list[Path],
    typer.Option("--filename", "-f", help="Manifests: files, a folder, or - for standard input."),
]
MoreFiles = Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")]


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


OutputOption = Annotated[
    Output, typer.Option("--output", "-o", help="json prints a List with each status.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("tunewright"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # rows may hold what the locale cannot spell
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def run(
    files: Files,
    more: MoreFiles = None,
    workdir: Annotated[
        Path, typer.Option(help="Holds runs without output.uri, and stands in for pvc:// claims.")
    ] = Path(".tunewright"),
    output: OutputOption = Output.TEXT,
) -> None:
    """Run the resources on this machine. Run them again to resume."""
    with _usage_errors():
        manifests = load([*files, *(more or [])], on_cluster=False)
        _require_trainer("run")
        from tunewright.local import LocalRunner

        entries, runner = manifests.in_order(), LocalRunner(workdir, manifests)
    items = []
    try:
        for entry in entries:
            status = runner.run(entry)
            runner.summarize(entry, to_stderr=output is Output.JSON)
            items.append({**entry.document, "status": status.to_json()})
    except KeyboardInterrupt:
        display.note("Interrupted. The same command goes on from the last checkpoint.")
        raise typer.Exit(130) from None
    _finish(items, output)


@app.command()
def check(
    files: Files,
    more: MoreFiles = None,
    workdir: Annotated[Path, typer.Option(help="Stands in for pvc:// claims.")] = Path(
        ".tunewright"
    ),
    rows: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 3,
    gpu_memory: Annotated[
        float | None, typer.Option(min=1, help="GiB of one GPU, if compute.gpuType does not tell.")
    ] = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Show the rows as each job's model would see them. No weights are loaded."""
    with _usage_errors():
        manifests = load([*files, *(more or [])], on_cluster=False)
        _require_trainer("check")
        from tunewright.checking import Checker

        checker = Checker(workdir, manifests, rows, gpu_memory, as_text=output is Output.TEXT)
    _finish([{**e.document, "status": checker.check(e)} for e in manifests.entries], output)


@app.command()
def render(
    files: Files,
    more: MoreFiles = None,
    output_uri: Annotated[
        str | None, typer.Option(help="Stands in for the chart's defaults.outputUri.")
    ] = None,
    token_auth: Annotated[
        bool, typer.Option(help="Turn on Ray's token auth, as for KubeRay 1.5.1 and later.")
    ] = True,
) -> None:
    """Print the objects that the operator would create, given the chart's defaults."""
    with _usage_errors():
        manifests = load([*files, *(more or [])], on_cluster=True)
        print(dump_documents(render_objects(manifests, output_uri, token_auth=token_auth)), end="")


def _require_trainer(command: str) -> None:
    if not all(map(find_spec, ("ray", "peft", "datasets"))):
        raise UsageError(f"`{command}` needs the trainer's libraries: install tunewright[trainer].")


def _finish(items: list[Json], output: Output) -> NoReturn:
    if output is Output.JSON:
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2))
    raise typer.Exit(int(any(item["status"].get("phase") == Phase.FAILED for item in items)))


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        for problem in error.args:
            display.error(problem)
        raise typer.Exit(2) from None
