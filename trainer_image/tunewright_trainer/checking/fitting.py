"""Holds an estimate against the hardware, and looks for the least change that makes a job fit."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations

from tunewright_api.spec.compute import Compute
from tunewright_trainer.checking.findings import Memory
from tunewright_trainer.checking.footprint import GIB, Estimator, Setup
from tunewright_trainer.errors import JobError

# In GiB, for the labels that do not state a size. Where a card has several, the smallest.
_CARDS = {
    "T4": 15, "V100": 16, "A10": 22.5, "A10G": 22.5, "L4": 22.5, "A30": 24, "3090": 24, "4090": 24,
    "5090": 32, "A100": 40, "A40": 45, "L40": 45, "L40S": 45, "A6000": 48, "H100": 80, "H200": 140,
    "A5000": 24, "B200": 179,
}  # fmt: skip
_FOR_RAY_HEAD, _FOR_RAY_WORKER = 2, 0.5
"""GiB of a pod that Ray and the driver take. A job on one worker shares its pod with the head."""
_SHORTEST_ADVISED = 256

Change = tuple[str, Callable[[Setup], Setup]]


def assess(estimator: Estimator, setup: Setup, gpu_memory: float | None) -> Memory:
    """With `gpu_memory`, a job that asks for no GPU is assessed as if it asked for one."""
    if gpu_memory and setup.device == "cpu":
        setup = _compute(gpus_per_worker=1)(setup)
    compute, on_gpu = setup.compute, setup.device == "cuda"
    if setup.precision == "bf16" and setup.lacks_bf16:
        message = f"{compute.gpu_type} has no bf16. Remove training.precision, or choose another."
        raise JobError("PrecisionUnsupported", message)
    for_ray = _FOR_RAY_HEAD if compute.workers == 1 else _FOR_RAY_WORKER
    available = gpu_memory or (_card_memory(compute) if on_gpu else _host_memory(compute) - for_ray)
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


def _least_change(estimator: Estimator, setup: Setup, available: float) -> str | None:
    for changes in _options(setup):
        changed = reduce(lambda so_far, change: change[1](so_far), changes, setup)
        if estimator.estimate(changed, activations=False).total > available:
            continue  # which spares the trace
        if (total := estimator.estimate(changed).total) <= available:
            return f"set {' and '.join(text for text, _ in changes)} ({total:.1f} GiB)"
    return None


def _options(setup: Setup) -> Iterator[tuple[Change, ...]]:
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


def _training(**changes: object) -> Callable[[Setup], Setup]:
    return lambda setup: replace(setup, training=setup.training.but(**changes))


def _compute(**changes: object) -> Callable[[Setup], Setup]:
    return lambda setup: replace(setup, compute=setup.compute.but(**changes))


def _card_memory(compute: Compute) -> float | None:
    label = (compute.gpu_type or "").upper()
    if stated := re.findall(r"(\d+)GB", label):
        return float(stated[-1])  # a MIG slice comes after its card
    return next((_CARDS[word] for word in re.split("[-_.]", label) if word in _CARDS), None)


def _host_memory(compute: Compute) -> float:
    number, unit, binary = re.split("([MGT])", compute.worker_memory)
    return round(
        float(number) * math.pow(1024 if binary else 1000, "KMGT".index(unit) + 1) / GIB, 2
    )
