"""What a job requires of each node. One that cannot finish there is refused before it trains.

Only tensors and files count that a stage is certain to hold, so no job is refused that could
finish. `tunewright check` adds overhead and activations, and so asks for more.
"""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

from tunewright_trainer.check.hardware import GIB
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.runtime import host
from tunewright_trainer.storage.location import Location

_ON_THE_KUBELETS_DISK = Path("/etc/hosts")


@dataclass(frozen=True)
class NodeRequirements:
    """In bytes, each with the stage that needs it. A node checks this with no torch."""

    memory: tuple[float, str]
    disk: tuple[float, str] = 0, ""
    """In the temporary folder, besides the model."""
    reserved_disk: float | None = None
    """`compute.ephemeralStorage`, on a cluster."""
    output: float = 0
    download: float = 0
    """The model's files."""

    def ensure_memory(self) -> None:
        (needed, stage), there = self.memory, host.memory()
        if needed > there:
            raise JobError(
                "OutOfMemory",
                f"The {stage} stage needs over {needed / GIB:.1f} GiB of host memory, and a worker "
                f"has {there / GIB:.1f} GiB. Raise compute.memory to what `tunewright check` says.",
            )

    def ensure_download(self, source: ModelRepo) -> None:
        """A full disk gives an error, but a pod that outgrows its reservation is evicted."""
        if not (self.reserved_disk and source.is_downloaded and self.download > self.reserved_disk):
            return
        if _counts_as_ephemeral(source.fetch_config()):
            raise JobError(
                "OutOfDisk",
                f"{source.name} takes {self.download / GIB:.1f} GiB, and compute.ephemeralStorage "
                f"is {self.reserved_disk / GIB:.1f} GiB. Raise it to what `tunewright check` says.",
            )

    def ensure_disk(self, model: Path) -> int:
        """Once the model is in that folder. Returns the bytes that are left to spare."""
        (needed, stage), scratch = self.disk, Path(gettempdir())
        there: float = shutil.disk_usage(scratch).free
        if self.reserved_disk and _counts_as_ephemeral(scratch):
            is_local = _counts_as_ephemeral(model)
            taken = sum(file.stat().st_size for file in model.iterdir()) if is_local else 0
            there = min(there, self.reserved_disk - taken)
        if needed > max(0, there):
            raise JobError(
                "OutOfDisk",
                f"The {stage} stage needs {needed / GIB:.1f} GiB in {scratch}, and besides the "
                f"model there is room for {max(0, there) / GIB:.1f} GiB. Raise "
                f"compute.ephemeralStorage by {math.ceil((needed - there) / GIB)}Gi or more, "
                "or point TMPDIR at a larger disk.",
            )
        return int(max(0, there) - needed)

    def ensure_output(self, run: Location) -> None:
        """What the run has stored counts as room. Some FUSE mounts give no size at all."""
        if run.store or not (volume := shutil.disk_usage(run.path)).total:
            return
        there = volume.free + sum(run.file_sizes(deep=True).values())
        if self.output > there:
            raise JobError(
                "OutOfDisk",
                f"Checkpoints and exports need over {self.output / GIB:.2f} GiB in {run.uri}, "
                f"which has room for {there / GIB:.2f} GiB. Free space there, or enlarge the "
                "volume.",
            )


def _counts_as_ephemeral(folder: Path) -> bool:
    """The pod's temporary folder does, but for a volume that is mounted there or below it."""
    is_on_the_node = folder.stat().st_dev == _ON_THE_KUBELETS_DISK.stat().st_dev
    return is_on_the_node and folder.is_relative_to(gettempdir())
