"""Finds one of our resources on a cluster, and follows its status."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from tunewright import display
from tunewright.errors import UsageError
from tunewright.remote.kubectl import ClusterError, Kubectl
from tunewright_api import GROUP
from tunewright_api.base import Json
from tunewright_api.kind import Kind
from tunewright_api.kinds import KINDS
from tunewright_api.status import Phase, Status
from tunewright_api.transitions import enter
from tunewright_operator.children.names import UID_LABEL

_PATIENCE = 300
"""Seconds for which a cluster may be out of reach."""
_WAITING = ("WaitingForUpstream", "UpstreamFailed")
_SPELLINGS = {
    word: kind
    for kind in KINDS.values()
    for word in (kind.name.lower(), kind.plural, *kind.short_names)
}


@dataclass(frozen=True)
class Job:
    """Its spec is not validated, as the cluster may run a later release than the command."""

    kubectl: Kubectl
    document: Json

    @property
    def kind(self) -> Kind:
        return KINDS[self.document["kind"]]

    @property
    def name(self) -> str:
        return str(self.document["metadata"]["name"])

    @property
    def title(self) -> str:
        return f"{self.kind.name} {self.name}"

    @property
    def uid(self) -> str:
        return str(self.document["metadata"]["uid"])

    @property
    def status(self) -> Status:
        return self.kind.status.model_validate(self.document.get("status", {}))

    @property
    def ended(self) -> bool:
        """A failure from before the last edit is no end: that edit may be a new retryToken."""
        current = self.status.observed_generation == self.document["metadata"]["generation"]
        return current and self.status.phase.finished

    def children(self, resource: str, *labels: str) -> list[Json]:
        """The oldest first."""
        selector = ",".join([f"{UID_LABEL}={self.uid}", *labels])
        found = self.kubectl.get(resource, f"--selector={selector}")
        return sorted(found, key=lambda child: child["metadata"]["creationTimestamp"])

    def to_its_end(self) -> Iterator["Job"]:
        """This job now and after each change. The last tells how it has ended, or why it cannot."""
        job = self
        for job in self._changes():
            # The operator waits for a failed upstream to be fixed. A script must not.
            if failed := job._failed_upstream(frozenset()):
                message = f"It waits for {failed.title}, which has failed ({failed.status.reason})."
                yield job._saying(Phase.PENDING, "UpstreamFailed", message)
                return
            yield job
            if job.ended:
                return
        yield job._saying(Phase.FAILED, "Deleted", "The resource was deleted before it ended.")

    def _failed_upstream(self, passed: frozenset[str]) -> "Job | None":
        """However far up the line."""
        if self.status.reason not in _WAITING or self.uid in passed:
            return None
        with suppress(ClusterError, ValidationError):
            for named in self.kind.spec.model_validate(self.document["spec"]).references.values():
                for document in self.kubectl.get(_address(KINDS[named.kind], named.name)):
                    other = replace(self, document=document)
                    if other.ended and other.status.phase is Phase.FAILED:
                        return other
                    if further := other._failed_upstream(passed | {self.uid}):
                        return further
        return None

    def _saying(self, phase: Phase, reason: str, message: str) -> "Job":
        status = enter(self.status, phase, reason, message)
        return replace(self, document={**self.document, "status": status.to_json()})

    def _changes(self) -> Iterator["Job"]:
        """This job now and after each change, until it is deleted."""
        address = _address(self.kind, self.name)
        watch = ("--watch", "--output-watch-events", "-ojson", "--request-timeout=120s")
        while document := self._read_patiently(address):
            yield replace(self, document=document)
            with suppress(ClusterError):  # the next read tells whether it matters
                for event in map(json.loads, self.kubectl.lines("get", address, *watch)):
                    if event["type"] == "DELETED" or not self._is(event["object"]):
                        break
                    yield replace(self, document=event["object"])
            time.sleep(1)

    def _is(self, document: Json) -> bool:
        return bool(document.get("metadata", {}).get("uid") == self.uid)

    def _read_patiently(self, address: str) -> Json | None:
        give_up = None
        while True:
            try:
                return next(filter(self._is, self.kubectl.get(address)), None)
            except ClusterError as error:
                if give_up is None:
                    give_up = time.monotonic() + _PATIENCE
                    display.note(f"{error} Trying again for {_PATIENCE // 60} minutes.")
                elif time.monotonic() > give_up:
                    raise
                time.sleep(2)


def kind_named(word: str) -> Kind | None:
    """In any of kubectl's spellings."""
    return _SPELLINGS.get(word.lower().removesuffix(f".{GROUP}"))


def with_kinds(words: list[str]) -> list[str]:
    """`KIND NAME` is taken for `KIND/NAME`, as by kubectl."""
    if len(words) > 1 and kind_named(words[0]):
        return [f"{words[0]}/{name}" for name in words[1:]]
    return words


def find_job(kubectl: Kubectl, text: str) -> Job:
    """`text` is NAME or KIND/NAME."""
    word, _, name = text.rpartition("/")
    kind = kind_named(word)
    if not name or (word and not kind):
        raise UsageError(f"{text}: write NAME, or KIND/NAME with one of {', '.join(KINDS)}.")
    try:
        found = kubectl.get(
            *(_address(each, name) for each in ([kind] if kind else KINDS.values()))
        )
    except ClusterError as error:
        if "doesn't have a resource type" in str(error):
            raise UsageError("This cluster lacks Tunewright. Check --context.") from error
        raise
    if not found:
        where = f"namespace {kubectl.namespace}" if kubectl.namespace else "the context's namespace"
        what = kind.name if kind else "job"
        raise UsageError(f"There is no {what} {name} in {where}. Apply it, or check --namespace.")
    if len(found) > 1:
        choices = " or ".join(f"{each['kind'].lower()}/{name}" for each in found)
        raise UsageError(f"Several jobs are named {name}; write {choices}.")
    return Job(replace(kubectl, namespace=found[0]["metadata"]["namespace"]), found[0])


def names(kubectl: Kubectl) -> list[str]:
    """Every way to name a job of the namespace."""
    resources = ",".join(f"{kind.plural}.{GROUP}" for kind in KINDS.values())
    listed = kubectl.run("get", resources, "-oname", "--request-timeout=3s").decode().split()
    whole = [each.replace(f".{GROUP}/", "/") for each in listed]
    return sorted({*whole, *(each.partition("/")[2] for each in whole)})


def _address(kind: Kind, name: str) -> str:
    return f"{kind.plural}.{GROUP}/{name}"
