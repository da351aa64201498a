"""`tunewright prune`: what a finished run no longer needs."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import typer
from rich.filesize import decimal

from tunewright import display
from tunewright.listing import StoredRun, roots_in, stored_runs
from tunewright.remote.jobs import with_kinds
from tunewright.remote.kubectl import Kubectl
from tunewright.runs import find_run
from tunewright.tables import print_table
from tunewright_trainer.storage.run_directory import EXPORT_MANIFEST

_CHECKPOINT = re.compile(r"((trials/[^/]+/)?checkpoints/[^/]+)/")
_PREPARED = re.compile(r"data/([^/]+\.arrows?|[^/]+-rows\.jsonl|reference-[^/]+(?=/))")
"""The manifests stay: reports read them, and so do jobs that learn from a BatchInference."""


class Pruning(NamedTuple):
    run: StoredRun
    sizes: dict[str, int]
    """Of each file or folder to remove."""
    kept: str | None
    """Why something stays that would go otherwise."""

    def carry_out(self) -> None:
        for name in self.sizes:
            (self.run.root / name).remove()


def prune_runs(names: list[str], workdir: Path, kubectl: Kubectl, *, agreed: bool) -> None:
    roots = [] if names else roots_in(None, workdir)
    for name in with_kinds(names):
        is_folder = "://" in name or Path(name).is_dir()
        roots += (is_folder and roots_in(name, workdir)) or [
            find_run([name], workdir, kubectl, None).root
        ]
    beside = {root.parent.uri for root in roots}
    around = [
        *roots,
        *roots_in(None, workdir),
        *(r for uri in beside for r in roots_in(uri, workdir)),
    ]
    known, problems = stored_runs(list({(root.store, root.path): root for root in around}.values()))
    for problem in problems:
        display.note(problem)
    chosen = {(root.store, root.path) for root in roots}
    plans = [plan(run, known) for run in known if (run.root.store, run.root.path) in chosen]
    if rows := [[p.run.root.name, decimal(sum(p.sizes.values())), p.kept or ""] for p in plans]:
        print_table(["run", "checkpoints and prepared data", "kept, since"], rows)
    if not (total := sum(sum(each.sizes.values()) for each in plans)):
        display.note("There is nothing to free.")
    elif agreed or (sys.stdin.isatty() and typer.confirm(f"Remove {decimal(total)}?")):
        for each in plans:
            each.carry_out()
        display.note(f"Freed {decimal(total)}.")
    else:
        display.note(f"Nothing is removed. With --yes this frees {decimal(total)}.")


def plan(run: StoredRun, others: list[StoredRun]) -> Pruning:
    """`others` are all runs that may have one of its checkpoints as their model."""
    if run.result is None:
        return Pruning(run, {}, "it has not finished")
    if run.record.kind != "BatchInference" and not _has_its_export(run):
        return Pruning(run, {}, "its export is not whole")
    models = [(uri, other) for other in others for uri in _models_of(other)]
    sizes, kept = dict[str, int](), None
    for path, size in run.sizes.items():
        name = found[1] if (found := _CHECKPOINT.match(path)) else None
        users = (other for uri, other in models if f"/{uri}".endswith(f"/{run.root.name}/{name}"))
        if name and (user := next(users, None)):
            kept = f"{user.root.name} needs {name}"
        elif name := name or ((found := _PREPARED.match(path)) and found[0]):
            sizes[name] = sizes.get(name, 0) + size
    return Pruning(run, sizes, kept)


def _has_its_export(run: StoredRun) -> bool:
    """As for a reused result, only weights must have their size."""
    with suppress(OSError, ValueError, LookupError):
        listed = json.loads((run.root / "model" / EXPORT_MANIFEST).read())["files"]
        weights = {name: n for name, n in listed.items() if name.endswith((".safetensors", ".bin"))}
        return bool(weights) and all(run.sizes.get(f"model/{k}") == n for k, n in weights.items())
    return False


def _models_of(run: StoredRun) -> list[str]:
    """The base of its export; and while it may run again, what it starts from."""
    result = run.result or {}
    uris = [(result.get("best") or result).get("baseModelUri")]
    if run.result is None:
        spec = run.record.spec
        models = [spec["model"], spec.get("evaluation", {}).get("baseline", {})]
        uris += [m.get("uri") for each in models for m in (each, each.get("adapter", {}))]
    return [uri.rstrip("/") for uri in uris if uri]
