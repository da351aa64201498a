"""Pins what a job reads, by fingerprint or commit, so that a run never mixes two versions of it."""

import hashlib
from dataclasses import replace
from pathlib import Path

from tunewright_api.run import Run, digest
from tunewright_api.spec.job import FROM_SWEEP
from tunewright_trainer.data.locating import sources
from tunewright_trainer.errors import JobError, unreadable_input
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source
from tunewright_trainer.storage import Location

_SAMPLE = 1 << 20
WITHOUT_CARDS = "modelsWithoutCards"
"""The pin that a finished run holds its models against, so that their cards can be edited."""


def fingerprints(run: Run, pinned: dict[str, str] | None = None) -> dict[str, str]:
    """By URI as written. A data set on the Hub stays at the commit in `pinned`."""
    found = of_models(run) | of_upstream(run)
    for role, source in run.spec.sources.items():
        key = sources.key_of(source)
        kept = (pinned or {}).get(key) if source.on_hub else None
        found[key] = found.get(key) or kept or sources.fingerprint(source, role, run)
    return found


def pin(run: Run, directory: RunDirectory, *, begun: bool) -> dict[str, str]:
    """Until the run has `begun` to store work, its inputs can be mended."""
    found = fingerprints(run, directory.pinned("inputs") if begun else None)
    if begun:
        ensure_unchanged(directory.pinned("inputs"), found)
    elif directory.pinned("inputs") != found:
        (directory / "data").remove()
        (directory / "base").remove()
        if run.spec.output.run_id:
            directory.pin(WITHOUT_CARDS, of_models(run, cards=False) or None)
        directory.pin("inputs", found)
    return found


def pin_model(
    source: Source, directory: RunDirectory, name: str = "modelCommit"
) -> tuple[Source, Path]:
    """A branch on the Hub can move between attempts, and even between two nodes' downloads."""
    if source.folder:
        return source, source.fetch_settings()
    source = replace(source, version=directory.pinned(name) or source.version)
    settings = source.fetch_settings()
    return replace(source, version=directory.pin(name, settings.name)), settings


def ensure_unchanged(pinned: dict[str, str], found: dict[str, str]) -> None:
    for uri in found:
        if pinned.get(uri) != found[uri]:
            raise JobError(
                "InputChanged",
                f"{uri} has changed since this run began. Put the old content back, or "
                "start a new run under another name or output.runId.",
            )


def of_upstream(run: Run) -> dict[str, str]:
    training = run.upstream.training if run.upstream else None
    return {} if training is None else {FROM_SWEEP: digest(training)}


def of_models(run: Run, *, cards: bool = True) -> dict[str, str]:
    return {uri: of_model(Location.of(uri, run), cards=cards) for uri in run.spec.model_uris()}


def of_model(folder: Location, *, cards: bool = True) -> str:
    """Of each file, the size and both ends are hashed."""
    try:
        if folder.is_file() or not (sizes := folder.file_sizes()):
            message = f"There is no folder at {folder.uri}. Correct the URI, or put it there."
            raise JobError("InputNotFound", message)
        total = hashlib.sha256()
        for name, size in sorted(sizes.items()):
            if name.endswith(".md") and not cards:
                continue
            with (folder / name).open() as file:
                total.update(f"{name} {size}".encode() + file.read(_SAMPLE))
                file.seek(max(0, size - _SAMPLE))
                total.update(file.read())
        return total.hexdigest()
    except OSError as error:
        raise unreadable_input(folder.uri, error) from error
