"""Gives a run the folders that `<uri>@<alias>` and `<uri>@<version>` name, the same at each start.

The jobs then get a spec that names plain folders, and know nothing of versions.
"""

from typing import NamedTuple, TypeVar

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.spec.model import AdapterSource, AnsweringModel, BaselineModel, NamedModel
from tunewright_trainer.errors import JobError, unreadable_input
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory, stored_pin
from tunewright_trainer.storage.versions import Versions, versioned

_PIN, _TO_BEAT = "versions", "toBeat"
M = TypeVar("M", NamedModel, AnsweringModel, BaselineModel, AdapterSource)


class PinnedRun(NamedTuple):
    """A run, and the versions that it has found."""

    asked: Run
    """With its spec as it is written."""
    run: Run
    pins: dict[str, int | None]
    """By each URI as it is written. A baseline's is None if no version has its alias yet."""
    own: tuple[str, ...]
    """Those of the URIs that name the alias which the run publishes to."""

    @property
    def competes(self) -> bool:
        """Whether its baseline is what that alias names: by its URI, or as the starting model."""
        scoring = self.asked.spec.scoring
        compared = scoring and (scoring.baseline or self.asked.spec.model)
        return bool(compared and compared.uris and compared.uris[-1] in self.own)

    def save(self, directory: RunDirectory) -> None:
        directory.pin(_PIN, self.pins or None)

    def against(self, version: int | None) -> "PinnedRun":
        """With the version that its alias has moved to as the baseline."""
        return with_versions(self.asked, self.pins | {_TO_BEAT: version})


def pinned_run(run: Run) -> PinnedRun:
    """With what an earlier start has found. Nothing is written."""
    has_any = any("@" in uri for uri in run.spec.input_uris())
    return with_versions(run, stored_pin(run, _PIN) if has_any else None)


def with_versions(run: Run, pinned: dict[str, int | None] | None = None) -> PinnedRun:
    """Raises for an alias or a version that does not exist."""
    spec, pins, own = run.spec, dict(pinned or {}), list[str]()
    publish, scoring = spec.publishing, spec.scoring
    alias = publish.alias if publish else None
    target = Versions(Location.of(str(publish.uri), run)) if publish and alias else None
    of_the_alias = publish and f"{publish.uri}@{alias}"

    def folder_of(uri: str, *, is_baseline: bool) -> str | None:
        if (found := versioned(uri, run.mounts, run.base)) is None:
            return uri
        versions, name = found
        if is_own := bool(target and name == alias and versions.root.is_at(target.root)):
            own.append(uri)
        if is_own and is_baseline:
            number = pins[uri] = pins[uri] if uri in pins else versions.named_by(name)
            number = pins.get(_TO_BEAT, number)
        else:
            number = pins[uri] = pins.get(uri) or versions.find(name)
        return versions.folder(number).uri if number else None

    def resolved(model: M, *, is_baseline: bool = False) -> M | None:
        if isinstance(model, AnsweringModel) and model.adapter:
            if (adapter := resolved(model.adapter, is_baseline=is_baseline)) is None:
                return None
            model = model.replace(adapter=adapter)
        if not model.uri:
            return model
        try:
            uri = folder_of(model.uri, is_baseline=is_baseline)
        except OSError as error:
            raise unreadable_input(model.uri, error) from error
        return model.replace(uri=uri) if uri else None

    spec = spec.replace(model=resolved(spec.model))
    if own and isinstance(spec, FineTuneSpec) and spec.output.quantization:
        raise JobError(
            "SettingsInvalid",
            f"The job starts from {of_the_alias} and would move it to a quantized model, which "
            "its next run could not train. Start from the base model or from a version by its "
            f"number, with {of_the_alias} as evaluation.baseline.uri.",
        )
    if isinstance(spec, FineTuneSpec) and spec.teacher:
        spec = spec.replace(teacher=resolved(spec.teacher))
    if scoring:
        baseline = scoring.baseline
        if target and not (baseline or own) and any(gate.reads_baseline for gate in spec.gates):
            raise JobError(
                "SettingsInvalid",
                "The gates would compare with the starting model, so a model that is worse than "
                f"{alias} could replace it. Set evaluation.baseline.uri to {of_the_alias}. If "
                "the starting model is meant, name that as evaluation.baseline.",
            )
        if baseline is None and own and _TO_BEAT in pins:
            baseline = BaselineModel(uri=own[0])
        if baseline:
            baseline = resolved(baseline, is_baseline=True)
            spec = spec.replace(evaluation=scoring.replace(baseline=baseline))
    return PinnedRun(run, run.replace(spec=spec) if pins else run, pins, tuple(own))
