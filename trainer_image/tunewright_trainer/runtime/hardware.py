"""Checks that the cluster has what the job asked for, and settles what follows from it."""

from tunewright_api.spec.compute import Compute
from tunewright_trainer.errors import JobError
from tunewright_trainer.runtime import cluster
from tunewright_trainer.storage.run_directory import RunDirectory


def pin_precision(directory: RunDirectory, wanted: str, compute: Compute) -> str:
    """A run keeps what `auto` first came to."""
    wanted = directory.pinned("precision") or wanted
    return directory.pin("precision", choose_precision(wanted, compute))


def choose_precision(wanted: str, compute: Compute) -> str:
    """Also fails if a GPU is missing: a job never falls back to the CPU."""
    if not compute.gpus_per_worker:
        return "fp32" if wanted == "auto" else wanted
    if (found := int(cluster.total("GPU"))) < compute.processes:
        raise JobError(
            "GpuMissing",
            f"The job asks for {compute.processes} GPU(s), and Ray finds {found}. Lower "
            "compute.gpusPerWorker or compute.workers; with gpusPerWorker 0 it runs on CPUs.",
        )
    has_bf16 = all(cluster.on_each_node(_gpu_has_bf16, gpus=1))
    if wanted == "bf16" and not has_bf16:
        message = "The run is in bf16, which these GPUs lack. Choose others with compute.gpuType."
        raise JobError("PrecisionUnsupported", message)
    return wanted if wanted != "auto" else "bf16" if has_bf16 else "fp32"


def cpus_per_process(compute: Compute) -> float:
    """An even share of the cores. Without GPUs, that is what puts one process in each pod."""
    share = cluster.total("CPU") / compute.processes
    return int(share) or int(share * 1000) / 1000


def _gpu_has_bf16() -> bool:
    import torch

    if not torch.cuda.is_available():
        raise JobError(
            "GpuMissing",
            f"torch {torch.__version__} can use no GPU on a worker. Check that the image is the "
            "CUDA variant, and that the node's NVIDIA driver is new enough for it.",
        )
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))
