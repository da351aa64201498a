"""Pins what a job reads, by fingerprint or commit, so that a run never mixes two versions of it."""

from tunewright_api.run import Run, digest
from tunewright_api.spec.job import FROM_SWEEP
from tunewright_trainer.data.sources.listing import fingerprint, key_of
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.source import fingerprint_model
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory

WITHOUT_CARDS = "modelsWithoutCards"
"""The pin that a finished run holds its models against, so that their cards can be edited."""


def input_fingerprints(run: Run, pinned: dict[str, str] | None = None) -> dict[str, str]:
    """By URI as written. A data set on the Hub stays at the commit in `pinned`."""
    found = model_fingerprints(run) | upstream_fingerprints(run)
    for role, source in run.spec.files.items():
        key = key_of(source)
        kept = (pinned or {}).get(key) if source.on_hub else None
        found[key] = found.get(key) or kept or fingerprint(source, role, run)
    return found


def pin_inputs(run: Run, directory: RunDirectory, *, begun: bool) -> dict[str, str]:
    """Until the run has `begun` to store work, its inputs can be fixed."""
    found = input_fingerprints(run, directory.pinned("inputs") if begun else None)
    if begun:
        ensure_unchanged(directory.pinned("inputs"), found)
    elif directory.pinned("inputs") != found:
        (directory / "data").remove()
        (directory / "base").remove()
        if run.spec.output.run_id:
            directory.pin(WITHOUT_CARDS, model_fingerprints(run, cards=False) or None)
        directory.pin("inputs", found)
    return found


def ensure_unchanged(pinned: dict[str, str], found: dict[str, str]) -> None:
    for uri in found:
        if pinned.get(uri) != found[uri]:
            raise JobError(
                "InputChanged",
                f"{uri} has changed since this run began. Put the old content back, or "
                "start a new run under another name or output.runId.",
            )


def upstream_fingerprints(run: Run) -> dict[str, str]:
    training = run.upstream.training if run.upstream else None
    return {} if training is None else {FROM_SWEEP: digest(training)}


def model_fingerprints(run: Run, *, cards: bool = True) -> dict[str, str]:
    return {
        uri: fingerprint_model(Location.of(uri, run), cards=cards) for uri in run.spec.model_uris()
    }
