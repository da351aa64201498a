"""Pins what a job reads, by fingerprint or commit, so that a run never mixes two versions of it."""

import gzip
import hashlib
import os
import zlib
from contextlib import suppress

from tunewright_api.base import Json
from tunewright_api.run import Run, digest
from tunewright_api.spec.job import FROM_SWEEP
from tunewright_api.spec.source import Source
from tunewright_trainer.data.image_versions import of_images
from tunewright_trainer.data.sources import hub
from tunewright_trainer.data.sources.files import DataFile
from tunewright_trainer.data.sources.listing import key_of, list_files
from tunewright_trainer.errors import JobError, unreadable_input
from tunewright_trainer.models.source import fingerprint_model
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory

WITHOUT_CARDS = "modelsWithoutCards"
"""The pin that a run holds its models against, since cards are edited, and get their scores."""
_WITH_IMAGES = "inputsWithImages"
"""The pin of a run that has looked for images. One of an earlier release went without them."""
_OF_AN_IMAGE = (b'"image', b'"filedata', b'"file_data', b'.png"', b'.jpg"', b'.jpeg"')
_BLOCK = 1 << 18
_MODEL_FOLDERS = "modelFolders"
"""The pin that tells `tunewright prune` where a relative path or a link in the spec has led."""


def input_fingerprints(run: Run, pinned: dict[str, str] | None = None) -> dict[str, str]:
    """By URI as written. A data set on the Hub stays at the commit in `pinned`."""
    found = model_fingerprints(run) | upstream_fingerprints(run)
    for role, source in run.spec.files.items():
        key = key_of(source)
        kept = (pinned or {}).get(key) if source.on_hub else None
        found[key] = found.get(key) or fingerprint(source, role, run, kept)
    return found


def fingerprint(source: Source, role: str, run: Run, pinned: str | None = None) -> str:
    """The commit on the Hub. Else a file's SHA-256, or a hash over those of several, in order.
    After a plus sign comes that of the images which its rows name, if there are any."""
    settings = run.spec.data.images
    is_likely = role != "chatTemplate" and bool(settings.essentials())
    if source.on_hub:
        own = (pinned or hub.commit_of(source)).partition("+")[0]
        is_apart = is_likely and (settings.root or settings.allow_hosts)  # from that commit
        files = list_files(source, role, run, own).files if is_apart else []
    else:
        hashes, mentions = zip(
            *map(_scan, files := list_files(source, role, run).files), strict=True
        )
        own, is_likely = digest(*hashes) if hashes[1:] else hashes[0], is_likely or any(mentions)
    images = role != "chatTemplate" and of_images(run, source, files, is_likely=is_likely)
    return f"{own}+{images}" if images else own


def _scan(file: DataFile) -> tuple[str, bool]:
    """Its SHA-256, and whether it may have the key, the type or the file name of an image."""
    total, before = hashlib.sha256(), b""
    try:
        with file.open() as stream:
            start = stream.peek()[:2]
            mentions = start == b"PK"  # a workbook, which is small
            while block := stream.read(_BLOCK):
                total.update(block)
                mentions, before = mentions or _mentions(before + block), block[-32:]
        if start == b"\x1f\x8b":
            damage = suppress(gzip.BadGzipFile, EOFError, zlib.error)  # which the job tells of
            with damage, file.open() as stream, gzip.open(stream) as text:
                while not mentions and (block := text.read(_BLOCK)):
                    mentions, before = _mentions(before + block), block[-32:]
    except OSError as error:
        raise unreadable_input(file.uri, error) from error
    return total.hexdigest(), mentions


def _mentions(block: bytes) -> bool:
    text = block.lower().replace(b"\0", b"")  # of UTF-16
    return any(each in text for each in _OF_AN_IMAGE)


def pin_inputs(run: Run, directory: RunDirectory, *, begun: bool) -> dict[str, str]:
    """Until the run has `begun` to store work, its inputs can be fixed."""
    found = input_fingerprints(run, directory.pinned("inputs") if begun else None)
    if begun:
        pinned = pinned_inputs(pins := directory.record().pins)
        if pins["inputs"] != found and (without_cards := pins.get(WITHOUT_CARDS)):
            ensure_unchanged(pinned | without_cards, found | model_fingerprints(run, cards=False))
        else:
            ensure_unchanged(pinned, found)
    elif directory.pinned("inputs") != found:
        (directory / "data").remove()
        (directory / "base").remove()
        directory.pin(WITHOUT_CARDS, model_fingerprints(run, cards=False) or None)
        directory.pin(_WITH_IMAGES, True)
        directory.pin("inputs", found)
    directory.pin(_MODEL_FOLDERS, _model_folders(run) or None)
    return found


def pinned_inputs(pins: Json) -> dict[str, str]:
    """For `ensure_unchanged`. A last plus sign says that no other image could be read."""
    end = "+" if pins.get(_WITH_IMAGES) else ""
    return {uri: each + end for uri, each in (pins.get("inputs") or {}).items()}


def _model_folders(run: Run) -> list[str]:
    """With a baseline's, which is no pinned input."""
    data = {run.spec.data.images.root, *(source.uri for source in run.spec.files.values())}
    uris = set(run.spec.input_uris()) - data - set(run.spec.scoring_files())
    folders = (Location.of(uri, run) for uri in uris)
    return sorted(each.uri if each.store else os.path.realpath(each.path) for each in folders)


def ensure_unchanged(pinned: dict[str, str], found: dict[str, str]) -> None:
    """A run has its own copy of its images, so they may all be gone."""
    for uri in found:
        then, now = (each.get(uri, "").split("+") for each in (pinned, found))
        if any(a != b for a, b in zip(then, now, strict=False)):
            raise JobError(
                "InputChanged",
                f"{'An image of ' * (then[0] == now[0])}{uri} has changed since this run began. "
                "Put the old content back, or start a new run under another name or output.runId.",
            )


def upstream_fingerprints(run: Run) -> dict[str, str]:
    training = run.upstream.training if run.upstream else None
    return {} if training is None else {FROM_SWEEP: digest(training)}


def model_fingerprints(run: Run, *, cards: bool = True) -> dict[str, str]:
    return {
        uri: fingerprint_model(Location.of(uri, run), cards=cards) for uri in run.spec.model_uris()
    }
