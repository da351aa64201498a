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
    rows = _sample(planned, chosen.calibration_tokens(planned.model_settings()))
    work = Quantizing(chosen, planned.directory, Location.of(str(export.model_uri), run), rows)
    if not work.is_done():
        gpus = min(1, planned.compute.gpus_per_worker)
        compute = planned.compute.replace(workers=1, gpus_per_worker=gpus)
        workers.map(compute, partial(_Quantizer, work), [None], lambda _: None)
    reporter.update(quantized_model_uri=work.target.uri)


def _sample(planned: TrainingPlan, tokens: int) -> list[list[int]]:
    """With their padding they come to that many tokens, but there are enough for a probe. A long
    row loses its middle, so that its answer stays. Without its features, an image would mislead."""
    train, half = planned.data.open(planned.directory / "data").train, _LONGEST_ROW // 2
    rows, longest = list[list[int]](), 0
    placeholder = getattr(planned.model_settings().config, "image_token_id", None)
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
