"""The run directory: whose it is, what was settled for it, and which driver may write to it."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeVar
from uuid import uuid4

from tunewright_api.base import Json
from tunewright_api.run import Run
from tunewright_api.status import Results
from tunewright_trainer.bundles import Stored
from tunewright_trainer.errors import JobError, storage_error
from tunewright_trainer.storage import Location

FORMAT_VERSION = 1
_LIBRARIES = ("tunewright", "ray", "torch", "transformers", "peft")

T = TypeVar("T")
R = TypeVar("R", bound=Results)


class RunRecord(Stored):
    file_name = "run.json"

    format_version: int
    kind: str
    name: str
    namespace: str
    identity: str
    spec: Json
    versions: dict[str, str]
    pins: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)


def finished_result(run: Run, results: type[R]) -> R | None:
    """The result, if this very run has one. Nothing is written."""
    root = Location.of(run.uri, run)
    try:
        if _own_record(root, run) and (file := root / "result.json").is_file():
            return results.model_validate_json(file.read())
    except OSError as error:
        raise _unusable(root, error) from error
    return None


@dataclass(frozen=True)
class RunDirectory:
    root: Location
    start: int
    """The number of this start of the driver. It goes into the names of what that writes."""
    token: str

    @classmethod
    def claim(cls, run: Run) -> "RunDirectory":
        """Take the directory over from any earlier driver."""
        root = Location.of(run.uri, run)
        try:
            if _own_record(root, run) is None:
                _new_record(run).save(root)
            directory = cls(root, _last_start(root) + 1, uuid4().hex)
            directory._start_file.write(directory.token.encode())
        except OSError as error:
            raise _unusable(root, error) from error
        return directory

    def __truediv__(self, name: str) -> Location:
        return self.root / name

    def folder(self, within: str) -> Location:
        """The directory itself, if `within` is empty."""
        return self.root / within if within else self.root

    def pinned(self, name: str) -> Any:
        return self._record().pins.get(name)

    def pin(self, name: str, value: T) -> T:
        """Settle a value for later starts, and return it."""
        record = self._record()
        if record.pins.get(name) != value:
            record.but(pins={**record.pins, name: value}).save(self.root)
        return value

    def ensure_current(self) -> None:
        """Call this before every write that a later driver would believe."""
        if _last_start(self.root) > self.start or self._start_file.read() != self.token.encode():
            message = f"Another driver has taken over {self.root.uri}, so this one has stopped."
            raise JobError("Superseded", message)

    def ensure_shared(self) -> None:
        """Run on each node: does it see the driver's directory, and can it write there?"""
        try:
            if not self._start_file.is_file():
                raise JobError(
                    "StorageNotShared",
                    f"A worker does not see {self.root.uri}. All pods need the same storage: "
                    "use a ReadWriteMany claim or a bucket.",
                )
            probe = self.root / f".probe-{uuid4().hex}"
            probe.write(b"")
            probe.remove()
        except OSError as error:
            raise _unusable(self.root, error) from error

    def finish(self, results: Results) -> None:
        self.ensure_current()
        (self.root / "result.json").write(f"{json.dumps(results.to_json(), indent=2)}\n".encode())

    @property
    def _start_file(self) -> Location:
        return self.root / "starts" / str(self.start)

    def _record(self) -> RunRecord:
        return RunRecord.model_validate_json((self.root / RunRecord.file_name).read())


def _new_record(run: Run) -> RunRecord:
    return RunRecord(
        format_version=FORMAT_VERSION,
        kind=run.kind,
        name=run.name,
        namespace=run.namespace,
        identity=run.identity,
        spec=run.spec.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"pod"}),
        versions={library: version(library) for library in _LIBRARIES},
    )


def _own_record(root: Location, run: Run) -> RunRecord | None:
    """None for a new directory. Raises if it holds anything but this run."""
    file = root / RunRecord.file_name
    fix = "Choose another output.runId, or move that folder away."
    if not file.is_file():
        if any(not name.startswith(".") for name in root.children()):
            raise JobError("RunConflict", f"{root.uri} holds files that are not a run. {fix}")
        return None
    try:
        content = json.loads(file.read())
        if content["formatVersion"] > FORMAT_VERSION:
            message = f"{root.uri} was written by a later release of Tunewright; use that one."
            raise JobError("RunConflict", message)
        record = RunRecord.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise JobError("RunConflict", f"{file.uri} is not a run's record. {fix}") from error
    if record.namespace != run.namespace:
        message = f"{root.uri} belongs to a job in namespace {record.namespace}. {fix}"
        raise JobError("RunConflict", message)
    if record.identity != run.identity:
        raise JobError("RunConflict", f"{root.uri} holds a run with another spec. {fix}")
    return record


def _last_start(root: Location) -> int:
    return max((int(name) for name in (root / "starts").children() if name.isdecimal()), default=0)


def _unusable(root: Location, error: OSError) -> JobError:
    message = f"Cannot write to {root.uri}. Check that it exists, and the job's rights to it."
    return storage_error("StorageNotWritable", message, error)
