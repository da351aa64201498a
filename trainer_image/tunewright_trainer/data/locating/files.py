"""A source's files, wherever they are."""

from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedReader

from tunewright_trainer.storage import Location


@dataclass(frozen=True)
class DataFile:
    uri: str
    """For messages."""
    size: int
    place: Location | Callable[[], Location]
    """Or what downloads it. Files past a source's limit are thus never fetched."""

    def open(self) -> BufferedReader:
        return (self.place if isinstance(self.place, Location) else self.place()).open()

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]


@dataclass(frozen=True)
class Listing:
    files: list[DataFile]
    """In the order in which they are read."""
    skipped: tuple[str, ...] = ()
    """The files of a folder that are not taken for data."""
