"""Fingerprints of what a run's scores depend on, and that can change once it has finished.

Its own rows and the decoding cannot: they are pinned with the run's input and its spec.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tunewright_api.run import Run, digest
from tunewright_api.spec.endpoint import COMPUTATION
from tunewright_api.spec.evaluation import Scoring
from tunewright_api.spec.model import AdapterSource, NamedModel
from tunewright_api.spec.source import Source
from tunewright_api.status import Results
from tunewright_api.verdict import why_unfit_for_gates
from tunewright_trainer.data.fingerprints import fingerprint
from tunewright_trainer.errors import JobError, unreadable_input
from tunewright_trainer.models.source import ModelRepo, fingerprint_model
from tunewright_trainer.storage.exports import ExportFiles, FolderOwner
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import EXPORT_MANIFEST, PROMPT_HASHES

EXPORT, BASELINE = "export", "baseline"
TRAINED_REWARDS = "rewardFiles"
"""The pin of the `reward_fingerprints` with which training ended."""


class _Input(NamedTuple):
    name: str
    shown: str
    fingerprint: Callable[[], str]
    is_replaced_by_own: Callable[[], bool] = lambda: False
    """Whether this run has published its model there."""


def scored_inputs(run: Run, results: Results) -> dict[str, str]:
    return {each.name: each.fingerprint() for each in _inputs(run, results)}


def reward_fingerprints(run: Run) -> dict[str, str]:
    return {name: _of_file(Location.of(uri, run)) for name, uri in run.spec.reward_files.items()}


def why_outdated(run: Run, results: Results) -> str | None:
    """An input that is gone leaves the scores standing. So does a baseline that this run's own
    model has been published in place of."""
    if run.spec.scoring is None:
        return None
    if (cause := why_unfit_for_gates(run.spec, results)) or (evidence := results.evidence) is None:
        return cause
    for each in _inputs(run, results):
        try:
            is_changed = each.fingerprint() != evidence.inputs.get(each.name)
        except JobError as error:
            if error.failure.reason not in ("InputNotFound", "ModelNotFound"):
                raise
        else:
            if is_changed and not each.is_replaced_by_own():
                return f"{each.shown} has changed since the scores were computed"
    return None


def _inputs(run: Run, results: Results) -> Iterator[_Input]:
    evaluation = run.spec.scoring
    assert evaluation
    export = Location.of(str(results.model.model_uri), run) if results.model else None
    if export:
        yield _Input(EXPORT, export.uri, partial(content_of_model, export))
    if (plain := results.export(merged=True)) and plain != results.model:  # it is quantized
        whole = Location.of(str(plain.model_uri), run)
        yield _Input(f"{EXPORT}.unquantized", whole.uri, partial(content_of_model, whole))
    # An endpoint's name is in the spec, and recorded answers are in the rows.
    if (model := evaluation.baseline) and model.has_weights:
        yield _baseline(BASELINE, model, run, export)
        if model.adapter:
            yield _baseline(f"{BASELINE}.adapter", model.adapter, run, export)
    for name, uri in run.spec.reward_files.items():
        yield _Input(f"reward.{name}", uri, partial(_of_file, Location.of(uri, run)))
    scorings: dict[str, Scoring] = {"": evaluation}
    for name, suite in evaluation.named_suites.items():
        source, scorings[f"suite.{name}."] = suite.data, suite
        yield _Input(f"suite.{name}", source.shown, partial(_of_rows, source, run))
    for prefix, own in scorings.items():
        for scorer in own.custom:
            file = Location.of(scorer.uri, run)
            yield _Input(f"{prefix}scorer.{scorer.name}", file.uri, partial(_of_file, file))
        if own.judges:
            yield _Input(f"{prefix}judges", "A judge", partial(_of_judges, own))


def _of_rows(source: Source, run: Run) -> str:
    """With that of their images, it would be too long for a status."""
    return digest(found) if "+" in (found := fingerprint(source, "input", run)) else found


def _of_judges(scoring: Scoring) -> str:
    return digest([each.model_dump(context=COMPUTATION) for each in scoring.judges])[:16]


def _baseline(
    name: str, model: NamedModel | AdapterSource, run: Run, export: Location | None
) -> _Input:
    if model.uri:
        folder, own_name = Location.of(model.uri, run), Location.of(run.uri, run).name

        def is_ours() -> bool:
            return bool((owner := FolderOwner.load(folder)) and owner.run == own_name)

        return _Input(name, folder.uri, partial(content_of_model, folder), is_ours)
    repo, publish = ModelRepo.of(model, run, {}), run.spec.publishing

    def is_our_commit() -> bool:
        if export is None:
            return False
        there, own = map(ExportFiles.load, (Location.local(repo.fetch_config()), export))
        is_target = publish and publish.hub and publish.hub.repo == repo.name
        return bool(is_target and there and own and own.sha256 and there.sha256 == own.sha256)

    return _Input(name, repo.name, lambda: repo.fetch_config().name, is_our_commit)


def content_of_model(folder: Location) -> str:
    """Without its card. Files whose hashes its manifest has are read only at both ends."""
    ends, manifest = fingerprint_model(folder, cards=False), ExportFiles()
    with suppress(JobError):
        manifest = ExportFiles.load(folder) or manifest
    hashes = [
        manifest.sha256.get(name) or _of_file(folder / name)
        for name in sorted(folder.file_sizes())
        if not name.endswith((".md", EXPORT_MANIFEST, PROMPT_HASHES))
    ]
    return digest(ends, hashes, manifest.prompts)[:16]


def _of_file(file: Location) -> str:
    try:
        return file.sha256()[:16]
    except OSError as error:
        raise unreadable_input(file.uri, error) from error
