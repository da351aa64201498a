"""Adds overhead to what a job's stages hold, and holds that against the job's pod."""

import math

from tunewright_api.findings import Disk, HostMemory, Memory, Resources, Stage
from tunewright_api.spec.compute import Compute
from tunewright_trainer.check.hardware import GIB, RUNTIME, for_ray, gibibytes
from tunewright_trainer.check.stages import Need

_HOST_RUNTIME = {"cpu": RUNTIME["cpu"], "cuda": 3.0}
"""GiB of a process for Python and its libraries, among which may be CUDA's."""
_FILES_OF_RAY = 1
"""GiB of logs and compiled kernels."""
_USUALLY_FREE = 10
"""GiB that a pod can expect to find without asking."""


def assess(
    needs: dict[str, Need], memory: Memory, compute: Compute, download: float, images: float = 0
) -> Resources:
    """`memory` is that of the stage in which the model computes. The last two are in bytes."""
    on_gpu = memory.device == "cuda"
    overhead = for_ray(compute) + max(1, compute.gpus_per_worker) * _HOST_RUNTIME[memory.device]
    found = []
    for name, need in needs.items():
        device, host = need.device / GIB + RUNTIME[memory.device], need.host / GIB + overhead
        if name in ("training", "generating"):
            device, host = memory.total, host + (0 if on_gpu else memory.total - device)
        found.append(
            Stage(
                name=name,
                gpu_memory=round(device, 2) if on_gpu else None,
                host_memory=round(host, 2),
                disk=round((download + images + need.disk) / GIB + _FILES_OF_RAY, 2),
            )
        )
    fullest = max(found, key=lambda stage: stage.gpu_memory or 0)
    if memory.fits and (peak := fullest.gpu_memory or 0) > (memory.available or math.inf):
        advice = f"The {fullest.name} stage needs GPUs with {math.ceil(peak)} GiB each."
        memory = memory.replace(fits=False, advice=advice)
    return Resources(
        memory=memory,
        host_memory=_host_memory(found, compute),
        disk=_disk(needs, download, max(stage.disk for stage in found), compute).replace(
            images=round(images / GIB, 2) or None
        ),
        stages=found,
    )


def _host_memory(found: list[Stage], compute: Compute) -> HostMemory:
    fullest = max(found, key=lambda stage: stage.host_memory)
    total, available = fullest.host_memory, gibibytes(compute.worker_memory)
    advice = f"Set compute.memory to {math.ceil(total)}Gi or more, for the {fullest.name} stage."
    fits = total <= available
    return HostMemory(total=total, available=available, fits=fits, advice=None if fits else advice)


def _disk(needs: dict[str, Need], download: float, total: float, compute: Compute) -> Disk:
    def most(*names: str) -> float:
        return round(max((needs[n].disk for n in names if n in needs), default=0) / GIB, 2)

    reserved = gibibytes(compute.ephemeral_storage) if compute.ephemeral_storage else None
    advice = f"Set compute.ephemeralStorage to {math.ceil(1.1 * total)}Gi"
    if reserved is None:
        advice += ", so that the pod gets a node with room."
    else:
        advice += f"; at {compute.ephemeral_storage} the pod would be evicted."
    return Disk(
        model=round(download / GIB, 2),
        checkpoint=most("checkpoint"),
        export=most("export", "merge", "quantizing"),
        total=total,
        advice=advice if total > (reserved or _USUALLY_FREE) else None,
    )
