"""What is published, and what every place that it goes to can do."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, cast

from tunewright_api.run import REGISTRY_LOGIN, Run, digest
from tunewright_trainer.storage.artifacts import JsonArtifact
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

    def holding(self, export: str) -> "Origin":
        """For one content of its export."""
        return Origin(self.name, digest(self.key, export)[:32])

    def other_model(self, run: str) -> str:
        """For messages: what a target holds that has another key, and the name of that `run`."""
        if run == self.name:
            return f"the model of {run} from before it was edited or made anew"
        return f"the model of another run, {run}"


class PublishedExports(JsonArtifact):
    """The contents with which a run without versions has begun to publish. An export that has
    changed since has other scores, so a target must not take it for the one that it holds."""

    file_name = "published-exports.json"

    first: str
    last: str

    @classmethod
    def origin(cls, run: Run, content: str | None = None) -> Origin:
        """Notes the `content` that is about to go out. Without one, that of the last."""
        origin, known = Origin.of(run), cls.load(root := Location.of(run.uri, run))
        if content and not (known and known.last == content):
            known = cls(first=known.first if known else content, last=content)
            with suppress(OSError):  # publishing does not otherwise need to write there
                known.save(root)
        return origin.holding(known.last) if known and known.last != known.first else origin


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
