"""The driver's side of `publish`: a check before any training, and the last step of the job.

Each target knows whether it has this run's model.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from importlib.util import find_spec
from typing import cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.report import Retry
from tunewright_api.run import Run
from tunewright_api.spec.publish import VERSION, Published
from tunewright_api.status import PUBLISHING, JobWarning, Results, bounded
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.scored_inputs import content_of_model
from tunewright_trainer.models.adapter_base import ensure_base_unchanged
from tunewright_trainer.publishing.folder import FolderTarget
from tunewright_trainer.publishing.mlflow_registry import RegistryTarget
from tunewright_trainer.publishing.problems import noting, raise_worst
from tunewright_trainer.publishing.target import Origin, PublishedExports, Target, registry_login
from tunewright_trainer.publishing.versioning import Versioning
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.exports import ensure_whole
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import PUBLISHED, RunDirectory
from tunewright_trainer.storage.versions import Versions, versioned

log = logging.getLogger(__name__)


def check_targets(run: Run, directory: RunDirectory, versioning: Versioning | None) -> None:
    """An outage does not hold up a run that has stored work, and so has passed this before."""
    _ensure_not_a_version(run)
    has_begun = any((directory / name).children() for name in ("checkpoints", "trials"))
    problems: list[JobError] = []
    origin = Origin.of(run) if versioning else PublishedExports.origin(run)
    for field, target in _targets(run, origin, versioning.check() if versioning else None):
        if not (versioning and field == "uri"):  # another job may take that number at any time
            with _noting(problems, field, target):
                target.check()
    if has_begun:
        problems = [each for each in problems if each.failure.retry is Retry.NEVER]
    raise_worst(problems, f"This was checked before training. After the fix, {run.how_to_retry}.")


def publish(
    run: Run, results: Results, reporter: Reporter, versioning: Versioning | None
) -> Results:
    """To every target that takes it, also if another fails. An alias moves only if all have."""
    model = results.model
    assert model
    _ensure_not_a_version(run)
    export = Location.of(str(model.model_uri), run)
    reporter.update(**results.at_stage(PUBLISHING).known())
    ensure_whole(export.parent, results.to_json(), hashing=True)
    if base := model.base_model_uri:
        # Publishing needs no base, but must not send out an adapter that names a wrong one.
        if export.name == "model" and (Location.of(base, run) / "config.json").is_file():
            ensure_base_unchanged(export, Location.of(base, run))
        caveat = f"The published adapter loads only together with {base}, which is not on the Hub."
        fix = "To publish a model that stands alone, set output.merge."
        warning = JobWarning.of("BaseNotPublished", f"{caveat} {fix}")
        results = results.replace(warnings=bounded([*(results.warnings or ()), warning]))
        reporter.update(warnings=results.warnings)
    if versioning:
        origin, number = versioning.take_number(results)
    else:
        origin, number = PublishedExports.origin(run, content_of_model(export)), None
    published, problems = Published(), list[JobError]()
    for field, target in _targets(run, origin, number):
        with _noting(problems, field, target):
            published = published.replace(**{field: target.publish(export)})
            log.info("Published to %s", target.name)
            reporter.update(published=published)
    if versioning and number and published.uri:
        reporter.update(published=(published := published.replace(version=number)))
        versioning.record(number, results, published)
        if not problems:
            published = versioning.move_alias(number, results, published)
            reporter.update(published=published)
            problems = versioning.follow()
    with suppress(OSError):  # only `tunewright report` reads it
        (Location.of(run.uri, run) / PUBLISHED).write(json.dumps(published.to_json()).encode())
    raise_worst(problems, f"The result is kept. To publish what is left, {run.how_to_retry}.")
    return results.replace(published=published)


def _ensure_not_a_version(run: Run) -> None:
    """`<uri>@<alias>` names a model to read. As a target it would be a folder beside `<uri>`."""
    uri = cast(FineTuneSpec, run.spec).publish.uri
    with suppress(OSError):  # the target reports that
        if uri and (found := versioned(uri, run.mounts, run.base)) and found[0].records.numbers():
            fix = f"To add one, set publish.uri to {found[0].root.uri}, and set publish.alias."
            raise JobError("PublishConflict", f"publish.uri: {uri} names a version. {fix}")


def _targets(run: Run, origin: Origin, number: int | None) -> Iterator[tuple[str, Target]]:
    """By their fields. MLflow is last, since moving its alias may start a deployment."""
    spec = cast(FineTuneSpec, run.spec)
    if uri := spec.publish.uri:
        folder = Location.of(uri, run)
        yield "uri", FolderTarget(Versions(folder).folder(number) if number else folder, origin)
    if oci := spec.publish.oci:
        from tunewright_trainer.publishing.oci import ImageTarget

        oci = oci.replace(ref=oci.ref.replace(VERSION, str(number)))
        yield "oci", ImageTarget(oci, registry_login(run), origin)
    if hub := spec.publish.hub:
        from tunewright_trainer.publishing.hub import RepoTarget

        if number:
            hub = hub.replace(tag=(hub.tag or f"v{VERSION}").replace(VERSION, str(number)))
        yield "hub", RepoTarget(hub, origin)
    if (model := spec.publish.mlflow) and (server := spec.tracking.mlflow):
        if not find_spec("mlflow"):
            message = "publish.mlflow needs mlflow. Install tunewright[mlflow], or use our image."
            raise JobError("LibraryMissing", message)
        yield "mlflow", RegistryTarget(model, server, run, origin)


def _noting(problems: list[JobError], field: str, target: Target) -> AbstractContextManager[None]:
    return noting(problems, f"publish.{field}: cannot publish to {target.name}.", target.access)
