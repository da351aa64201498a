"""The run directory: whose it is, what was settled for it, and which driver may write to it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import ValidationError, model_validator
from pydantic.alias_generators import to_camel

from tunewright_api.base import Json
from tunewright_api.masking import masked_url, unsigned, with_urls
from tunewright_api.report import Failure
from tunewright_api.run import Run, digest
from tunewright_api.status import Results, shorten
from tunewright_trainer.errors import DamagedFileError, JobError, storage_error
from tunewright_trainer.storage.artifacts import JsonArtifact
from tunewright_trainer.storage.location import Location

FORMAT_VERSION = 3
RESULT_FILE, EXPORT_MANIFEST = "result.json", "tunewright.json"
PROMPT_HASHES = ".tunewright-prompts.npz"
"""In an export. It tells of the training data, so it goes to no hub or registry."""
PUBLISHED = "published.json"
"""`status.published`, as of the last time that the run was published."""
FAILED = ".failed"
_LIBRARIES = ("tunewright", "ray", "torch", "transformers", "peft")

T = TypeVar("T")
R = TypeVar("R", bound=Results)


class RunRecord(JsonArtifact):
    """The contents of `run.json`."""

    file_name = "run.json"

    format_version: int
    kind: str
    name: str
    namespace: str
    identity: str
    unsigned_identity: str | None = None
    """Set if the spec has a signed URL."""
    spec: Json
    """Without the queries of its URLs."""
    versions: dict[str, str]
    created: datetime | None = None
    """Unset in earlier releases."""
    pins: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    @model_validator(mode="before")
    @classmethod
    def _without_signatures(cls, record: Any) -> Any:
        """Earlier releases stored a URL whole, and filed its fingerprint under its signature."""
        if not (isinstance(record, dict) and "spec" in record):
            return record
        keys = {}

        def mask(url: str) -> str:
            keys[url_key(url)] = url_key(unsigned(url))
            return masked_url(url)

        record = record | {"spec": with_urls(record["spec"], mask)}
        if keys and (inputs := record.get("pins", {}).get("inputs")):
            renamed = {keys.get(key, key): found for key, found in inputs.items()}
            record["pins"] = record["pins"] | {"inputs": renamed}
        return record

    def is_of(self, run: Run) -> bool:
        own, asked = (each.unsigned_identity or each.identity for each in (self, run))
        return own == asked or self.identity == run.identity


def url_key(url: str) -> str:
    """What the fingerprint of a file on the web is filed under."""
    address, has_query, _ = url.partition("?")
    return f"{address} ({digest(url)[:8]})" if has_query else url


def finished_result(run: Run, results: type[R]) -> R | None:
    """The result, if this very run has one. Nothing is written."""
    root = Location.of(run.uri, run)
    try:
        if not (_own_record(root, run) and (file := root / RESULT_FILE).is_file()):
            return None
        content = file.read()
    except OSError as error:
        raise _unusable(root, error) from error
    with suppress(ValidationError):
        if (found := results.model_validate_json(content)).complete:
            return found
    raise DamagedFileError.at(file.uri, "delete it to have it made again from the stored work")


def stored_pin(run: Run, name: str) -> Any:
    """Before the directory is claimed. Nothing is written."""
    root = Location.of(run.uri, run)
    try:
        return record.pins.get(name) if (record := _own_record(root, run)) else None
    except OSError as error:
        raise _unusable(root, error) from error


def run_around(folder: Location) -> Location | None:
    """The run directory whose export, base or checkpoint this is."""
    if not folder.store:
        folder = Location.local(Path(folder.path))  # it may be a link
    root = folder.parent
    if root.name == "checkpoints":
        root = root.parent
        root = root.parent.parent if root.parent.name == "trials" else root
    elif folder.name not in ("model", "merged", "quantized", "base"):
        return None
    return root if (root / RunRecord.file_name).is_file() else None


@dataclass(frozen=True)
class RunDirectory:
    """One driver's claim on a run directory."""

    root: Location
    start: int
    """The number of this start of the driver. It goes into the names of what that writes."""
    token: str

    @classmethod
    def claim(cls, run: Run) -> "RunDirectory":
        """Take the directory over from any earlier driver."""
        root = Location.of(run.uri, run)
        try:
            if (record := _own_record(root, run)) is None:
                _new_record(run).save(root)
            elif run.unsigned_identity and not record.unsigned_identity:
                record.replace(unsigned_identity=run.unsigned_identity).save(root)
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
        return self.record().pins.get(name)

    def pin(self, name: str, value: T) -> T:
        """Settle a value for later starts, and return it."""
        record = self.record()
        if record.pins.get(name) != value:
            record.replace(pins={**record.pins, name: value}).save(self.root)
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
                    "use a ReadWriteMany PVC or a bucket.",
                )
            probe = self.root / f".probe-{uuid4().hex}"
            probe.write(b"")
            probe.remove()
        except OSError as error:
            raise _unusable(self.root, error) from error

    def finish(self, results: Results) -> None:
        self.ensure_current()
        content = results.replace(warnings=results.warnings or None).to_json()
        (self.root / RESULT_FILE).write(f"{json.dumps(content, indent=2)}\n".encode())

    def fail(self, failure: Failure) -> None:
        """For `tunewright runs`. The status has it too, so an outage may lose it."""
        with suppress(OSError):
            (self.root / "starts" / f"{self.start}{FAILED}").write(failure.reason.encode())

    @property
    def _start_file(self) -> Location:
        return self.root / "starts" / str(self.start)

    def record(self) -> RunRecord:
        return RunRecord.model_validate_json((self.root / RunRecord.file_name).read())


def _new_record(run: Run) -> RunRecord:
    return RunRecord(
        format_version=FORMAT_VERSION,
        kind=run.kind,
        name=run.name,
        namespace=run.namespace,
        identity=run.identity,
        unsigned_identity=run.unsigned_identity,
        spec=_stored_spec(run),
        versions=dict(_versions()),
        created=datetime.now(UTC),
    )


def _versions() -> Iterator[tuple[str, str]]:
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):  # the loop and the engines run without Ray
            yield library, version(library)


def _stored_spec(run: Run) -> Json:
    used = run.spec.replace(evaluation=scoring) if (scoring := run.spec.scoring) else run.spec
    spec = used.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"pod"})
    return dict(with_urls(spec, masked_url))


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
    if not record.is_of(run):
        message = f"{root.uri} holds a run with another spec: {_differences(record, run)}."
        raise JobError("RunConflict", f"{message} {fix}")
    return record


def _differences(record: RunRecord, run: Run) -> str:
    if record.kind != run.kind:
        return f"its kind is {record.kind}"
    stored, own = dict(_leaves(record.spec)), dict(_leaves(_stored_spec(run)))
    # A field of a later release is not in the record, which is no difference while it is unset.
    computation = run.spec.computation()
    paths = dict.fromkeys([*stored, *(path for path, _ in _leaves(computation))])
    aside = {"tracking", "evaluation.require", *map(to_camel, run.spec.mutable)}
    found = [
        f"{path} is {stored.get(path, 'unset')} there and {own.get(path, 'unset')} here"
        for path in paths
        if aside.isdisjoint([path, path.partition(".")[0]]) and stored.get(path) != own.get(path)
    ]
    return "; ".join(found[:5]) or "a job that it names differs"


def _leaves(section: Json, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each field's path, and its value for a message. A URL's query may hold a signature."""
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            text = json.dumps(value, ensure_ascii=False)
            url, query, _ = text.partition("?") if text.startswith('"http') else (text, "", "")
            hidden = f" ({digest(text)[:8]})" if query or len(text) > 200 else ""
            yield prefix + name, shorten(url + ('?..."' if query else ""), 200) + hidden


def _last_start(root: Location) -> int:
    return max((int(name) for name in (root / "starts").children() if name.isdecimal()), default=0)


def _unusable(root: Location, error: OSError) -> JobError:
    message = f"Cannot write to {root.uri}. Check that it exists, and the job's permissions."
    return storage_error("StorageNotWritable", message, error)
