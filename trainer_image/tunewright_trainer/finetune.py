"""The driver's side of a FineTuneJob. Whatever can fail cheaply comes before any weights."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from tunewright_api.finetune import FineTuneResults, FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.status import Results, shorten
from tunewright_trainer import cluster, hardware, inputs
from tunewright_trainer.data.prepare import Preparation
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.driver import Connect
from tunewright_trainer.inheritance import Inheritance
from tunewright_trainer.pretrained import Pretrained
from tunewright_trainer.reporting import Reporter
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source
from tunewright_trainer.tracking import tracking
from tunewright_trainer.training import rehearsal
from tunewright_trainer.training.checkpoints import Checkpoints, Sharding
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.task import Plan

log = logging.getLogger(__name__)


def fine_tune(run: Run, directory: RunDirectory, reporter: Reporter, connect: Connect) -> Results:
    training = cast(FineTuneSpec, run.spec).training

    def relay(news: FineTuneResults) -> None:
        known = {name: value for name, value in news if value is not None}
        reporter.update(**known, mlflow=mlflow_state())
        step = news.progress.completed if news.progress else 0
        if news.checkpoint_uri or step % training.log_every_steps == 0:
            log.info("%s", news.describe())

    with ExitStack() as stack:
        start_ray = cache(lambda: stack.enter_context(connect()))
        planned, inheritance = plan(run, directory, reporter, start_ray)
        mlflow_state = stack.enter_context(
            tracking(run, directory, lambda: cast(FineTuneResults, reporter.results))
        )
        reporter.stage("LoadingModel")
        start_ray()
        from tunewright_trainer.training.launch import launch  # imports Ray, so after its start

        cluster.on_each_node(directory.ensure_shared)
        wanted = directory.pinned("precision") or training.precision
        precision = directory.pin("precision", hardware.choose_precision(wanted, planned.compute))
        if inheritance:
            cluster.on_one_node(partial(inheritance.complete, directory, precision))
        launch(planned.on(cluster.on_each_node(planned.source.fetch_weights)[0], precision), relay)
    reporter.update(mlflow=mlflow_state())
    reporter.stage("Done")
    return reporter.results


def plan(
    run: Run, directory: RunDirectory, reporter: Reporter, start_ray: Callable[[], object] | None
) -> tuple[Plan, Inheritance | None]:
    """All that can be checked and settled without weights. Only large data needs Ray for it."""
    spec = cast(FineTuneSpec, run.spec)
    rehearsal.with_libraries(spec)
    checkpoints = Checkpoints(directory)
    latest = checkpoints.latest()
    fingerprints = inputs.fingerprints(run, directory.pinned("inputs") if latest else None)
    if latest:
        checkpoints.open(latest, Sharding.of(spec.compute))
        inputs.ensure_unchanged(directory.pinned("inputs"), fingerprints)
    elif directory.pinned("inputs") != fingerprints:  # nothing is learnt yet, so it can be mended
        (directory / "data").remove()
        (directory / "base").remove()
        directory.pin("inputs", fingerprints)
    source, settings = _pin_model(Source.of(spec.model, run, fingerprints), directory)
    if inheritance := Inheritance.of(source, settings, run):
        source = inheritance.prepare(directory)
        settings = source.fetch_settings()
    model = Pretrained.of(settings, source.name)
    rehearsal.with_model(spec, model)

    reporter.stage("PreparingData")
    if (data := PreparedData.of_whole(directory / "data")) is None:
        preparation = Preparation.of(run, spec.data, model, fingerprints)
        data = _store(preparation, spec.training.seed, directory, start_ray)
    rehearsal.with_rows(spec.training, data.summary)
    steps = Schedule(spec.training, data.summary.train_rows).steps
    log.info("Rows: %s. Steps: %d.", data.summary.to_json(), steps)
    reporter.update(data=data.summary)

    if latest:
        log.info("Resuming from %s", latest)
        reporter.update(checkpoint_uri=checkpoints.location(latest).uri)
    options = spec.model.quantization, spec.output.merge
    return Plan(spec.training, spec.compute, directory, data, source, latest, *options), inheritance


def _store(
    preparation: Preparation,
    seed: int,
    directory: RunDirectory,
    start_ray: Callable[[], object] | None,
) -> PreparedData:
    for role, feed in preparation.feeds.items():
        if skipped := feed.listing.skipped:
            log.info("Not read in data.%s: %s", role, shorten(", ".join(skipped)))
    with TemporaryDirectory() as scratch:
        data = preparation.write(Path(scratch), seed, start_ray).but(token=directory.token)
        directory.ensure_current()
        return data.publish(Path(scratch), directory / "data")


def _pin_model(source: Source, directory: RunDirectory) -> tuple[Source, Path]:
    """A branch on the Hub can move between attempts, and even between two nodes' downloads."""
    if source.folder:
        return source, source.fetch_settings()
    source = replace(source, version=directory.pinned("modelCommit") or source.version)
    settings = source.fetch_settings()
    return replace(source, version=directory.pin("modelCommit", settings.name)), settings
