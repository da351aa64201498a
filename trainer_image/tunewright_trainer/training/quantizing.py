"""Has one worker quantize a job's export, with a sample of the rows that it was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from tunewright_api.run import Run
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.export.probe import ROWS
from tunewright_trainer.export.quantizing import Quantizing
from tunewright_trainer.models.inputs import image_token
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.runtime.workers import Workers
from tunewright_trainer.storage.location import Location
from tunewright_trainer.training.task import TrainingPlan

_LONGEST_ROW = 1024


def quantize_export(
    name: str, run: Run, planned: TrainingPlan, reporter: Reporter, workers: Workers
) -> None:
    """The one that the reporter names. Adds the new one to its results."""
    reporter.stage("Quantizing")
    export, chosen = reporter.results.export(merged=True), QuantizedFormat.named(name)
    assert export
    source = Location.of(str(export.model_uri), run)
    work = Quantizing(chosen, planned.directory, source, sample_of(planned, chosen))
    if not work.is_done():
        workers.map(run.spec.compute, partial(_Quantizer, work), [None], lambda _: None)
    reporter.update(quantized_model_uri=work.target.uri)


def sample_of(planned: TrainingPlan, chosen: QuantizedFormat) -> list[list[int]]:
    """With their padding they come to the tokens that the format wants, or are enough for a probe.
    A long row loses its middle, so that its answer stays. Without features, images would mislead.
    """
    train, half = planned.data.open(planned.directory / "data").train, _LONGEST_ROW // 2
    rows, longest, model = list[list[int]](), 0, planned.model_settings()
    tokens, placeholder = chosen.calibration_tokens(model), image_token(model.config)
    for at in np.random.default_rng(planned.data.seed).permutation(len(train)):
        ids = train.select(slice(at, at + 1)).sequences()[-1].input_ids
        ids = [each for each in ids if each != placeholder]
        ids = ids[:half] + ids[half:][-half:]
        longest = max(longest, len(ids))
        if len(rows) >= ROWS and longest * (len(rows) + 1) > tokens:
            break
        rows += [ids] * (len(ids) > 1)
    return rows


@dataclass(frozen=True)
class _Quantizer:
    """A `Replica` with one item to do."""

    work: Quantizing
    device: torch.device

    def ready(self) -> bool:
        return True

    def answer(self, _: object, /) -> Iterator[bool]:
        self.work.run(self.device)
        yield True
