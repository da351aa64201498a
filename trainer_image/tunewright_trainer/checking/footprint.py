"""Estimates the memory of one training process. `benchmarks/memory.py` holds it to account."""

import logging
import re
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
from transformers import PreTrainedConfig

from tunewright_api.spec.compute import Compute
from tunewright_api.spec.training import Training
from tunewright_trainer import pretrained
from tunewright_trainer.checking.findings import Memory
from tunewright_trainer.checking.holdings import holdings
from tunewright_trainer.checking.tracing import make_traceable, peak_of_pass
from tunewright_trainer.data.tokens import Example, Indices, TokenRows
from tunewright_trainer.training.base_model import checkpoint_activations
from tunewright_trainer.training.batching import TOKEN_BUDGET, Batching, shares
from tunewright_trainer.training.methods import method_of
from tunewright_trainer.training.packing import PACKED, attention_for
from tunewright_trainer.training.schedule import Schedule
from tunewright_trainer.training.tensors import Model

log = logging.getLogger(__name__)

GIB = 1 << 30
_RUNTIME = {"cpu": 1.4, "cuda": 1.0}
"""GiB for Python and its libraries, or for the CUDA context and its workspaces."""
_SLACK = {"cpu": 0.2, "cuda": 0.1}
"""What the allocator holds on to between tensors, as a share of the activations."""
_ROWS_LOOKED_AT = 200_000
_TRACED_DEPTH = 2


@dataclass(frozen=True)
class Setup:
    training: Training
    compute: Compute
    max_length: int
    quantization: str | None = None

    @property
    def device(self) -> str:
        return "cuda" if self.compute.gpus_per_worker else "cpu"

    @property
    def precision(self) -> str:
        if self.training.precision != "auto":
            return self.training.precision
        return "fp32" if self.device == "cpu" or self.lacks_bf16 else "bf16"

    @property
    def lacks_bf16(self) -> bool:
        return bool(re.search(r"(?i)\b(T4|V100|P100)\b", self.compute.gpu_type or ""))


class Shape(NamedTuple):
    length: int
    supervised: int

    def example(self) -> Example:
        return Example(
            [0] * self.length, [False] * (self.length - self.supervised) + [True] * self.supervised
        )


class Estimator:
    def __init__(self, config: PreTrainedConfig, rows: TokenRows) -> None:
        self._config = config
        self._rows, self._sequences = rows.indices, rows.shapes()
        self._models: dict[tuple[object, ...], Model] = {}

    def estimate(self, setup: Setup, *, activations: bool = True) -> Memory:
        held = holdings(self._model(setup), setup.compute, setup.precision, setup.quantization)
        passing = self._activations(setup) if activations else None
        parts = {
            "weights": held.weights / GIB,
            "optimizer": held.optimizer / GIB,
            "runtime": _RUNTIME[setup.device] + _SLACK[setup.device] * (passing or 0),
        }
        return Memory(
            device=setup.device,
            precision=setup.precision,
            offloaded=round(held.offloaded / GIB, 2) or None,
            activations=passing and round(passing, 2),
            total=round(sum(parts.values()) + (passing or 0), 2),
            **{name: round(size, 2) for name, size in parts.items()},
        )

    def peak_of_pass(self, setup: Setup, rows: list[Example]) -> int:
        """A trace takes a fifth of a second a block, so like blocks are counted, not all traced."""

        def traced(depth: int | None) -> int:
            return peak_of_pass(self._model(setup, depth), rows, setup.precision)

        if self._config.model_type not in PACKED:
            return traced(None)
        shallow, deeper = traced(_TRACED_DEPTH), traced(_TRACED_DEPTH + 1)
        return int(shallow + (deeper - shallow) * (self._config.num_hidden_layers - _TRACED_DEPTH))

    def _activations(self, setup: Setup) -> float | None:
        passes = ([shape.example() for shape in each] for each in self._hardest_passes(setup))
        try:
            return max(self.peak_of_pass(setup, rows) for rows in passes) / GIB
        except (RuntimeError, NotImplementedError):  # its control flow depends on values
            log.debug("Cannot trace the model", exc_info=True)
            return None

    def _hardest_passes(self, setup: Setup) -> set[tuple[Shape, ...]]:
        """Of those that the job will make: the one with most tokens, and with most logits."""
        training, compute = setup.training, setup.compute
        schedule = Schedule(training, len(self._rows))
        steps = min(schedule.steps, max(1, _ROWS_LOOKED_AT // training.batch_size))
        packed = attention_for(self._config) is not None
        batching = Batching(TOKEN_BUDGET[setup.device], compute.micro_batch_size, packed)
        passes = [
            tuple(batch)
            for _, rows in islice(schedule.batches(after=0), steps)
            for shapes in [self._shapes(self._rows[rows], setup)]
            for share in shares(shapes, compute.processes)[:2]  # these get the longest rows
            for batch in batching.cut(share)
        ]
        if steps < schedule.steps:
            passes += [
                (self._shape(int(each.argmax()), setup),)
                for each in (self._sequences.lengths, self._sequences.supervised)
            ]

        def size(batch: tuple[Shape, ...]) -> tuple[int, int]:
            return batching.size(list(batch)), sum(shape.supervised for shape in batch)

        return {max(passes, key=size), max(passes, key=lambda batch: size(batch)[::-1])}

    def _shapes(self, rows: Indices, setup: Setup) -> list[Shape]:
        bounds = self._sequences.bounds
        return [self._shape(n, setup) for row in rows for n in range(bounds[row], bounds[row + 1])]

    def _shape(self, sequence: int, setup: Setup) -> Shape:
        """Under a lower maxLength than the rows were cut to, it is an upper bound."""
        length = int(self._sequences.lengths[sequence])
        supervised = int(self._sequences.supervised[sequence])
        if self._config.is_encoder_decoder:
            return Shape(min(length - supervised, setup.max_length) + supervised, supervised)
        return Shape(min(length, setup.max_length), min(supervised, setup.max_length - 1))

    def _model(self, setup: Setup, depth: int | None = None) -> Model:
        checkpointing = setup.compute.activation_checkpointing
        if (
            key := (setup.training.method, setup.precision, checkpointing, depth)
        ) not in self._models:
            method, config = method_of(setup.training), deepcopy(self._config)
            if depth:
                config.num_hidden_layers = depth
            base = pretrained.skeleton(
                config, method.base_dtype(setup.precision), attention_for(config)
            )
            if checkpointing:
                checkpoint_activations(base)
            with torch.device("meta"):
                self._models[key] = method.attach(base, "", None).train()
            make_traceable(self._models[key])
        return self._models[key]
