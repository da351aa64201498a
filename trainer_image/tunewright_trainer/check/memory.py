"""Estimates the memory of one training process, and finds the least change that makes it fit.

`benchmarks/memory.py` compares the estimate with measurements.
"""

import logging
import math
from collections.abc import Iterator
from itertools import combinations

from tunewright_api.base import Json
from tunewright_api.findings import Memory
from tunewright_trainer.check.activations import Trace, largest_microbatches, sample_steps, trace
from tunewright_trainer.check.hardware import GIB, RUNTIME, compared, lacks_bf16, memory_per_process
from tunewright_trainer.check.rollouts import sampling_bytes
from tunewright_trainer.check.stages import static_memory
from tunewright_trainer.check.workload import Workload
from tunewright_trainer.data.examples import TokenRows, sequences_of
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.image_encoder import vision_weights
from tunewright_trainer.models.tensors import DTYPES, Model
from tunewright_trainer.storage.node_cache import MOST_BYTES

log = logging.getLogger(__name__)

_SLACK_ON_A_GPU = 0.1
"""What the allocator holds between tensors, as a share of the activations."""
_HOLES_IN_THE_HEAP = 0.25
"""On a CPU, what a block keeps for the backward pass pins the holes that its other tensors left."""
_SHORTEST_ADVISED = 256


class MemoryEstimator:
    """For one job and its rows. The changes that it tries share most models and traces."""

    def __init__(self, job: Workload, rows: TokenRows) -> None:
        self._job, self._steps = job, sample_steps(job.spec.training, rows)
        self._longest = int(rows.lengths().max())
        self._models: dict[object, Model] = {}
        self._traces: dict[object, Trace] = {}

    def assess(self, gpu_memory: float | None) -> Memory:
        job, compute = self._job, self._job.spec.compute
        if job.precision == "bf16" and lacks_bf16(compute):
            fix = "Remove training.precision, or choose another."
            raise JobError("PrecisionUnsupported", f"{compute.gpu_type} has no bf16. {fix}")
        memory = self._estimate(job, self._activations(job))
        more = "; under ddp, more do not help" if compute.strategy == "ddp" else ", or more of them"
        gpus = f"use GPUs with {math.ceil(memory.total)} GiB each{more}"
        gpus += "; or lower data.images.maxPixels" * bool(job.processor)
        available = gpu_memory or memory_per_process(compute)
        return compared(memory, available, compute, gpus, self._least_change)

    def model(self, job: Workload) -> Model:
        if (key := (job.spec.training.method, job.precision)) not in self._models:
            self._models[key] = job.trainable(job.skeleton())
        return self._models[key]

    def _least_change(self, available: float) -> str | None:
        for fields in _options(self._job):
            job = self._job.changed(fields)
            if self._estimate(job, None).total > available:
                continue  # which spares the trace
            if (total := self._estimate(job, self._activations(job)).total) <= available:
                settings = (f"{path}: {str(value).lower()}" for path, value in fields.items())
                return f"set {' and '.join(settings)} ({total:.1f} GiB)"
        return None

    def _estimate(self, job: Workload, traced: Trace | None) -> Memory:
        held, (peak, from_the_heap) = static_memory(job, self.model(job)), traced or (0, 0)
        if job.processor and job.spec.compute.stage == 3 and not job.spec.training.train_vision:
            tower = sum(each.numel() for each in vision_weights(self.model(job)))  # a whole copy
            held = held._replace(weights=held.weights + tower * DTYPES[job.precision].itemsize)
        on_gpu = job.device == "cuda"
        slack = _SLACK_ON_A_GPU * peak if on_gpu else _HOLES_IN_THE_HEAP * from_the_heap
        sampling = sampling_bytes(job, self.model(job), self._longest)
        runtime = RUNTIME[job.device] + slack / GIB
        return Memory(
            device=job.device,
            precision=job.precision,
            weights=round(held.weights / GIB, 2),
            optimizer=round(held.optimizer / GIB, 2),
            activations=round(peak / GIB, 2) if traced else None,
            sampling=round(sampling / GIB, 2) if sampling else None,
            runtime=round(runtime, 2),
            total=round((held.weights + held.optimizer + max(peak, sampling)) / GIB + runtime, 2),
            offloaded=round(held.offloaded / GIB, 2) or None,
        )

    def _activations(self, job: Workload) -> Trace | None:
        spec, found = job.spec, []
        settings = spec.training.method, job.precision, spec.compute.activation_checkpointing
        for batch in largest_microbatches(job, self._steps):
            key = settings, *((*s.input_ids, sum(s.supervised)) for s in sequences_of(batch))
            try:
                self._traces[key] = self._traces.get(key) or trace(job, self.model(job), batch)
            except (RuntimeError, NotImplementedError):  # its control flow depends on values
                log.debug("Cannot trace the model", exc_info=True)
                return None
            found.append(self._traces[key])
        return max(found)


def feature_bytes(job: Workload, rows: TokenRows) -> float:
    """What a frozen tower stores on a worker's disk: a set for each layer that takes any."""
    if not job.processor or job.spec.training.train_vision:
        return 0
    distinct = rows.image_lines().group_by("digest").aggregate([("tokens", "max")])
    layers = 1 + len(getattr(job.model.config.vision_config, "deepstack_visual_indexes", ()))
    numbers = int(distinct["tokens_max"].to_numpy().sum()) * job.model.width * layers
    return min(numbers * job.dtype.itemsize, MOST_BYTES)


def _options(job: Workload) -> Iterator[Json]:
    """First what leaves the result alone, then another method, and shorter rows last."""
    compute, on_gpu, harmless = job.spec.compute, job.device == "cuda", Json()
    if not compute.activation_checkpointing:
        harmless["compute.activationCheckpointing"] = True
    if job.precision == "fp32" and on_gpu and not lacks_bf16(compute):
        harmless["training.precision"] = "bf16"
    if compute.stage < 3 and compute.processes > 1 and not job.in_four_bits:
        is_ddp = compute.strategy == "ddp"
        harmless |= {"compute.strategy": "fsdp"} if is_ddp else {"compute.zeroStage": 3}
    lora: Json = {"training.method": "lora"} if job.spec.training.method == "full" else {}
    for method in [{}, lora] if lora else [lora]:
        for count in range(0 if method else 1, len(harmless) + 1):
            yield from (method | dict(some) for some in combinations(harmless.items(), count))

    yield (last := lora | harmless | {"compute.microBatchSize": 1})
    if on_gpu and compute.strategy == "ddp" and not (job.in_four_bits or job.model.quantized):
        last = {path: value for path, value in last.items() if path != "compute.strategy"}
        yield (last := last | {"model.quantization": "nf4"})
    length = 0 if job.processor else job.spec.data.max_length or 0  # an image is never cut
    while (length := length // 2) >= _SHORTEST_ADVISED:
        yield last | {"data.maxLength": length}
