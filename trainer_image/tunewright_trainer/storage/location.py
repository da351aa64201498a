"""Files and folders by URI, the same on a disk and in a bucket.

A file is written atomically, and can be created on the condition that it is new. Nothing else is
assumed: no append, no rename and no lock.
"""

import errno
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BufferedReader, BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import BinaryIO
from uuid import uuid4

from pyarrow import Buffer, NativeFile, fs

from tunewright_api import uris
from tunewright_api.run import Run, digest
from tunewright_trainer.storage.filesystems import SCHEMES, file_system

_CHUNK = 8 << 20
_RANGE, _RANGES_AT_ONCE = 16 << 20, 8
TEMPORARY_FILE = re.compile(r"\.[0-9a-f]{32}\.tmp")
"""The name of a file on a disk while it is written, which a kill leaves behind."""


@dataclass(frozen=True)
class Location:
    """A file or a folder, on a disk or in a bucket."""

    uri: str
    """As users know it, and as it goes into a status."""
    store: str
    """A key of `SCHEMES`. It is empty for the local file system."""
    path: str

    @classmethod
    def of(cls, uri: str, run: Run) -> "Location":
        return cls.at(uri, run.mounts, run.base)

    @classmethod
    def at(cls, uri: str, mounts: Path, base: Path) -> "Location":
        """Claims and ConfigMaps are under `mounts`, and a plain path is relative to `base`."""
        parts = uris.Uri.parse(uri)
        if mount := parts.mount_point(mounts):
            return cls(uri, "", str(mount / parts.path))
        if parts.scheme:
            return cls(uri, parts.scheme, f"{parts.root}/{parts.path}".rstrip("/"))
        return cls.local(base / Path(uri).expanduser())

    @classmethod
    def local(cls, path: Path) -> "Location":
        text = str(path.resolve())
        return cls(text, "", text)

    def __truediv__(self, name: str) -> "Location":
        return Location(uris.join(self.uri, name), self.store, uris.join(self.path, name))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        uri, path = (text.rstrip("/").rpartition("/")[0] for text in (self.uri, self.path))
        return Location(uri, self.store, path)

    def is_at(self, other: "Location") -> bool:
        """However the two URIs are spelt."""
        return (self.store, self.path) == (other.store, other.path)

    def is_file(self) -> bool:
        return bool(self._files.get_file_info(self.path).is_file)

    def size(self) -> int | None:
        """None for anything but a file."""
        if self.store and "/" not in self.path:  # a bucket
            return None
        entry = self._files.get_file_info(self.path)
        return int(entry.size) if entry.is_file else None

    def modified(self) -> int:
        """In nanoseconds since 1970, or 0 if that is not known."""
        return int(self._files.get_file_info(self.path).mtime_ns or 0)

    def version(self) -> str:
        """Changes with a file's content. A store is only asked for the tag that it keeps."""
        if self.store:
            with self._files.open_input_file(self.path) as file:
                tags = file.metadata()
            if tag := tags.get("md5Hash") or tags.get("ETag") or tags.get("etag"):
                return str(tag.decode())
        return self.sha256()

    def children(self) -> list[str]:
        below = map(self._path_of, self._entries(deep=self._is_flat))
        return sorted({path.partition("/")[0] for path in below})

    def file_sizes(self, *, deep: bool = False) -> dict[str, int]:
        """By their paths from this folder."""
        files = (entry for entry in self._entries(deep=deep) if entry.is_file)
        return {self._path_of(file): file.size for file in files}

    def open(self) -> BufferedReader:
        return BufferedReader(self._files.open_input_file(self.path), 1 << 20)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_range(self, start: int, size: int) -> bytes:
        if self.store and (own := SCHEMES[self.store].read_range):
            bucket, _, key = self.path.partition("/")
            return own(bucket, key, size, start)
        with self._files.open_input_file(self.path) as file:
            return bytes(file.read_at(size, start))

    def sha256(self) -> str:
        total = hashlib.sha256()
        with self.open() as file:
            while chunk := file.read(_CHUNK):
                total.update(chunk)
        return total.hexdigest()

    def write(self, content: bytes) -> None:
        if self.store:
            self._upload(content)
        else:
            self.store_from(BytesIO(content))

    def create(self, content: bytes) -> bool:
        """Unless the file exists, atomically. Returns whether it now has this content.

        So a request that is repeated, since its answer was lost, does not lose against itself.
        Raises `NotImplementedError` where the store says that it cannot do this.
        """
        with suppress(FileExistsError):
            if not self.store:
                with self._writing(only_new=True) as sink:
                    sink.write(content)
            elif create := SCHEMES[self.store].create:
                bucket, _, key = self.path.partition("/")
                create(bucket, key, content)
            else:
                raise NotImplementedError("it has no conditional write")
        return self.read() == content

    def store_from(self, source: BinaryIO) -> None:
        """Into a local file."""
        with self._writing() as sink:
            shutil.copyfileobj(source, sink, _CHUNK)

    def copy_to(self, target: "Location") -> None:
        if self.store and target.store:
            with TemporaryDirectory() as scratch:
                self._download(copy := Location.local(Path(scratch, self.name)))
                copy.copy_to(target)
        elif self.store:
            self._download(target)
        elif target.store:
            target._upload(Path(self.path))
        else:
            with self.open() as source:
                target.store_from(source)

    def remove(self) -> None:
        """A file, or a folder with all in it. It need not exist."""
        with suppress(FileNotFoundError):
            if self.is_file():
                self._files.delete_file(self.path)
            elif self._is_flat:
                for name in self.children():
                    (self / name).remove()
            else:
                self._files.delete_dir(self.path)

    def on_disk(self, version: object) -> Path:
        """This file as a local one. A remote file is fetched once for each node and version."""
        if not self.store:
            return Path(self.path)
        copy = download_folder(self.uri, version) / self.name
        if not copy.exists():
            self.copy_to(Location.local(copy))
        return copy

    @property
    def _is_flat(self) -> bool:
        return bool(self.store) and not SCHEMES[self.store].has_folders

    @property
    def _files(self) -> fs.FileSystem:
        return file_system(self.store, self.path.partition("/")[0])

    def _entries(self, *, deep: bool = False) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=deep)
        try:
            return list(self._files.get_file_info(selector))
        except FileNotFoundError:  # Arrow's error for a folder that was made as it looked
            return list(self._files.get_file_info(selector))

    def _path_of(self, entry: fs.FileInfo) -> str:
        """From this folder. Arrow cannot open a name that is not UTF-8, which is only shown."""
        try:
            path: str = entry.path
        except UnicodeDecodeError as error:
            path = error.object.decode(errors="backslashreplace")
        return path.removeprefix(self.path).lstrip("/")

    def _upload(self, content: Path | bytes) -> None:
        bucket, _, key = self.path.partition("/")
        SCHEMES[self.store].upload(bucket, key, content)

    def _download(self, target: "Location") -> None:
        """One connection to a store is slow, so several each read a range."""
        with ExitStack() as stack:
            if own := SCHEMES[self.store].read_range:
                bucket, _, key = self.path.partition("/")
                read: Callable[[int, int], bytes | Buffer] = partial(own, bucket, key)
                if (size := self.size()) is None:
                    raise FileNotFoundError(errno.ENOENT, "No such object", self.uri)
            else:
                source = stack.enter_context(self._files.open_input_file(self.path))
                read, size = partial(_pooled_range, source), int(source.size())
            sink = stack.enter_context(target._writing()).fileno()

            def copy(start: int) -> None:
                chunk = read(wanted := min(_RANGE, size - start), start)
                if len(chunk) != wanted:
                    raise OSError(f"{self.uri} changed while it was downloaded")
                written = 0
                while written < wanted:  # a disk that is nearly full takes only a part
                    written += os.pwrite(sink, memoryview(chunk)[written:], start + written)

            with ThreadPoolExecutor(_RANGES_AT_ONCE) as pool:
                list(pool.map(copy, range(0, size, _RANGE)))

    @contextmanager
    def _writing(self, *, only_new: bool = False) -> Iterator[BinaryIO]:
        """A local file."""
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if only_new:  # a link is atomic on NFS too, and shows no file that is half written
                target.hardlink_to(draft)
            else:
                draft.replace(target)
        except OSError as error:
            if only_new and error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise NotImplementedError(f"it has no hard links: {error.strerror}") from error
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                error.filename = self.uri  # a failed write names no file
            raise
        finally:
            draft.unlink(missing_ok=True)


def _pooled_range(source: NativeFile, size: int, start: int) -> Buffer:
    """In memory that Arrow uses again. The pages of `read_at`'s bytes are new each time."""
    return source.get_stream(start, size).read_buffer(size)


def download_folder(*identity: object) -> Path:
    """Where this node keeps its copy of something remote."""
    return Path(gettempdir(), f"tunewright-{os.getuid()}", digest(*identity)[:16])
