"""What each stage of a job holds in memory and on disk: the table in docs/memory.md.

The figures are bytes of tensors and files, with no activations and no overhead. `resources` adds
those for an estimate, and `requirements` refuses a job by what is certain.
"""

from typing import NamedTuple

import torch

from tunewright_api.spec.compute import Compute
from tunewright_trainer.check.weights import ModelSize, weights_per_device
from tunewright_trainer.check.workload import Workload
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.models.blocks import blocks_of, saved_by_four_bits
from tunewright_trainer.models.head import is_classifier
from tunewright_trainer.models.tensors import DTYPES, Model

_CHECKPOINT_BYTES = 12
"""For each trained weight: itself and AdamW's two moments, in fp32."""


class Need(NamedTuple):
    """Of one stage. Without GPUs, `device` is a part of `host`."""

    device: float
    """For each GPU."""
    host: float
    """For a worker's pod, as is the rest."""
    certain: float = 0
    """The part of `host` that is not mapped from files, and is surely held all at once."""
    disk: float = 0
    """For files on their way to a bucket."""

    def __or__(self, later: "Need") -> "Need":
        """For two steps that follow each other."""
        return Need(*map(max, self, later))


class TrainingNeeds(NamedTuple):
    """By stage, and the bytes that are stored."""

    stages: dict[str, Need]
    checkpoint: float
    exports: float


class StaticMemory(NamedTuple):
    """What a training process holds between steps."""

    weights: float
    optimizer: float
    """With the gradients."""
    offloaded: float


def static_memory(job: Workload, model: Model) -> StaticMemory:
    """`model` is the one to train, without values."""
    compute, width = job.spec.compute, DTYPES[job.precision].itemsize

    def shared(size: float, from_stage: int) -> float:
        return size / compute.processes if compute.stage >= from_stage else size

    every, trained = list(model.parameters()), _trained(model)
    weights: float = sum(weight.nbytes for weight in every)
    gradients, state = 4.0 * trained, 8.0 * trained  # AdamW has two moments
    if (grpo := job.spec.training.grpo) and grpo.beta:
        weights += 4 * trained  # as they were at the start
    if job.in_four_bits:
        weights -= saved_by_four_bits(model)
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
    return StaticMemory(weights + _teacher(job), gradients + state, offloaded)


def _teacher(job: Workload) -> float:
    """Its weights, which are neither sharded nor offloaded."""
    if not (teacher := job.teacher):
        return 0
    whole = teacher.settings(), 1, job.precision, "transformers"
    return weights_per_device(*whole, qlora=bool(teacher.quantization))


def _gathered(model: Model) -> list[torch.Tensor]:
    """What is whole at one time: all outside the blocks, one block, and the next on its way."""
    blocks = [list(block.parameters()) for block in blocks_of(model)]
    inside = {id(weight) for block in blocks for weight in block}
    largest = max(blocks, key=lambda block: sum(weight.numel() for weight in block), default=[])
    return [w for w in model.parameters() if id(w) not in inside] + 2 * largest


def _trained(model: Model) -> int:
    return sum(weight.numel() for weight in model.parameters() if weight.requires_grad)


def training_needs(job: Workload, model: Model, size: ModelSize, *, bucket: bool) -> TrainingNeeds:
    """`model` is the one to train, without values. `bucket` is whether the output is in one."""
    compute, output, on_gpu = job.spec.compute, job.spec.output, job.device == "cuda"
    ranks, is_full = max(1, compute.gpus_per_worker), job.spec.training.method == "full"
    stored_dtype = DTYPES[output.dtype] if output.dtype else job.dtype
    width, largest = job.dtype.itemsize, max(size.block, size.rest)
    static, trained = static_memory(job, model), _trained(model)
    held, on_host = static.weights + static.optimizer, 0 if on_gpu else static.weights
    kept = ranks * static.offloaded if on_gpu else held
    is_mapped = job.dtype in size.stored_as and compute.stage < 3 and not is_full
    mapped = (on_host - (teacher := _teacher(job) * (not on_gpu))) * is_mapped
    if job.teacher and DTYPES[job.precision] in ModelSize.of(job.teacher.settings()).stored_as:
        mapped += teacher

    def beside_training(host: float, certain: float = 0, disk: float = 0, gpu: float = 0) -> Need:
        return Need(held + gpu, kept + host, kept - mapped + certain, disk * bucket)

    def afterwards(device: float, host: float, disk: float, certain: float = 0) -> Need:
        return Need(device, host if on_gpu else host + device, certain, disk * bucket)

    if compute.stage == 3:
        loading, certain = size.streaming(width), largest * width
    elif compute.strategy == "deepspeed" and on_gpu:  # each rank builds the model on the host
        loading, certain = size.total * width, 0 if is_mapped else size.total * width
    else:
        loading, certain = size.reading, 0
    stages = {
        "loading": Need(static.weights, on_host + ranks * loading, ranks * certain),
        "training": beside_training(0),
    }

    checkpoint, piece = _CHECKPOINT_BYTES * trained, min(4.0 * trained, size.shard(4))
    own = checkpoint / (compute.workers if compute.stage else 1)
    # torch keeps the host's copy of every tensor until a rank's file is written. DeepSpeed's are
    # copied one at a time, and the largest has a third of the bytes.
    copied = {"ddp": piece, "fsdp": own, "deepspeed": own / 3}[compute.strategy]
    copied *= on_gpu and not compute.offload.optimizer
    stages["checkpoint"] = beside_training(copied, copied * (compute.strategy == "fsdp"), own)

    shard, adapter = size.shard(stored_dtype.itemsize), 0 if is_full else 4 * trained
    verified = torch.promote_types(job.dtype, stored_dtype).itemsize
    verifying = afterwards((size.rest + size.block) * verified, size.reading, shard)
    if is_full:
        gathered, tensor = 4 * largest * bool(on_gpu or compute.stage), 4 * size.tensor
        saving = beside_training(gathered + shard, gathered, shard, tensor * bool(compute.stage))
        stages["export"] = saving | verifying
    else:
        base = static.weights if job.in_four_bits else (size.rest + size.block) * width + adapter
        reloading = afterwards(base, size.reading + adapter, adapter)
        stages["export"] = beside_training(adapter, disk=adapter) | reloading
    is_whole = output.is_whole or job.spec.training.train_vision
    if merges := (is_whole or is_classifier(model.config)) and not is_full:
        # The check of a layer computes it in fp32.
        merging = size.streaming(verified) + adapter + shard + 4 * min(size.tensor, size.block)
        stages["merge"] = afterwards(0, merging, shard, size.block * verified + adapter) | verifying
    whole = size.total * stored_dtype.itemsize if is_full or merges else 0
    if output.quantization:  # in fp32, from a shard of the export to a file of its own
        chosen = QuantizedFormat.named(output.quantization)
        device = 4 * (size.rest + size.block) + chosen.working_memory(job.model)
        file = max(2 * largest, chosen.largest_file(job.model))
        stages["quantizing"] = afterwards(device, 2 * shard, 2 * shard + file)
    return TrainingNeeds(stages, checkpoint, adapter + whole + quantized_size(job))


def quantized_size(job: Workload) -> int:
    """Of the weights of `output.quantization`, or else 0."""
    name = job.spec.output.quantization
    return QuantizedFormat.named(name).size(job.model) if name else 0


def inference_needs(
    size: ModelSize, weights: float, compute: Compute, precision: str
) -> dict[str, Need]:
    """`weights` are those of `weights_per_device`. The KV cache is not counted."""
    if compute.gpus_per_worker:
        replicas = compute.gpus_per_worker // compute.gpus_per_model
        return {"loading": Need(weights, replicas * size.reading), "generating": Need(weights, 0)}
    converted = 0 if DTYPES[precision] in size.stored_as else weights
    return {
        "loading": Need(weights, weights + size.reading, converted),
        "generating": Need(weights, weights, converted),
    }
