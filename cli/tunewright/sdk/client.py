"""Jobs on a cluster."""

import builtins
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar, overload

from tunewright import display
from tunewright.errors import ClusterError, InvalidManifest, JobFailed, UsageError, WaitTimeout
from tunewright.logs import log_lines
from tunewright.remote import jobs
from tunewright.remote.connection import Connection
from tunewright.remote.kubectl import Kubectl
from tunewright.runs import OnCluster
from tunewright.sdk.resources import KubernetesObject, Resource, load, object_of, resource_of
from tunewright_api.base import Json
from tunewright_api.kinds import KINDS
from tunewright_api.status import Phase

AnyResource = Resource[Any, Any]
K = TypeVar("K", bound=KubernetesObject)
R = TypeVar("R", bound=AnyResource)

_SET_BY_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


class Client:
    """Reaches a cluster by the kubeconfig, or else by the pod's service account.

    A job is named as NAME, as KIND/NAME, or by its resource. Every method raises `ClusterError`.

    Args:
        namespace: For manifests that name none. Unset: the context's, or the pod's own.
        context: Unset: the current one.
        kubeconfig: Unset: `KUBECONFIG`, or `~/.kube/config`.
        kubectl: Go through the kubectl program, as the command does.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        context: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        kubectl: bool = False,
    ) -> None:
        settings = namespace, context, Path(kubeconfig) if kubeconfig else None
        if kubectl:
            self._connection: Connection = Kubectl(*settings)
        else:
            from tunewright.remote.api import Api

            self._connection = Api(*settings)

    @overload
    def apply(self, manifest: K) -> K: ...
    @overload
    def apply(self, manifest: Mapping[str, Any]) -> KubernetesObject: ...
    def apply(self, manifest: KubernetesObject | Mapping[str, Any]) -> KubernetesObject:
        """Creates or updates a job, or any other object. Returns it as the cluster has it.

        Raises `InvalidManifest` for what the API server refuses, such as an edit of `training`.
        """
        document = _to_send(manifest)
        try:
            with jobs.needing_tunewright() if document["kind"] in KINDS else nullcontext():
                stored = self._connection.apply(document)
        except ClusterError as error:
            if error.reason != "Invalid":
                raise
            field = re.search(r"\b((?:spec|metadata)[^\s:]*):", str(error))
            raise InvalidManifest(str(error), path=field[1] if field else None) from None
        if stored["kind"] in KINDS:
            return _resource(jobs.job_of(self._connection, stored))
        return object_of(stored)

    @overload
    def get(self, job: R) -> R: ...
    @overload
    def get(self, job: str) -> AnyResource: ...
    def get(self, job: AnyResource | str) -> AnyResource:
        """The job as it is now."""
        return _resource(self._find(job))

    def list(self, kind: str | None = None, *, labels: str = "") -> builtins.list[AnyResource]:
        """The namespace's jobs. `labels` is a selector, such as `team=support`."""
        named = jobs.kind_named(kind) if kind else None
        if kind and not named:
            raise UsageError(f"{kind} is no kind. Use one of {', '.join(KINDS)}.")
        types = map(jobs.type_of, [named] if named else KINDS.values())
        with jobs.needing_tunewright():
            found = self._connection.get(*types, labels=labels)
        return [_resource(jobs.job_of(self._connection, each)) for each in found]

    @overload
    def wait(
        self,
        job: R,
        timeout: float | None = ...,
        *,
        progress: bool = ...,
        raise_on_failure: bool = ...,
    ) -> R: ...
    @overload
    def wait(
        self,
        job: str,
        timeout: float | None = ...,
        *,
        progress: bool = ...,
        raise_on_failure: bool = ...,
    ) -> AnyResource: ...
    def wait(
        self,
        job: AnyResource | str,
        timeout: float | None = None,
        *,
        progress: bool = True,
        raise_on_failure: bool = True,
    ) -> AnyResource:
        """Follows the job to its end, also across a lost connection, and returns it.

        Raises `JobFailed` if it fails, is deleted or waits for a job that has failed, and
        `WaitTimeout` after `timeout` seconds. Neither that nor an interrupt stops the job.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        if isinstance(job, Resource) and isinstance(job._run, OnCluster):
            last = jobs.job_of(self._connection, job.to_dict())  # this one, and no namesake
        else:
            last = self._find(job)
        with display.progress(last.kind, last.name) if progress else nullcontext() as show:
            try:
                for last in last.to_its_end(deadline):  # noqa: B020
                    if show and not last.ended:
                        show(last.status)
            except TimeoutError as error:
                raise WaitTimeout(_resource(last)) from error.__cause__
        if raise_on_failure and last.status.phase is not Phase.SUCCEEDED:
            raise JobFailed(_resource(last))
        return _resource(last)

    def logs(
        self, job: AnyResource | str, *, follow: bool = False, stored: bool = False
    ) -> Iterator[str]:
        """The lines of the job's log, also after its pods are gone.

        `follow` goes on until the job ends. `stored` reads every attempt's from the run directory.
        """
        return log_lines(OnCluster(self._find(job), None), follow=follow, stored=stored)

    def delete(self, job: KubernetesObject | str, *, missing_ok: bool = False) -> None:
        """Deletes a job with its pods, or any other object. Stored results stay."""
        try:
            found = self.get(job) if isinstance(job, str) else job
            self._connection.delete(_to_send(found))
        except ClusterError as error:
            if not (missing_ok and error.reason == "NotFound"):
                raise

    def _find(self, job: AnyResource | str) -> jobs.Job:
        if isinstance(job, str):
            return jobs.find_job(self._connection, job)
        there = jobs.within(self._connection, job.metadata.namespace)
        return jobs.find_job(there, f"{job.kind}/{job.metadata.name}")


def _resource(job: jobs.Job) -> AnyResource:
    return resource_of(job.document, OnCluster(job, None))


def _to_send(manifest: KubernetesObject | Mapping[str, Any]) -> Json:
    if isinstance(manifest, Mapping):
        manifest = found[0] if len(found := load(manifest)) == 1 else manifest
    if not isinstance(manifest, KubernetesObject):
        raise UsageError(
            "Give one resource or dict. For a file or a List, apply each of tunewright.load(path)."
        )
    document = manifest.to_dict()
    document.pop("status", None)
    if not document.get("metadata", {}).get("name"):
        raise InvalidManifest("metadata.name: required; add it", path="metadata.name")
    for name in _SET_BY_THE_SERVER:
        document["metadata"].pop(name, None)
    return document
