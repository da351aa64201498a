"""Fingerprints of what a job reads, so that a run never mixes two versions of it."""

import hashlib

from tunewright_api.run import Run
from tunewright_trainer.errors import JobError, storage_error
from tunewright_trainer.storage import Location

_SAMPLE = 1 << 20


def fingerprints(run: Run) -> dict[str, str]:
    """By URI as written."""
    return {uri: _fingerprint(Location.of(uri, run)) for uri in run.spec.input_uris()}


def ensure_unchanged(pinned: dict[str, str], found: dict[str, str]) -> None:
    if changed := [uri for uri in found if pinned.get(uri) != found[uri]]:
        raise JobError(
            "InputChanged",
            f"{changed[0]} has changed since this run began. Put the old content back, or "
            "start a new run under another name or output.runId.",
        )


def _fingerprint(location: Location) -> str:
    """A file is hashed whole. Of each file in a model's folder, the size and both ends are."""
    try:
        if location.is_file():
            with location.open() as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        if not (sizes := location.file_sizes()):
            message = f"There is no file at {location.uri}. Correct the URI, or put it there."
            raise JobError("InputNotFound", message)
        total = hashlib.sha256()
        for name, size in sorted(sizes.items()):
            with (location / name).open() as file:
                total.update(f"{name} {size}".encode() + file.read(_SAMPLE))
                file.seek(max(0, size - _SAMPLE))
                total.update(file.read())
        return total.hexdigest()
    except OSError as error:
        message = f"Cannot read {location.uri}. Check the URI, and the job's rights to it."
        raise storage_error("InputNotFound", message, error) from error
