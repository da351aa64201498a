"""Loads a run's export, or the model that it started from, to be prompted as it was trained."""

from pathlib import Path

import transformers

from tunewright.errors import UsageError
from tunewright.sdk.stored import StoredRun
from tunewright.sdk.workdir import at_the_terminal
from tunewright.views.terminal import note, stdout_to_stderr, waiting
from tunewright_api.base import Json
from tunewright_api.inference import InferenceSpec
from tunewright_api.status import Outcome, Verdict
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.generation.generation_config import as_published
from tunewright_trainer.inference.chat import Chat
from tunewright_trainer.inference.served_template import ServedTemplate
from tunewright_trainer.models.adapter_base import ensure_base_unchanged
from tunewright_trainer.storage.exports import exports_in
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.versions import Versions

_UNSCORED: Json = {"maxNewTokens": 512}


def open_chat(
    stored: StoredRun, workdir: Path, generation: Json, system: str | None, *, base: bool
) -> Chat:
    """A run answers with the export that is scored and published: quantized, or else merged.

    `generation` goes over the decoding that was scored.
    """
    named = [] if base else exports_in(stored.result or {})
    whole = [name for name in named if f"{name}/{ExportManifest.file_name}" in stored.sizes]
    folder = stored.root / (whole[-1] if whole else "model")
    if (export := ExportManifest.load(folder)) is None:
        raise UsageError(
            f"{stored.root.uri} has no exported model: {stored.record.kind}, {stored.state}."
        )
    if not base and (found := (stored.result or {}).get("verdict")):
        for gate in Verdict.model_validate(found).gates:
            if gate.outcome is not Outcome.PASSED:
                note(f"This model did not pass its gate on {gate.name}. {gate.message}")
    if base and export.prompts.head:
        raise UsageError("The model that a classifier started from has no head. Leave out --base.")
    if not (export.generation or export.prompts.head):
        generation = _scored_by(stored) | generation
    data = {"systemPrompt": system or None}
    if base:
        data["chatTemplateArgs"] = stored.record.spec["data"].get("chatTemplateArgs", {})
    model = _starting_model(stored) if base else None
    return _open(folder, export, model, data, generation, workdir)


def open_version(
    versions: Versions, number: int, workdir: Path, generation: Json, system: str | None
) -> Chat:
    """It needs no run directory."""
    if (export := ExportManifest.load(folder := versions.folder(number))) is None:
        raise UsageError(f"Version {number} is gone from {folder.uri}. Name another.")
    note(f"This is version {number}.")
    generation = generation if export.generation or export.prompts.head else _UNSCORED | generation
    return _open(folder, export, None, {"systemPrompt": system or None}, generation, workdir)


def _open(
    folder: Location,
    export: ExportManifest,
    base: Json | None,
    data: Json,
    generation: Json,
    workdir: Path,
) -> Chat:
    scored = as_published(folder, export.generation).to_json() if export.generation else {}
    spec: Json = {
        "model": base or {"uri": folder.uri},
        "data": {"input": {"uri": "-"}, **data},
        "generation": scored | generation,
    }
    run = at_the_terminal(workdir, InferenceSpec.model_validate(spec))
    if base and (folder / "adapter_config.json").is_file() and (uri := base.get("uri")):
        start = Location.of(uri, run)
        if (start / "config.json").is_file():  # or else an adapter, which is held to its own base
            ensure_base_unchanged(folder, start)
    prompts = export.prompts if base else ServedTemplate.of(folder, export.prompts).prompts
    transformers.logging.disable_progress_bar()
    with stdout_to_stderr(), waiting("Loading the model"):
        return Chat(run, prompts)


def _scored_by(stored: StoredRun) -> Json:
    """An export of an earlier release does not say."""
    evaluation = stored.record.spec.get("evaluation", {})
    is_scored = evaluation.get("metrics") or evaluation.get("custom")
    return dict(evaluation.get("generation", {})) if is_scored else _UNSCORED


def _starting_model(stored: StoredRun) -> Json:
    model, pins = stored.record.spec["model"], stored.record.pins
    if "name" in model:
        return {"name": model["name"], "revision": pins.get("modelCommit")}
    return {"uri": pins.get("startingModel") or model["uri"]}
