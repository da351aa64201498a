"""`tunewright check`: a job's checks, on this machine, up to where it would load weights."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from tunewright import display, findings_view
from tunewright.loading import Entry, Manifests
from tunewright.mounts import mount_config_maps
from tunewright_api.base import Json
from tunewright_api.finetune import FineTuneSpec
from tunewright_api.resource import Resource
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
        self._first = {id(entry): manifests.lineage(entry)[0] for entry in manifests.entries}
        for entry in manifests.entries:
            mount_config_maps(entry.resource.spec, manifests, self._workdir)

    def check(self, entry: Entry) -> Json:
        """Returns the status."""
        resource = _starting_as(self._first[id(entry)], entry.resource)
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


def _starting_as(first: Entry, resource: Resource) -> Resource:
    """A job's result has the shape and the tokenizer of the model that its line began with."""
    spec = cast(FineTuneSpec, resource.spec)
    if spec.model.from_ is None:
        return resource
    model = cast(FineTuneSpec, first.resource.spec).model.but(quantization=spec.model.quantization)
    if model.uri and "://" not in model.uri:
        model = model.but(uri=str(first.folder / Path(model.uri).expanduser()))
    return replace(resource, spec=spec.but(model=model))
