"""Estimates the local disk of a worker's pod, which is its `/tmp`."""

import math
from typing import cast

import torch

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.run import Run
from tunewright_trainer.jobs.check.findings import Disk
from tunewright_trainer.jobs.check.memory import GIB, MemorySettings, gibibytes
from tunewright_trainer.models.tensors import DTYPES, Model
from tunewright_trainer.storage.location import Location

_FOR_RAY = 1
"""GiB of logs and compiled kernels."""
_USUALLY_FREE = 10
"""GiB that a pod can expect to find without asking."""
_CHECKPOINT_BYTES = 12
"""For each trained weight: itself and AdamW's two moments, in fp32."""


def estimate_disk(run: Run, model: Model, stored_as: object, setup: MemorySettings) -> Disk:
    """`model` is without values. A checkpoint and the export are never on the disk together."""
    spec, compute = cast(FineTuneSpec, run.spec), setup.compute
    weights = sum(weight.numel() for weight in model.parameters())
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    width = stored_as.itemsize if isinstance(stored_as, torch.dtype) else 4
    is_mounted = spec.model.uri and not Location.of(spec.model.uri, run).store
    download = 0 if is_mounted else weights * width
    share = 1 if compute.stage == 0 else compute.workers
    checkpoint = _CHECKPOINT_BYTES * trained / share if Location.of(run.uri, run).store else 0
    merged = weights * DTYPES[setup.precision].itemsize if spec.output.merge else 0
    export = max(4 * trained, merged)
    total = (download + max(checkpoint, export)) / GIB + _FOR_RAY
    reserved = gibibytes(compute.ephemeral_storage) if compute.ephemeral_storage else None
    advice = f"Set compute.ephemeralStorage to {math.ceil(1.1 * total)}Gi"
    if reserved is None:
        advice += ", so that the pod gets a node with room."
    else:
        advice += f"; at {compute.ephemeral_storage} the pod would be evicted."
    return Disk(
        model=round(download / GIB, 2),
        checkpoint=round(checkpoint / GIB, 2),
        export=round(export / GIB, 2),
        total=round(total, 2),
        advice=advice if total > (reserved or _USUALLY_FREE) else None,
    )
