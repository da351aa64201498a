"""`tunewright run`: what the operator and a pod do for the driver, done on this machine."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, Timeout
from huggingface_hub.utils.tqdm import disable_progress_bars

from tunewright.errors import UsageError
from tunewright.sdk.local.events import Ended, Note, Started, Tell, Update
from tunewright.sdk.local.mounts import local_run, mount_config_maps
from tunewright.sdk.manifests import Address, Entry, Manifests
from tunewright.sdk.workdir import remember
from tunewright.views.terminal import printable, stdout_to_stderr
from tunewright_api.masking import MaskingFormatter, unsigned
from tunewright_api.references import Blocked, gather
from tunewright_api.report import Failure, Report
from tunewright_api.resource import Resource
from tunewright_api.run import Run, digest, unsigned_identity
from tunewright_api.spec.job import JobSpec
from tunewright_api.status import Phase, Results, Status, Upstream
from tunewright_api.transitions import enter, follow, seal
from tunewright_trainer.data.fingerprints import input_fingerprints
from tunewright_trainer.errors import JobError
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.runtime import cluster
from tunewright_trainer.runtime.garbage_collection import free_models
from tunewright_trainer.runtime.reporting import Reporter
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunRecord, url_key
from tunewright_trainer.storage.version_pins import with_versions

_CLUSTER_ONLY = {
    "pod": True,
    "run_policy": True,
    "compute": {"gpu_type", "cpu", "memory", "ephemeral_storage", "node_selector", "tolerations"},
}


def run_all(manifests: Manifests, workdir: Path, verbose: bool, tell: Tell) -> None:
    LocalRunner(workdir, manifests, tell, verbose=verbose).run_all()


class LocalRunner:
    def __init__(self, workdir: Path, manifests: Manifests, tell: Tell, *, verbose: bool) -> None:
        self._tell = tell
        self._workdir, self._manifests = workdir, manifests
        self._verbose, self.ray = verbose, cluster.SharedRay(verbose=verbose)
        if verbose:
            handler = logging.StreamHandler()
            handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s"))
            logging.basicConfig(handlers=[handler])
        self._ended: dict[Address, Status] = {}
        try:
            (self._workdir / "locks").mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self._workdir / "locks").close()
        except OSError as error:
            problem = f"Cannot write to the work directory {self._workdir}: {error.strerror}."
            raise UsageError(f"{problem} Choose another with --workdir.") from error
        mount_config_maps(manifests, workdir)
        if manifests.others:
            tell(Note(f"Not used outside a cluster: {', '.join(manifests.others)}."))

    def run_all(self) -> None:
        numbers = {id(entry): number for number, entry in enumerate(self._manifests.entries)}
        with self.ray, nullcontext() if self._verbose else _quiet_libraries():
            for entry in self._manifests.in_order():
                self._tell(Started(numbers[id(entry)]))
                self._tell(Ended(self.run(entry)))

    def run(self, entry: Entry) -> Status:
        """After the resources that it refers to."""
        resource = entry.resource
        named = {r: self._ended[entry.address_of(r)] for r in resource.spec.references.values()}
        upstream = gather(resource.spec, named) if named else None
        if isinstance(upstream, Blocked | Failure):
            status = enter(resource.kind.status(), Phase.FAILED, upstream.reason, upstream.message)
        else:
            status = self._drive(resource, self._resolve(entry, upstream))
        self._ended[entry.address] = seal(status, resource.metadata.generation, _now())
        return self._ended[entry.address]

    def _drive(self, resource: Resource, run: Run) -> Status:
        if unused := _cluster_only_fields(resource.spec):
            self._tell(Note(f"Not used outside a cluster: {', '.join(unused)}."))
        root = Location.of(run.uri, run)
        remembered = cache(partial(remember, self._workdir, root.uri if root.store else root.path))

        def send(report: Report[Results]) -> None:
            if report.results.run_uri == root.uri:  # a job may end before it has a directory
                remembered()
            if not report.final:
                self._tell(Update(report.results))

        status = resource.kind.status(attempt=1, start_time=_now())
        lock = FileLock(self._workdir / "locks" / digest(root.path)[:16])
        reporter = Reporter(run, send)
        with stdout_to_stderr():
            try:
                with lock.acquire(blocking=False):
                    drive(run, reporter, self.ray.connect)
            except Timeout:
                message = (
                    f"Another `tunewright run` is already running {run.uri}. Wait for it to end."
                )
                reporter.fail(JobError("RunConflict", message).failure)
            # Workers of a failed job may linger, and Ray's log must not reach standard output.
            if reporter.report.failure or self._verbose:
                self.ray.close()
        status = follow(status, reporter.report)
        if failure := reporter.report.failure:
            free_models()
            return enter(status, Phase.FAILED, failure.reason, failure.message)
        return status

    def _resolve(self, entry: Entry, upstream: Upstream | None) -> Run:
        """The same spec on the same input is the same run, so that running it again resumes."""

        def run_of(origin: str) -> Run:
            run = local_run(entry, self._workdir, origin, upstream)
            return run.replace(without_ray=_needs_no_ray(run.spec))

        namespace = entry.resource.metadata.namespace
        run = run_of(origin := digest(namespace, unsigned_identity(entry.resource)))
        with suppress(JobError, OSError):  # the driver meets the same error, and reports it
            inputs = input_fingerprints((pinned := with_versions(run)).run)
            if run.kind == "BatchInference":  # another baseline is another comparison
                inputs |= {uri: str(number) for uri, number in pinned.pins.items()}
            run = run_of(digest(origin, inputs))
            if run.unsigned_identity:  # earlier releases named the run after its signatures too
                urls = (source.uri for source in run.spec.files.values())
                keys = {url_key(unsigned(url)): url_key(url) for url in urls if "?" in url}
                signed = {keys.get(key, key): found for key, found in inputs.items()}
                earlier = run_of(digest(digest(namespace, run.identity), signed))
                if (Location.of(earlier.uri, earlier) / RunRecord.file_name).is_file():
                    return earlier
        return run


class _PrintableFormatter(MaskingFormatter):
    """For a log that quotes users' files."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Their bars and remarks would break into ours. transformers takes both settings on import."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    with disable_progress_bars(), warnings.catch_warnings(action="ignore"):
        yield


def _needs_no_ray(spec: JobSpec) -> bool:
    """FSDP and DeepSpeed need a process group even of one, and vLLM a process that ends."""
    return spec.compute.processes == 1 and spec.compute.strategy == "ddp" and not spec.image_suffix


def _cluster_only_fields(spec: JobSpec) -> list[str]:
    found = spec.model_dump(by_alias=True, exclude_defaults=True, include=_CLUSTER_ONLY)  # type: ignore[arg-type]
    return [f"{section}.{name}" for section, fields in found.items() for name in fields]


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
