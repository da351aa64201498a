"""What we ask of a cluster, by its API or through kubectl."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tunewright_api.base import Json

FIELD_MANAGER = "tunewright"


class ResourceType(NamedTuple):
    api_version: str
    plural: str


PODS, EVENTS = ResourceType("v1", "pods"), ResourceType("v1", "events")
RAY_JOBS = ResourceType("ray.io/v1", "rayjobs")


@dataclass(frozen=True)
class Connection(ABC):
    """Every method raises `ClusterError`. A document's own namespace outranks this one."""

    namespace: str | None = None
    context: str | None = None
    kubeconfig: Path | None = None

    @abstractmethod
    def get(
        self, *types: ResourceType, name: str = "", labels: str = "", fields: str = ""
    ) -> list[Json]:
        """Those that exist."""

    @abstractmethod
    def watch(self, kind: ResourceType, name: str, seconds: int) -> Iterator[Json]:
        """The events of one object, beginning with its present state."""

    @abstractmethod
    def create(self, document: Json) -> None: ...

    @abstractmethod
    def apply(self, document: Json) -> Json:
        """On the server's side."""

    @abstractmethod
    def delete(self, document: Json) -> None:
        """Does not wait until it is gone."""

    @abstractmethod
    def log(self, pod: str, container: str, *, follow: bool) -> Iterator[bytes]:
        """Its lines."""

    @abstractmethod
    def execute(self, pod: str, *command: str) -> bytes:
        """Returns the standard output."""
