"""`tunewright watch`: what `run` shows, for jobs on a cluster."""

from pathlib import Path
from typing import Any

from tunewright import Client, Resource, display
from tunewright.errors import UsageError
from tunewright.loading import load
from tunewright.remote.jobs import with_kinds
from tunewright.sdk.resources import resource_of
from tunewright_api.base import Json
from tunewright_api.kinds import KINDS


def named_jobs(client: Client, names: list[str], files: list[Path]) -> list[Resource[Any, Any]]:
    """All are looked up before the first is waited for."""
    if not names and not files:
        raise UsageError("Name a job, as in `tunewright watch tickets`, or its manifest with -f.")
    if not files:
        return [client.get(name) for name in with_kinds(names)]
    # After -f, more words are more files, as a shell's * gives them.
    entries = load([*files, *map(Path, names)], on_cluster=True).in_order(whole=False)
    return [client.get(resource_of(entry.document, None)) for entry in entries]


def watch_all(client: Client, jobs: list[Resource[Any, Any]], *, to_stderr: bool) -> list[Json]:
    """One after another. Returns each as it was last seen."""
    items = []
    for job in jobs:
        last = client.wait(job, raise_on_failure=False)
        display.summarize(KINDS[last.kind], last.metadata.name, last.status, to_stderr=to_stderr)
        items.append(last.to_dict())
    return items
