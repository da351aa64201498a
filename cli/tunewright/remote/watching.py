"""`tunewright watch`: what `run` shows, for jobs on a cluster."""

from dataclasses import replace
from pathlib import Path

from tunewright import display
from tunewright.errors import UsageError
from tunewright.loading import load
from tunewright.remote.jobs import Job, find_job, with_kinds
from tunewright.remote.kubectl import Kubectl
from tunewright_api.base import Json


def named_jobs(kubectl: Kubectl, names: list[str], files: list[Path]) -> list[Job]:
    """All are looked up before the first is waited for."""
    if not names and not files:
        raise UsageError("Name a job, as in `tunewright watch tickets`, or its manifest with -f.")
    if not files:
        return [find_job(kubectl, name) for name in with_kinds(names)]
    jobs = []
    # After -f, more words are more files, as a shell's * gives them.
    for entry in load([*files, *map(Path, names)], on_cluster=True).in_order(whole=False):
        namespace = entry.document["metadata"].get("namespace", kubectl.namespace)
        kind, _, name = entry.address
        jobs.append(find_job(replace(kubectl, namespace=namespace), f"{kind}/{name}"))
    return jobs


def watch_all(jobs: list[Job], *, to_stderr: bool) -> list[Json]:
    """One after another. Returns each as it was last seen."""
    items = []
    for job in jobs:
        last = _watch(job)
        display.summarize(last.kind, last.name, last.status, to_stderr=to_stderr)
        items.append(last.document)
    return items


def _watch(first: Job) -> Job:
    with display.progress(first.kind, first.name) as show:
        for job in first.to_its_end():
            if not job.ended:
                show(job.status)
    return job
