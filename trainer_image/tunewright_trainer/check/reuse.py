"""Decides whether the result in a run directory still stands, and so spares the job its work."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from tunewright_api.inference import InferenceResults, InferenceSpec
from tunewright_api.kinds import KINDS
from tunewright_api.run import Run
from tunewright_api.status import JobWarning, Results, bounded
from tunewright_trainer.data.fingerprints import (
    WITHOUT_CARDS,
    ensure_unchanged,
    fingerprint,
    pinned_inputs,
    upstream_fingerprints,
)
from tunewright_trainer.data.sources.listing import key_of
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.scored_inputs import TRAINED_REWARDS, reward_fingerprints
from tunewright_trainer.inference.output.part_files import PartFiles
from tunewright_trainer.models.source import fingerprint_model
from tunewright_trainer.publishing.target import WEIGHTS
from tunewright_trainer.storage.exports import EXPORTS, ensure_whole
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunRecord, finished_result


def reusable_result(run: Run) -> Results | None:
    """None if there is work to do. Nothing is written."""
    if (results := finished_result(run, KINDS[run.kind].results)) is None:
        return None
    root = Location.of(run.uri, run)
    # Any other id stands for one input, or for one resource whose job has just ended.
    warnings = list(_check_inputs(run, root)) if run.spec.output.run_id else []
    if isinstance(run.spec, InferenceSpec) and isinstance(results, InferenceResults):
        stored = PartFiles(root, run.spec.output.format).complete()
        if (rows := results.rows) and sum(map(len, stored)) < rows.total:
            return None
        if rows and rows.failed > run.spec.generation.failures_allowed(rows.total):
            return None  # an endpoint's limit has been lowered
    elif results.model and results.model.model_uri in [(root / n).uri for n in EXPORTS.values()]:
        ensure_whole(root, results.to_json(), hashing=False)
    return results.replace(warnings=bounded([*warnings, *(results.warnings or ())]) or None)


def noting_changed_rewards(run: Run, results: Results) -> Results:
    """A reward's file is no part of a run's identity, so that it can be fixed."""
    record = RunRecord.load(Location.of(run.uri, run)) if run.spec.reward_files else None
    trained, changed = (record and record.pins.get(TRAINED_REWARDS)) or {}, list[str]()
    with suppress(JobError):  # a file that is gone leaves the result standing
        found = reward_fingerprints(run) if trained else {}
        changed = [run.spec.reward_files[name] for name in found if found[name] != trained[name]]
    if not changed:
        return results
    warning = JobWarning.of(
        "RewardChanged",
        f"The model was trained with an earlier version of {changed[0]}, and is not trained again. "
        "To train with the new one, give the job another name or output.runId.",
    )
    return results.replace(warnings=bounded([warning, *(results.warnings or ())]))


def _check_inputs(run: Run, root: Location) -> Iterator[JobWarning]:
    """Raises for one that has changed. One that is gone leaves the result standing."""
    record = RunRecord.load(root)
    if not (record and (pinned := pinned_inputs(record.pins))):
        return
    ensure_unchanged(pinned, upstream_fingerprints(run))
    without_cards = record.pins.get(WITHOUT_CARDS)
    pinned |= without_cards or {}
    finders: dict[str, Callable[[], str]] = {
        uri: partial(_of_model, Location.of(uri, run), cards=not without_cards)
        for uri in run.spec.model_uris()
    }
    for role, source in run.spec.files.items():
        finders.setdefault(key_of(source), partial(fingerprint, source, role, run))
    for name, find in finders.items():
        try:
            found = find()
        except JobError as error:
            message = f"The result is reused, though {name} cannot be compared with its input."
            yield JobWarning.of("InputNotCompared", f"{message} {error}")
        else:
            commit = pinned.get(name, "").partition("+")[0]
            if name.startswith("hf://") and found.partition("+")[0] != commit:
                yield JobWarning.of(
                    "NewerRevision",
                    f"The result is from commit {commit} of {name}, which has moved on. "
                    "To use the new one, choose another output.runId.",
                )
            else:
                ensure_unchanged(pinned, {name: found})


def _of_model(folder: Location, *, cards: bool) -> str:
    found = fingerprint_model(folder, cards=cards)
    if not any(name.endswith(WEIGHTS) for name in folder.file_sizes()):
        raise JobError("InputNotFound", f"{folder.uri} has no weights.")
    return found
