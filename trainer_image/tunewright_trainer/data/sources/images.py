"""Reads the images that rows name. A row may be anyone's, so it reads only what the job allows."""

import atexit
import hashlib
import json
import os
import posixpath
import re
import shutil
import unicodedata
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import gettempdir
from typing import Self, cast
from uuid import uuid4

from tunewright_api.run import Run
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources import web
from tunewright_trainer.data.sources.files import DataFile
from tunewright_trainer.errors import unreadable_input
from tunewright_trainer.models.images import Image, UnusableImageError, ensure_small
from tunewright_trainer.storage.location import Location, download_folder

_URL = re.compile("https?://", re.IGNORECASE)
_LONGEST_NAME = 1024
_OUTSIDE = "is outside data.images.root, which by default is the folder of the rows"


@cache
def _spool(*owner: object) -> Path:
    """Holds the images that are no local files, so none stays in memory or is fetched again."""
    atexit.register(shutil.rmtree, path := download_folder(owner, uuid4().hex), ignore_errors=True)
    return path


@dataclass(frozen=True)
class ImageFiles:
    """Its methods raise `UnusableImageError`, or a `JobError` for what is no fault of the row."""

    root: Location | None = None
    """Unset: the folder of each data file."""
    hosts: tuple[str, ...] = ()
    spool: Path = field(default_factory=lambda: _spool(os.getpid(), gettempdir()))
    known: dict[bytes, Image | str | None] = field(default_factory=dict, compare=False)
    """By `key_of`: an image, what is wrong with it, or None while it is read."""

    @classmethod
    def of(cls, run: Run, source: Source) -> Self:
        settings = run.spec.data.images
        root, is_chained = (
            settings.root,
            run.upstream and run.upstream.predictions_uri == source.uri,
        )
        if is_chained and not root:
            root = _root_of_the_input(Location.of(source.uri, run).parent)
        return cls(Location.of(root, run) if root else None, tuple(settings.allow_hosts))

    def key_of(self, source: str | bytes, file: DataFile) -> bytes:
        if isinstance(source, str):
            is_path = not (self.root or _URL.match(source) or source.startswith("data:"))
            folder = posixpath.dirname(file.uri) if is_path else ""
            return hashlib.sha256(f"{folder}\0{source}".encode(errors="replace")).digest()
        return hashlib.sha256(source).digest() + b"bytes"

    def load(self, source: str | bytes, file: DataFile) -> Image | str:
        """Or what is wrong with it. `file` has the row."""
        if (found := self.known.get(key := self.key_of(source, file))) is None:
            try:
                found = self._load(source, file, self.spool / key.hex())
            except UnusableImageError as error:
                found = str(error)
            self.known[key] = found
        return found

    def version(self, source: str, file: DataFile) -> str:
        """Changes with the image. That of a URL is fetched anew, and is what `load` then gives."""
        if _URL.match(source):
            (copy := self.spool / self.key_of(source, file).hex()).unlink(missing_ok=True)
            _keep(content := web.fetch_image(source, self.hosts), copy)
            return hashlib.sha256(content).hexdigest()
        try:
            return self._find(source, file).version()
        except OSError as error:
            raise self._unreadable(file, error) from error

    def _load(self, source: str | bytes, file: DataFile, copy: Path) -> Image:
        if isinstance(source, bytes):
            content = source
        elif source.startswith("data:"):
            try:
                content = b64decode(source.partition("base64,")[2] + "==", b"-_")
            except ValueError:
                raise UnusableImageError("is not valid base64") from None
        elif _URL.match(source):
            is_kept = web.is_allowed(source, self.hosts) and copy.exists()
            content = copy.read_bytes() if is_kept else web.fetch_image(source, self.hosts)
        else:
            try:
                content = (place := self._find(source, file)).read()
            except OSError as error:
                raise self._unreadable(file, error) from error
            if not place.store:
                return Image.of(content, place.read)
        image = Image.of(content, copy.read_bytes)
        _keep(content, copy)
        return image

    def _find(self, name: str, file: DataFile) -> Location:
        root = self.root or file.folder
        if not (root or file.beside):
            raise UnusableImageError(
                "is a path, and the rows are in no folder; set data.images.root"
            )
        if len(name.encode(errors="replace")) > _LONGEST_NAME or re.search(
            "[\0-\x1f\ud800-\udfff]", name
        ):
            raise UnusableImageError("is no path or URL")
        name = name.replace("\\", "/")
        for form in dict.fromkeys(
            [name, *(unicodedata.normalize(f, name) for f in ("NFC", "NFD"))]
        ):
            if root and (size := (place := _below(root, form)).size()) is not None:
                ensure_small(size)
                return place
            if not root and file.beside and (found := file.beside(_relative(form))):
                ensure_small(found.size)
                return found.location
        raise UnusableImageError(f"is not in {root.uri if root else posixpath.dirname(file.uri)}")

    def _unreadable(self, file: DataFile, error: OSError) -> Exception:
        """A store that refuses or fails would do so for any image."""
        root = self.root or file.folder
        if root and not root.store and re.search("denied|too long|Too many levels", str(error)):
            return UnusableImageError("cannot be opened")
        return unreadable_input(f"the images in {root.uri if root else file.uri}", error)


def _root_of_the_input(directory: Location) -> str | None:
    """A BatchInference's predictions have the paths of its input."""
    staged = directory / "data" / "staged.json"
    try:
        return cast(str | None, json.loads(staged.read()).get("imageRoot"))
    except (FileNotFoundError, ValueError):
        return None
    except OSError as error:
        raise unreadable_input(staged.uri, error) from error


def _below(root: Location, name: str) -> Location:
    """Links are followed, and must end below the root."""
    name = name.removeprefix(f"{root.uri.rstrip('/')}/")
    if root.store or re.match("(?!file://)[a-zA-Z][-+.a-zA-Z0-9]*:/", name):
        return root / _relative(name)
    top = os.path.realpath(root.path)
    try:
        path = os.path.realpath(Path(top, name.removeprefix("file://")))
    except UnicodeEncodeError:
        raise UnusableImageError("has a name that the locale lacks; set PYTHONUTF8=1") from None
    with suppress(ValueError):
        return Location(root.uri, "", top) / str(Path(path).relative_to(top))
    raise UnusableImageError(_OUTSIDE)


def _relative(name: str) -> str:
    if re.match(r"/|\.\.(/|$)|[^/]*:/", path := posixpath.normpath(name)) or path == ".":
        raise UnusableImageError(_OUTSIDE)
    return path


def _keep(content: bytes, copy: Path) -> None:
    copy.parent.mkdir(0o700, parents=True, exist_ok=True)
    (draft := copy.with_name(uuid4().hex)).write_bytes(content)
    draft.replace(copy)
