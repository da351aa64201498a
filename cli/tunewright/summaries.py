"""What the command prints of a job that has ended, or has been checked."""

import shlex
from pathlib import Path
from typing import Any

from tunewright import answers_view, display, findings_view
from tunewright.sdk.resources import Resource
from tunewright_api.findings import InferenceFindings, TrainingFindings
from tunewright_api.kinds import KINDS
from tunewright_api.status import Phase


def show_end(job: Resource[Any, Any], *, to_stderr: bool) -> None:
    display.summarize(KINDS[job.kind], job.metadata.name, job.status, to_stderr=to_stderr)


def show_local_end(job: Resource[Any, Any], workdir: Path, *, to_stderr: bool) -> None:
    """Also with its first predictions, and the way to its report."""
    from tunewright_trainer.errors import JobError
    from tunewright_trainer.inference.output.preview import PredictionPreview
    from tunewright_trainer.storage.location import Location

    show_end(job, to_stderr=to_stderr)
    if job.status.phase is not Phase.SUCCEEDED or job.status.run_uri is None:
        return
    root = Location.at(job.status.run_uri, workdir.resolve(), Path())
    try:
        if examples := PredictionPreview.load(root):
            answers_view.show_examples(examples, to_stderr=to_stderr)
    except JobError as error:  # the result does not depend on them
        display.note(f"  {error}")
    where = root.uri if root.store else root.path.removeprefix(f"{Path.cwd()}/")
    display.note(f"  More in HTML: tunewright report {shlex.quote(where)}")


def show_check(job: Resource[Any, Any], *, as_text: bool) -> None:
    title = f"{job.kind} {job.metadata.name}"
    if not isinstance(job.status, TrainingFindings | InferenceFindings):
        show_end(job, to_stderr=not as_text)
    elif as_text and isinstance(job.status, TrainingFindings):
        findings_view.show(title, job.status)
    elif as_text and isinstance(job.status, InferenceFindings):
        answers_view.show_findings(title, job.status)
