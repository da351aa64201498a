"""`tunewright logs`: from the submitter pod while there is one, and else from the run directory."""

import re
import sys
from collections import Counter
from dataclasses import replace
from itertools import islice

from tunewright import display
from tunewright.errors import UsageError
from tunewright.escaping import printable
from tunewright.remote.jobs import Job
from tunewright.remote.kubectl import ClusterError
from tunewright.runs import OnCluster, Run
from tunewright_api.base import Json
from tunewright_api.status import Phase
from tunewright_operator.children.names import ATTEMPT_LABEL

_SUBMITTERS = ("submitter", "ray-job-submitter")
"""Our container in a pod of its own, and the one that KubeRay adds to the head in SidecarMode."""


def print_log(run: Run, *, follow: bool, stored: bool) -> None:
    if isinstance(run, OnCluster) and not stored:
        if follow:
            job, has_printed = _follow(run.job)
            run = replace(run, job=job)
        else:
            has_printed = any(_print_pod(run.job, pod) for pod in _submitter(run.job))
        if has_printed:
            return
    elif follow:
        raise UsageError("A stored log cannot be followed; remove --follow.")
    _print_stored(run)


def _submitter(job: Job) -> list[Json]:
    """That of the latest attempt, if it has started."""
    pods = job.children("pods", f"{ATTEMPT_LABEL}={job.status.attempt}")
    return [pod for pod in pods if _container(pod) and pod["status"]["phase"] != "Pending"][-1:]


def _container(pod: Json) -> str | None:
    names = (container["name"] for container in pod["spec"]["containers"])
    return next((name for name in names if name in _SUBMITTERS), None)


def _print_pod(job: Job, pod: Json, *flags: str, skip: int = 0) -> int:
    """Returns the number of lines. The pod, its node or the connection may go at any moment."""
    count, flags = 0, (*flags, f"--container={_container(pod)}")
    try:
        for line in islice(job.kubectl.lines("logs", pod["metadata"]["name"], *flags), skip, None):
            _write(line)
            count += 1
    except ClusterError as error:
        if "Forbidden" in str(error):
            raise UsageError(f"{error}\nWith --stored, the run directory is read.") from error
        display.note(f"The pod's log {'is cut short' if count else 'cannot be had'}. {error}")
    return count


def _follow(first: Job) -> tuple[Job, bool]:
    """Returns the job as it was last seen, and whether any pod had a log."""
    printed, whole, told = Counter[str](), set(), None
    for job in first.to_its_end():
        status = job.status
        if status.phase not in (Phase.RUNNING, Phase.SUCCEEDED) and status.reason != told:
            told = status.reason
            display.note(f"{job.title} is {status.phase} ({told}). {status.message}")
        for pod in _submitter(job):
            if (name := pod["metadata"]["name"]) not in whole:
                printed[name] += _print_pod(job, pod, "--follow", skip=printed[name])
            if pod["status"]["phase"] != "Running":
                whole.add(name)
    return job, printed.total() > 0


def _print_stored(run: Run) -> None:
    files = run.read("logs/start-*")
    starts = {name: int(found[1]) for name in files if (found := re.match(r"logs/\w+-(\d+)", name))}
    if not starts:
        raise UsageError(f"{run.uri} holds no log yet.")
    for name in sorted(starts, key=lambda name: (starts[name], name)):
        display.note(f"--- {run.uri}/{name}")
        _write(files[name])


def _write(content: bytes) -> None:
    """Rows may be quoted in a log, so a terminal gets no command from it, and no colour either."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", content.decode(errors="replace"))
    sys.stdout.write(printable(text.replace("\r\n", "\n")))
    sys.stdout.flush()
