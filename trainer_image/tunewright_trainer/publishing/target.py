"""What is published, and what every place that it goes to can do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, cast

from tunewright_api.run import REGISTRY_LOGIN, Run, digest
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunRecord

WEIGHTS = (".safetensors", ".bin", ".gguf")


@dataclass(frozen=True)
class Origin:
    """The run that a model comes from. Each target records it, and so knows its own work again."""

    name: str
    """That of the run directory."""
    key: str
    """It differs for a run that is made anew under the same name."""

    @classmethod
    def of(cls, run: Run) -> Self:
        record = cast(RunRecord, RunRecord.load(root := Location.of(run.uri, run)))
        return cls(root.name, digest(root.name, record.identity, str(record.created))[:32])


class ConflictError(Exception):
    """The name is taken. The message says by what, and what to change."""


class Target(Protocol):
    """A place for the model. Both methods raise `ConflictError`, or their client's own errors."""

    @property
    def name(self) -> str:
        """For messages."""

    @property
    def access(self) -> str:
        """What to look at if it refuses."""

    def check(self) -> None:
        """Finds out whether `publish` would be allowed, and leaves no model there."""

    def publish(self, export: Location) -> object:
        """Does what is left to do, and returns this target's field of `status.published`."""


def registry_login(run: Run) -> Path | None:
    """The Secret's file. None stands for Docker's own login."""
    oci = publish.oci if (publish := run.spec.publishing) else None
    return run.mounts / REGISTRY_LOGIN if oci and oci.secret_name and run.report_to else None


def files_of(export: Location) -> dict[str, int]:
    """With their sizes."""
    return {name: size for name, size in sorted(export.file_sizes().items()) if name[0] != "."}
