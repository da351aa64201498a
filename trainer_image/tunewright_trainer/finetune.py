"""The driver's side of a FineTuneJob. Whatever can fail cheaply comes before any weights."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import cast

from tunewright_api.finetune import FineTuneResults, FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.status import Results
from tunewright_trainer import cluster, hardware, inputs, pretrained
from tunewright_trainer.data.prepare import prepare
from tunewright_trainer.driver import Connect
from tunewright_trainer.reporting import Reporter
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source
from tunewright_trainer.training import adapter
from tunewright_trainer.training.checkpoints import Checkpoints
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.task import Plan

log = logging.getLogger(__name__)


def fine_tune(run: Run, directory: RunDirectory, reporter: Reporter, connect: Connect) -> Results:
    planned = plan(run, directory, reporter)
    training = planned.training

    def relay(news: FineTuneResults) -> None:
        reporter.update(**{name: value for name, value in news if value is not None})
        step = news.progress.completed if news.progress else 0
        if news.checkpoint_uri or step % training.log_every_steps == 0:
            log.info("%s", news.describe())

    reporter.stage("LoadingModel")
    with connect():
        from tunewright_trainer.training.launch import launch  # imports Ray, so after `connect`

        cluster.on_each_node(directory.ensure_shared)
        wanted = directory.pinned("precision") or training.precision
        precision = directory.pin("precision", hardware.choose_precision(wanted, planned.compute))
        launch(planned.on(cluster.on_each_node(planned.source.fetch_weights)[0], precision), relay)
    reporter.stage("Done")
    return reporter.results


def plan(run: Run, directory: RunDirectory, reporter: Reporter) -> Plan:
    """All that can be checked and settled without Ray."""
    spec = cast(FineTuneSpec, run.spec)
    fingerprints = inputs.fingerprints(run)
    checkpoints = Checkpoints(directory)
    if latest := checkpoints.latest():
        inputs.ensure_unchanged(directory.pinned("inputs"), fingerprints)
    elif directory.pinned("inputs") != fingerprints:  # nothing is learnt yet, so it can be mended
        (directory / "data").remove()
        directory.pin("inputs", fingerprints)
    source, settings = _pin_model(Source.of(spec.model, run, fingerprints), directory)
    config = pretrained.load_config(settings, source.name)
    adapter.rehearse(spec.training.lora, pretrained.skeleton(config))

    reporter.stage("PreparingData")
    data = prepare(run, spec, directory, settings, config)
    steps = Schedule(spec.training, data.summary.train_rows).steps
    log.info("Rows: %s. Steps: %d.", data.summary.to_json(), steps)
    reporter.update(data=data.summary)

    if latest:
        log.info("Resuming from %s", latest)
        reporter.update(checkpoint_uri=checkpoints.location(latest).uri)
    return Plan(spec.training, spec.compute, directory, data, source, latest)


def _pin_model(source: Source, directory: RunDirectory) -> tuple[Source, Path]:
    """A branch on the Hub can move between attempts, and even between two nodes' downloads."""
    if source.folder:
        return source, source.fetch_settings()
    source = replace(source, version=directory.pinned("modelCommit") or source.version)
    settings = source.fetch_settings()
    return replace(source, version=directory.pin("modelCommit", settings.name)), settings
