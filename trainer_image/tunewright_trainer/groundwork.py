"""What every job that trains settles before it loads weights: its inputs, model and rows."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_api.status import shorten
from tunewright_trainer import cluster, inputs
from tunewright_trainer.data.prepare import Preparation
from tunewright_trainer.data.prepared import PreparedData
from tunewright_trainer.inheritance import Inheritance
from tunewright_trainer.pretrained import Pretrained
from tunewright_trainer.rundir import RunDirectory
from tunewright_trainer.sources import Source
from tunewright_trainer.training.task import Plan, Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Groundwork:
    run: Run
    directory: RunDirectory
    fingerprints: dict[str, str]
    source: Source
    model: Pretrained
    inheritance: Inheritance | None
    begun: bool
    """Whether the run has stored any work."""

    @classmethod
    def lay(cls, run: Run, directory: RunDirectory, *, begun: bool) -> "Groundwork":
        fingerprints = inputs.pin(run, directory, begun=begun)
        named = Source.of(cast(FineTuneSpec, run.spec).model, run, fingerprints)
        source, settings = inputs.pin_model(named, directory)
        if inheritance := Inheritance.of(source, settings, run):
            source = inheritance.prepare(directory)
            settings = source.fetch_settings()
        model = Pretrained.of(settings, source.name)
        return cls(run, directory, fingerprints, source, model, inheritance, begun)

    def plan(self, start_ray: Callable[[], object] | None, resume_from: str | None = None) -> Plan:
        """Tokenizes the data, unless an earlier start has. Only large data needs Ray for that."""
        spec = cast(FineTuneSpec, self.run.spec)
        data = PreparedData.of_whole(self.directory / "data") or self._prepare(spec, start_ray)
        return Plan(
            training=spec.training,
            compute=spec.compute,
            directory=self.directory,
            data=data,
            source=self.source,
            resume_from=resume_from,
            quantization=spec.model.quantization,
            merge=spec.output.merge,
        )

    def _prepare(self, spec: FineTuneSpec, start_ray: Callable[[], object] | None) -> PreparedData:
        preparation = Preparation.of(self.run, spec.data, self.model, self.fingerprints)
        for role, feed in preparation.feeds.items():
            if skipped := feed.listing.skipped:
                log.info("Not read in data.%s: %s", role, shorten(", ".join(skipped)))
        as_format_1 = self.begun and self.directory.format_version == 1
        with TemporaryDirectory() as scratch:
            seed = spec.training.seed
            data = preparation.write(Path(scratch), seed, start_ray, as_format_1=as_format_1)
            self.directory.ensure_current()
            if not as_format_1:
                self.directory.upgrade()
            data = data.but(token=self.directory.token)
            return data.publish(Path(scratch), self.directory / "data")


def on_workers(planned: Plan, inheritance: Inheritance | None, precision: str) -> Task:
    """Brings the weights to each node that has shown that it shares the run directory."""
    directory, source = planned.directory, planned.source

    def fetch() -> Path:  # one task for both, as each costs a new process
        directory.ensure_shared()
        return source.fetch_weights()

    if inheritance:
        cluster.on_each_node(directory.ensure_shared)
        cluster.on_one_node(partial(inheritance.complete, directory, precision))
    return planned.on(cluster.on_each_node(fetch)[0], precision)
