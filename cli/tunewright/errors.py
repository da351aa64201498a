"""What the Python API raises. The command shows these without a traceback."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunewright.sdk.resources import Resource

_LIBRARIES = {
    "trainer": ("ray", "peft", "datasets", "filelock"),
    "report": ("matplotlib", "jinja2", "pyarrow"),
}


class TunewrightError(Exception):
    """The base of all. `reason` is one word in CamelCase, for a program to act on."""

    reason = "Error"


class UsageError(TunewrightError):
    """A call that cannot be carried out. Each argument is one problem."""

    reason = "Usage"

    def __str__(self) -> str:
        return "\n".join(self.args)


class InvalidManifest(UsageError, ValueError):  # noqa: N818
    """`path` is that of the first field at fault, such as `spec.training.epochs`."""

    reason = "Invalid"

    def __init__(self, *problems: str, path: str | None = None) -> None:
        super().__init__(*problems)
        self.path = path


class ClusterError(UsageError):
    """`reason` is the API server's, such as NotFound or Forbidden, or else Unreachable."""

    def __init__(self, message: str, reason: str = "Unreachable") -> None:
        super().__init__(message)
        self.reason = reason


class JobFailed(TunewrightError):  # noqa: N818
    """`resource` has the job's status. `resources` are all that the call has run."""

    def __init__(
        self, resource: "Resource[Any, Any]", resources: "Sequence[Resource[Any, Any]]" = ()
    ) -> None:
        super().__init__(resource, resources)
        self.resource, self.resources = resource, list(resources) or [resource]
        self.reason = resource.status.reason

    def __str__(self) -> str:
        job = self.resource
        return f"{job.kind} {job.metadata.name} failed ({self.reason}): {job.status.message}"


class WaitTimeout(TunewrightError, TimeoutError):  # noqa: N818
    """The job goes on. `resource` is as it was last seen, and `reason` is that of its status."""

    def __init__(self, resource: "Resource[Any, Any]") -> None:
        super().__init__(resource)
        self.resource, self.reason = resource, resource.status.reason

    def __str__(self) -> str:
        job, status = self.resource, self.resource.status
        state = f"{status.phase} ({self.reason})"
        return f"{job.kind} {job.metadata.name} is still {state}. {status.message}".strip()


def require_extra(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _LIBRARIES[extra])):
        raise UsageError(
            f"{purpose} needs more libraries: install tunewright[{extra}], from where you "
            f"installed this. In a clone, that is: pip install '.[{extra}]'"
        )
