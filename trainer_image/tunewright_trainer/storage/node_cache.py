"""Files that a run's processes on one node share, and that any of them can make again."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

from tunewright_api.run import digest
from tunewright_trainer.storage.location import Location

MOST_BYTES = 16 << 30
_BLOCK = 4096


class NodeCache:
    """Once it is full it keeps what it has: each epoch reads all, so an eviction gains nothing."""

    def __init__(self, run: Location, limit: int = MOST_BYTES) -> None:
        self._prefix, self._limit = f"tunewright-{os.getuid()}-cache-", limit
        self.folder = Path(gettempdir(), self._prefix + digest(run.uri)[:16])

    def get(self, name: str) -> bytes | None:
        with suppress(OSError):
            return (self._private() / name).read_bytes()
        return None

    def put(self, name: str, content: bytes) -> None:
        """Unless that would take it past its limit, or past half of the disk's room."""
        blocks = -(-len(content) // _BLOCK)
        with suppress(OSError):
            with (self._private() / "blocks").open("ab") as ledger:  # it has a byte for each
                fcntl.flock(ledger, fcntl.LOCK_EX)
                size = (ledger.seek(0, os.SEEK_END) + blocks) * _BLOCK
                if size > min(self._limit, shutil.disk_usage(self.folder).free - len(content)):
                    return
                ledger.write(bytes(blocks))
            Location.local(self.folder / name).write(content)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around a driver's work. It removes what killed drivers have left, and at last its own."""
        try:
            with ExitStack() as held:
                with suppress(OSError):
                    held.enter_context(_locked(self._private(), fcntl.LOCK_SH))
                self._remove_unused()
                yield
        finally:
            self._remove_unused()

    def _remove_unused(self) -> None:
        for folder in self.folder.parent.glob(f"{self._prefix}*"):
            with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(folder)

    def _private(self) -> Path:
        """Another user could have made it first."""
        self.folder.mkdir(0o700, exist_ok=True)
        found = self.folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise PermissionError(f"{self.folder} is not private")
        return self.folder


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, how)
        yield
    finally:
        os.close(handle)
