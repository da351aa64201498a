"""Estimates the memory of one training process, and finds the least change that makes it fit.

`benchmarks/memory.py` compares the estimate with measurements.
"""

import logging
import math
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations, islice
from typing import NamedTuple

import torch
from transformers import PreTrainedConfig
from transformers.pytorch_utils import Conv1D

from tunewright_api.spec.compute import Compute
from tunewright_api.spec.training import Training
from tunewright_trainer.data.examples import Indices, TokenRows, TokenSequence
from tunewright_trainer.errors import JobError
from tunewright_trainer.jobs.check.findings import Memory
from tunewright_trainer.jobs.check.tracing import make_traceable, peak_of_microbatch
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.added_tokens import AddedTokens
from tunewright_trainer.models.loading import blocks_of, enable_activation_checkpointing
from tunewright_trainer.models.methods import Trainable, method_of
from tunewright_trainer.models.probing import enable_fast_paths, fast_paths
from tunewright_trainer.models.tensors import DTYPES, Model
from tunewright_trainer.training.batching import TOKEN_BUDGET, Batching, split_across_ranks
from tunewright_trainer.training.schedule import Schedule

log = logging.getLogger(__name__)

GIB = 1 << 30
_RUNTIME = {"cpu": 1.4, "cuda": 1.0}
"""GiB for Python and its libraries, or for the CUDA context and its workspaces."""
_SLACK = {"cpu": 0.2, "cuda": 0.1}
"""What the allocator holds on to between tensors, as a share of the activations."""
_ROWS_LOOKED_AT = 200_000
_TRACED_DEPTH = 2

_NF4_BYTES = 4.127 / 8
"""For each weight, with its share of the scales."""

# In GiB, for the labels that do not state a size. Where a card has several, the smallest.
_GPU_MEMORY = {
    "T4": 15, "V100": 16, "A10": 22.5, "A10G": 22.5, "L4": 22.5, "A30": 24, "3090": 24, "4090": 24,
    "5090": 32, "A100": 40, "A40": 45, "L40": 45, "L40S": 45, "A6000": 48, "H100": 80, "H200": 140,
    "A5000": 24, "B200": 179,
}  # fmt: skip
_FOR_RAY_HEAD, _FOR_RAY_WORKER = 2, 0.5
"""GiB of a pod that Ray and the driver take. A job on one worker shares its pod with the head."""
_SHORTEST_ADVISED = 256


@dataclass(frozen=True)
class MemorySettings:
    """The settings that memory use depends on."""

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


class SequenceShape(NamedTuple):
    """A sequence's numbers of tokens, without their values."""

    length: int
    supervised: int

    def example(self) -> TokenSequence:
        return TokenSequence(
            [0] * self.length, [False] * (self.length - self.supervised) + [True] * self.supervised
        )


class MemoryEstimator:
    """Estimates peak memory for one model and data set, under any settings."""

    def __init__(
        self, config: PreTrainedConfig, rows: TokenRows, tokens: AddedTokens | None = None
    ) -> None:
        self._config, self._trainable = config, Trainable(tokens) if tokens else Trainable()
        self._rows, self._sequences = rows.indices, rows.shapes()
        self._models: dict[tuple[object, ...], Model] = {}
        self._peaks: dict[tuple[object, ...], int] = {}

    def estimate(self, setup: MemorySettings, *, activations: bool = True) -> Memory:
        held = static_memory(self.model(setup), setup.compute, setup.precision, setup.quantization)
        peak = self._activations(setup) if activations else None
        parts = {
            "weights": held.weights / GIB,
            "optimizer": held.optimizer / GIB,
            "runtime": _RUNTIME[setup.device] + _SLACK[setup.device] * (peak or 0),
        }
        return Memory(
            device=setup.device,
            precision=setup.precision,
            offloaded=round(held.offloaded / GIB, 2) or None,
            activations=peak and round(peak, 2),
            total=round(sum(parts.values()) + (peak or 0), 2),
            **{name: round(size, 2) for name, size in parts.items()},
        )

    def peak_of_microbatch(self, setup: MemorySettings, rows: list[TokenSequence]) -> int:
        """A trace takes a fifth of a second a block, so like blocks are counted, not all traced."""

        def traced(depth: int | None) -> int:
            model = self.model(setup, depth, traceable=True)
            return peak_of_microbatch(model, rows, setup.precision)

        depth = self._config.get_text_config().num_hidden_layers
        if depth <= _TRACED_DEPTH or not self._has_like_blocks(setup):
            return traced(None)
        shallow, deeper = traced(_TRACED_DEPTH), traced(_TRACED_DEPTH + 1)
        return int(shallow + (deeper - shallow) * (depth - _TRACED_DEPTH))

    def _has_like_blocks(self, setup: MemorySettings) -> bool:
        shapes = {
            tuple(w.shape for w in block.parameters()) for block in blocks_of(self.model(setup))
        }
        return len(shapes) == 1 and not fast_paths(self._config).against_packing

    def _activations(self, setup: MemorySettings) -> float | None:
        try:
            return max(self._peak(setup, each) for each in self._largest_microbatches(setup)) / GIB
        except (RuntimeError, NotImplementedError):  # its control flow depends on values
            log.debug("Cannot trace the model", exc_info=True)
            return None

    def _peak(self, setup: MemorySettings, shapes: tuple[SequenceShape, ...]) -> int:
        """Most settings that are tried for the advice leave the trace as it is."""
        key = setup.training.method, setup.precision, setup.compute.activation_checkpointing, shapes
        if key not in self._peaks:
            self._peaks[key] = self.peak_of_microbatch(setup, [each.example() for each in shapes])
        return self._peaks[key]

    def _largest_microbatches(self, setup: MemorySettings) -> set[tuple[SequenceShape, ...]]:
        """Of those that the job will make: the one with most tokens, and with most logits."""
        training, compute = setup.training, setup.compute
        schedule = Schedule(training, len(self._rows))
        steps = min(schedule.steps, max(1, _ROWS_LOOKED_AT // training.batch_size))
        packed = not fast_paths(self._config).against_packing
        batching = Batching(TOKEN_BUDGET[setup.device], compute.micro_batch_size, packed)
        batches = [
            tuple(batch)
            for _, rows in islice(schedule.batches(after=0), steps)
            for shapes in [self._shapes(self._rows[rows], setup)]
            # The first two ranks get the longest rows.
            for share in split_across_ranks(shapes, compute.processes)[:2]
            for batch in batching.cut(share)
        ]
        if steps < schedule.steps:
            batches += [
                (self._shape(int(each.argmax()), setup),)
                for each in (self._sequences.lengths, self._sequences.supervised)
            ]

        def size(batch: tuple[SequenceShape, ...]) -> tuple[int, int]:
            return batching.size(list(batch)), sum(shape.supervised for shape in batch)

        return {max(batches, key=size), max(batches, key=lambda batch: size(batch)[::-1])}

    def _shapes(self, rows: Indices, setup: MemorySettings) -> list[SequenceShape]:
        bounds = self._sequences.bounds
        return [self._shape(n, setup) for row in rows for n in range(bounds[row], bounds[row + 1])]

    def _shape(self, sequence: int, setup: MemorySettings) -> SequenceShape:
        """Under a lower maxLength than the rows were cut to, it is an upper bound."""
        length = int(self._sequences.lengths[sequence])
        supervised = int(self._sequences.supervised[sequence])
        if self._config.is_encoder_decoder:
            return SequenceShape(
                min(length - supervised, setup.max_length) + supervised, supervised
            )
        return SequenceShape(min(length, setup.max_length), min(supervised, setup.max_length - 1))

    def model(
        self, setup: MemorySettings, depth: int | None = None, *, traceable: bool = False
    ) -> Model:
        checkpointing = traceable and setup.compute.activation_checkpointing
        key = setup.training.method, setup.precision, checkpointing, depth, traceable
        if key not in self._models:
            method, config = method_of(setup.training), deepcopy(self._config)
            if depth:
                config.num_hidden_layers = depth
            base = pretrained.skeleton(config, method.base_dtype(setup.precision))
            enable_fast_paths(base, fast_paths(self._config))
            if checkpointing:
                enable_activation_checkpointing(base)
            with torch.device("meta"):
                self._models[key] = method.attach(base, "", None, self._trainable).train()
            if traceable:
                make_traceable(self._models[key])
        return self._models[key]


class StaticMemory(NamedTuple):
    """In bytes."""

    weights: float
    optimizer: float
    """With the gradients."""
    offloaded: float


def static_memory(
    model: Model, compute: Compute, precision: str, quantization: str | None
) -> StaticMemory:
    def shared(size: float, from_stage: int) -> float:
        return size / compute.processes if compute.stage >= from_stage else size

    every, width = list(model.parameters()), DTYPES[precision].itemsize
    trained = sum(weight.numel() for weight in every if weight.requires_grad)
    weights: float = sum(weight.nbytes for weight in every)
    gradients, state = 4.0 * trained, 8.0 * trained  # AdamW has two moments
    if quantization:
        weights -= sum(w.nbytes - w.numel() * _NF4_BYTES for w in _quantizable(model))
    if compute.strategy == "deepspeed":
        # It computes on a copy of the weights, and steps with an fp32 copy of the gradients.
        weights = width * sum(weight.numel() for weight in every)
        gradients, state = width * trained, 16 * trained

    weights, gradients, state = shared(weights, 3), shared(gradients, 2), shared(state, 1)
    offloaded = 0.0
    if compute.gpus_per_worker and compute.offload.parameters:
        offloaded, weights = weights, 0
    if compute.gpus_per_worker and compute.offload.optimizer:
        offloaded, state = offloaded + state, 0
        if compute.stage >= 2:
            offloaded, gradients = offloaded + gradients, 0
    if compute.stage == 3:
        gathered = _gathered(model)
        weights += width * sum(weight.numel() for weight in gathered)
        gradients += 4 * sum(weight.numel() for weight in gathered if weight.requires_grad)
    return StaticMemory(weights, gradients + state, offloaded)


def _gathered(model: Model) -> list[torch.Tensor]:
    """What is whole at one time: all outside the blocks, one block, and the next on its way."""
    blocks = [list(block.parameters()) for block in blocks_of(model)]
    inside = {id(weight) for block in blocks for weight in block}
    largest = max(blocks, key=lambda block: sum(weight.numel() for weight in block), default=[])
    return [w for w in model.parameters() if id(w) not in inside] + 2 * largest


def _quantizable(model: Model) -> list[torch.Tensor]:
    head = model.get_output_embeddings()
    layers = (
        m for m in model.modules() if isinstance(m, torch.nn.Linear | Conv1D) and m is not head
    )
    return [layer.weight for layer in layers if not layer.weight.requires_grad]


Change = tuple[str, Callable[[MemorySettings], MemorySettings]]


def assess_memory(
    estimator: MemoryEstimator, setup: MemorySettings, gpu_memory: float | None
) -> Memory:
    """With `gpu_memory`, a job that asks for no GPU is assessed as if it asked for one."""
    if gpu_memory and setup.device == "cpu":
        setup = _compute(gpus_per_worker=1)(setup)
    compute, on_gpu = setup.compute, setup.device == "cuda"
    if setup.precision == "bf16" and setup.lacks_bf16:
        message = f"{compute.gpu_type} has no bf16. Remove training.precision, or choose another."
        raise JobError("PrecisionUnsupported", message)
    for_ray = _FOR_RAY_HEAD if compute.workers == 1 else _FOR_RAY_WORKER
    own = _gpu_memory(compute) if on_gpu else gibibytes(compute.worker_memory) - for_ray
    available = gpu_memory or own
    memory = estimator.estimate(setup)
    if available is None:
        cause = (
            f"The size of {compute.gpu_type} is not known"
            if compute.gpu_type
            else "There is no compute.gpuType"
        )
        return memory.but(advice=f"{cause}, so pass --gpu-memory to see if it fits.")
    memory = memory.but(available=round(max(0, available), 2))
    if memory.total <= available:
        return memory.but(fits=None if memory.activations is None else True)
    if on_gpu:
        more = "; under ddp, more do not help" if compute.strategy == "ddp" else ", or more of them"
        advice = f"use GPUs with {math.ceil(memory.total)} GiB each{more}"
    else:
        advice = f"set compute.memory to {math.ceil(memory.total + for_ray)}Gi"
    if found := _least_change(estimator, setup, available):
        advice = f"{found}; or {advice}"
    return memory.but(fits=False, advice=f"To fit, {advice}.")


def _least_change(
    estimator: MemoryEstimator, setup: MemorySettings, available: float
) -> str | None:
    for changes in _options(setup):
        changed = reduce(lambda so_far, change: change[1](so_far), changes, setup)
        if estimator.estimate(changed, activations=False).total > available:
            continue  # which spares the trace
        if (total := estimator.estimate(changed).total) <= available:
            return f"set {' and '.join(text for text, _ in changes)} ({total:.1f} GiB)"
    return None


def _options(setup: MemorySettings) -> Iterator[tuple[Change, ...]]:
    """First what leaves the result alone, then another method, and shorter rows last."""
    harmless: list[Change] = []
    if not setup.compute.activation_checkpointing:
        harmless.append(
            ("compute.activationCheckpointing: true", _compute(activation_checkpointing=True))
        )
    if setup.precision == "fp32" and setup.device == "cuda" and not setup.lacks_bf16:
        harmless.append(("training.precision: bf16", _training(precision="bf16")))
    if setup.compute.stage < 3 and setup.compute.processes > 1 and not setup.quantization:
        if setup.compute.strategy == "ddp":
            harmless.append(("compute.strategy: fsdp", _compute(strategy="fsdp")))
        else:
            harmless.append(("compute.zeroStage: 3", _compute(zero_stage=3)))
    lora = [("training.method: lora", _training(method="lora"))] * (setup.training.method == "full")
    for method in [[], lora] if lora else [[]]:
        for count in range(0 if method else 1, len(harmless) + 1):
            yield from ((*method, *some) for some in combinations(harmless, count))

    last = (*lora, *harmless, ("compute.microBatchSize: 1", _compute(micro_batch_size=1)))
    yield last
    if setup.device == "cuda" and setup.compute.strategy == "ddp" and not setup.quantization:
        kept = [change for change in last if "strategy" not in change[0]]
        last = (*kept, ("model.quantization: nf4", partial(replace, quantization="nf4")))
        yield last
    length = setup.max_length // 2
    while length >= _SHORTEST_ADVISED:
        yield (*last, (f"data.maxLength: {length}", partial(replace, max_length=length)))
        length //= 2


def _training(**changes: object) -> Callable[[MemorySettings], MemorySettings]:
    return lambda setup: replace(setup, training=setup.training.but(**changes))


def _compute(**changes: object) -> Callable[[MemorySettings], MemorySettings]:
    return lambda setup: replace(setup, compute=setup.compute.but(**changes))


def _gpu_memory(compute: Compute) -> float | None:
    label = f"{compute.gpu_type or ''}-{compute.gpu_resource or ''}".upper()
    if stated := re.findall(r"(\d+)GB", label):
        return float(stated[-1])  # a MIG slice comes after its card
    return next(
        (_GPU_MEMORY[word] for word in re.split("[-_.]", label) if word in _GPU_MEMORY), None
    )


def gibibytes(size: str) -> float:
    number, unit, binary = re.split("([MGT])", size)
    return round(
        float(number) * math.pow(1024 if binary else 1000, "KMGT".index(unit) + 1) / GIB, 2
    )
