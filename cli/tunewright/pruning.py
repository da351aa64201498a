"""`tunewright prune`: what a finished run no longer needs."""

import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

import typer
from rich.filesize import decimal

from tunewright import display
from tunewright.errors import UsageError
from tunewright.listing import StoredRun, roots_in, stored_runs
from tunewright.remote.jobs import with_kinds
from tunewright.remote.kubectl import Kubectl
from tunewright.runs import find_run
from tunewright.tables import print_table
from tunewright_api.base import Json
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
    if problems:
        fix = "Nothing is removed, since it may need a checkpoint. Repair it, or move it away."
        raise UsageError(*(f"{problem} {fix}" for problem in problems))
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
    """As for a reused result, only weights must have their size, and the card may be gone."""
    merged = ["merged"] * ("mergedModelUri" in _exported(run))
    try:
        listed = {
            f"{folder}/{name}": size
            for folder in ("model", *merged)
            for name, size in json.loads((run.root / folder / EXPORT_MANIFEST).read())[
                "files"
            ].items()
            if name != "README.md"
        }
    except (OSError, ValueError, LookupError):
        return False
    weights = (name for name in listed if name.endswith((".safetensors", ".bin")))
    return listed.keys() <= run.sizes.keys() and all(run.sizes[n] == listed[n] for n in weights)


def _exported(run: StoredRun) -> Json:
    return (run.result or {}).get("best") or run.result or {}


def _models_of(run: StoredRun) -> list[str]:
    """Those that it names, without which it is another run, and the base of its export."""
    spec = run.record.spec
    named = [spec["model"], spec.get("evaluation", {}).get("baseline", {})]
    uris = [m.get("uri") for each in named for m in (each, each.get("adapter", {}))]
    uris += [run.record.pins.get("startingModel"), _exported(run).get("baseModelUri")]
    return [uri.rstrip("/") for uri in uris if uri]
