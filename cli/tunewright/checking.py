"""`tunewright check`: a job's checks, on this machine, up to where it would load weights."""

from pathlib import Path

from tunewright import display, findings_view
from tunewright.loading import Entry, Manifests
from tunewright.mounts import mount_config_maps
from tunewright_api.base import Json
from tunewright_api.run import resolve
from tunewright_api.status import Phase
from tunewright_trainer.checking.check import check
from tunewright_trainer.errors import JobError


class Checker:
    def __init__(
        self,
        workdir: Path,
        manifests: Manifests,
        rows: int,
        gpu_memory: float | None,
        *,
        as_text: bool,
    ) -> None:
        self._workdir, self._as_text = workdir.resolve(), as_text
        self._rows, self._gpu_memory = rows, gpu_memory
        for entry in manifests.entries:
            mount_config_maps(entry.resource.spec, manifests, self._workdir)

    def check(self, entry: Entry) -> Json:
        """Returns the status."""
        resource = entry.resource
        run = resolve(resource, default_output=str(self._workdir), origin="", attempt=1)
        run = run.but(mounts=self._workdir, base=entry.folder)
        try:
            with display.stdout_to_stderr(), display.waiting(f"{run.name}: checking"):
                findings = check(run, self._rows, self._gpu_memory)
        except JobError as error:
            fields = {"reason": error.failure.reason, "message": error.failure.message}
            status = resource.kind.status().but(phase=Phase.FAILED, **fields)
            display.summarize(resource, status, to_stderr=not self._as_text)
            return {"phase": status.phase, **fields}
        if self._as_text:
            findings_view.show(f"{run.kind} {run.name}", findings)
        return findings.to_json()
