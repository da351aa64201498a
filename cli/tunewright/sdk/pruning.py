"""What a finished run no longer needs."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tunewright.errors import UsageError
from tunewright.sdk.cluster import Target
from tunewright.sdk.cluster.jobs import with_kinds
from tunewright.sdk.model_uses import ModelUse, bases_of_versions, models_of
from tunewright.sdk.runs import find_run
from tunewright.sdk.stored import StoredRun, roots_in, stored_runs
from tunewright_trainer.storage.exports import damage_to_exports

_CHECKPOINT = re.compile(r"((trials/[^/]+/)?checkpoints/[^/]+)/")
_PREPARED = re.compile(
    r"data/([^/]+\.arrows?|[^/]+-rows\.jsonl|reference-[^/]+(?=/))"
    r"|(evaluation/.+/)?data/[^/]*images[^/]*\.bin"
)
"""The manifests stay: reports read them, and so do jobs that learn from a BatchInference."""


class Pruning(NamedTuple):
    run: StoredRun
    sizes: dict[str, int]
    """Of each file or folder to remove."""
    kept: str | None
    """Why something stays that would go otherwise."""

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def carry_out(self) -> None:
        for name in self.sizes:
            (self.run.root / name).remove()


def plan_all(names: list[str], workdir: Path, target: Target) -> list[Pruning]:
    """Of runs, or of folders of runs. Without a name, of all that the work directory knows."""
    local = roots_in(None, workdir)
    roots = [] if names else local
    for name in with_kinds(names):
        inside = roots_in(name, workdir) if "://" in name or Path(name).is_dir() else []
        roots += inside or [find_run([name], workdir, target).root]
    folders = {root.parent.uri for root in roots}
    around = [*roots, *local, *(root for uri in folders for root in roots_in(uri, workdir))]
    known, problems = stored_runs(list({(root.store, root.path): root for root in around}.values()))
    if problems:
        fix = "Nothing is removed, since it may need a checkpoint. Repair it, or move it away."
        raise UsageError(*(f"{problem} {fix}" for problem in problems))
    chosen = {(root.store, root.path) for root in roots}
    uses = [use for run in known for use in models_of(run, workdir)]
    uses += bases_of_versions(known, workdir)
    return [plan(run, uses) for run in known if (run.root.store, run.root.path) in chosen]


def plan(run: StoredRun, uses: list[ModelUse]) -> Pruning:
    """`uses` are those of all runs that may have one of its checkpoints as their model."""
    if run.result is None:
        return Pruning(run, {}, "it has not finished")
    sizes, needs_tokens = dict[str, int](), _is_known_only_by_its_tokens(run)
    kept = "its prepared rows are all that tells a gate what it has seen" if needs_tokens else None
    for path, size in run.sizes.items():
        if found := _CHECKPOINT.match(path):
            sizes[found[1]] = sizes.get(found[1], 0) + size
        elif not needs_tokens and (found := _PREPARED.match(path)):
            sizes[found[0]] = sizes.get(found[0], 0) + size
    for name in [name for name in sizes if _CHECKPOINT.match(f"{name}/")]:
        if user := next((use.user for use in uses if use.needs(run.root, name)), None):
            kept = f"{user} needs {name}"
            del sizes[name]
    if sizes and run.record.kind != "BatchInference" and (damage := _damage_to_exports(run)):
        return Pruning(run, {}, f"its export is not whole: {damage}")
    return Pruning(run, sizes, kept)


def _is_known_only_by_its_tokens(run: StoredRun) -> bool:
    """Earlier releases kept no hashes of the training prompts. Plain text has none."""
    if run.record.kind == "BatchInference" or "data/train.arrow" not in run.sizes:
        return False
    if "data/prompt-hashes.npz" in run.sizes:
        return False
    with suppress(OSError, ValueError, LookupError, TypeError):
        layout = json.loads((run.root / "data" / "prepared.json").read())["prompts"]["layout"]
        return bool(layout["format"] != "text")
    return True


def _damage_to_exports(run: StoredRun) -> str | None:
    try:
        damage = damage_to_exports(run.root, run.result or {}, hashing=True)
    except OSError as error:
        return f"it cannot be read ({error})"
    return damage and damage.removeprefix(f"{run.root.uri}/")
