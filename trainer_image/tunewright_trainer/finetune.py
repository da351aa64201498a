"""The driver's side of a FineTuneJob. Whatever can fail cheaply comes before any weights."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import cast

from tunewright_api.finetune import FineTuneResults, FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.status import Progress, Results
from tunewright_trainer import cluster, hardware, inputs, pretrained
from tunewright_trainer.data.prepare import prepare
from tunewright_trainer.driver import Connect
from tunewright_trainer.reporting import Reporter
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source
from tunewright_trainer.training import adapter
from tunewright_trainer.training.checkpoints import Checkpoints
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.task import Task

log = logging.getLogger(__name__)


def fine_tune(run: Run, directory: RunDirectory, reporter: Reporter, connect: Connect) -> Results:
    spec = cast(FineTuneSpec, run.spec)
    fingerprints = inputs.fingerprints(run)
    inputs.ensure_unchanged(directory.pinned("inputs"), fingerprints)
    source, settings = _pin_model(Source.of(spec.model, run, fingerprints), directory)
    config = pretrained.load_config(settings, source.name)
    adapter.check_targets(spec.training.lora, pretrained.skeleton(config))

    reporter.stage("PreparingData")
    data = prepare(run, spec, directory, settings, config, fingerprints)
    steps = Schedule(spec.training, data.summary.train_rows).steps
    log.info("Rows: %s. Steps: %d.", data.summary.to_json(), steps)
    reporter.update(data=data.summary)

    checkpoints = Checkpoints(directory)
    if latest := checkpoints.latest():
        log.info("Resuming from %s", latest)
        reporter.update(checkpoint_uri=checkpoints.location(latest).uri)

    reporter.stage("LoadingModel")
    with connect():
        from tunewright_trainer.training.launch import launch  # imports Ray, so after `connect`

        cluster.on_each_node(directory.ensure_shared)
        wanted = directory.pinned("precision") or spec.training.precision
        precision = directory.pin("precision", hardware.choose_precision(wanted, spec.compute))
        folder = cluster.on_each_node(source.fetch_weights)[0]

        def relay(news: FineTuneResults) -> None:
            reporter.update(**{name: value for name, value in news if value is not None})
            if news.checkpoint_uri or (news.progress and news.progress.completed % every == 0):
                log.info("%s", news.describe())

        every = spec.training.log_every_steps
        task = Task(spec.training, spec.compute, directory, data, source, folder, precision, latest)
        launch(task, relay)
    return reporter.results.but(progress=Progress.of("Done", steps, steps, eta=0))


def _pin_model(source: Source, directory: RunDirectory) -> tuple[Source, Path]:
    """A branch on the Hub can move between attempts, and even between two nodes' downloads."""
    if source.folder:
        return source, source.fetch_settings()
    source = replace(source, version=directory.pinned("modelCommit") or source.version)
    settings = source.fetch_settings()
    return replace(source, version=directory.pin("modelCommit", settings.name)), settings
