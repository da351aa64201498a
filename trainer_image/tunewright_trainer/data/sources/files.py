"""A source's files, wherever they are."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedReader
from pathlib import PurePosixPath

from tunewright_api.spec.source import FileType
from tunewright_trainer.storage.location import Location

_BY_SUFFIX: dict[str, FileType] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".parquet": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".xlsx": "xlsx",
    ".txt": "text",
    ".text": "text",
}
IMAGE_SUFFIX = r"\.(?i:jpe?g|jfif|png|webp|tiff?|gif|bmp|hei[cf]|avif)"
"""With some that cannot be decoded, so that their rows are not taken for text."""


@dataclass(frozen=True)
class DataFile:
    """One file of a source."""

    uri: str
    """For messages."""
    size: int
    place: Location | Callable[[], Location]
    """Or what downloads it. Files past a source's limit are thus never fetched."""
    beside: "Callable[[str], DataFile | None] | None" = None
    """For one that is downloaded: finds another file by its path from this one's folder."""

    def open(self) -> BufferedReader:
        return self.location.open()

    @property
    def location(self) -> Location:
        return self.place if isinstance(self.place, Location) else self.place()

    @property
    def folder(self) -> Location | None:
        is_stored = isinstance(self.place, Location) and self.place.uri == self.uri
        return self.location.parent if is_stored else None

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]


@dataclass(frozen=True)
class FileListing:
    """The files of a source that are read, and those that are skipped."""

    files: list[DataFile]
    """In the order in which they are read."""
    skipped: tuple[str, ...] = ()
    """The files of a folder that are not taken for data."""


def is_an_image(name: str) -> bool:
    return bool(re.search(f"{IMAGE_SUFFIX}$", name))


def file_type_of(name: str) -> FileType | None:
    return _BY_SUFFIX.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)
