"""`publish.uri`: a copy in a bucket or on a volume.

On a volume the copy is made beside its place, and renamed. A bucket has no rename, so there the
file without which nothing loads the model goes last.
"""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from tunewright_trainer.publishing.target import ConflictError, Origin, files_of
from tunewright_trainer.storage.artifacts import copy_files
from tunewright_trainer.storage.exports import CARD, ExportFiles, FolderOwner, damaged_files
from tunewright_trainer.storage.location import TEMPORARY_FILE, Location
from tunewright_trainer.storage.run_directory import PROMPT_HASHES
from tunewright_trainer.storage.versions import Versions

log = logging.getLogger(__name__)

_LAST = ("config.json", "adapter_config.json")
_FILES_AT_ONCE = 2


@dataclass(frozen=True)
class FolderTarget:
    """A folder that the user has named."""

    folder: Location
    origin: Origin

    access = "Check that the bucket or volume exists, and the job's permissions."

    @property
    def name(self) -> str:
        return self.folder.uri

    def check(self) -> None:
        if self._is_ours():
            return
        draft = self._draft()
        probe = (draft if draft == self.folder else draft.parent) / f".probe-{uuid4().hex}"
        probe.write(b"")
        probe.remove()

    def publish(self, export: Location) -> str:
        draft = self.folder if self._is_ours() else self._draft()
        if FolderOwner.load(draft) is None:
            FolderOwner(run=self.origin.name, key=self.origin.key).save(draft)
        there = draft.file_sizes()
        for name in filter(TEMPORARY_FILE.fullmatch, there):
            (draft / name).remove()
        left = [name for name in files_of(export) if name not in there]
        left += [PROMPT_HASHES] if _lacks_hashes(export, there) else []
        if damaged := sorted(_damaged(draft, export) & there.keys()):
            log.warning("Replacing what is damaged in %s: %s", draft.uri, ", ".join(damaged))
            left += damaged
        copy_files(export, draft, (name for name in left if name not in _LAST), _FILES_AT_ONCE)
        copy_files(export, draft, (name for name in left if name in _LAST))
        if draft != self.folder:
            Path(draft.path).rename(self.folder.path)
        return self.folder.uri

    def _is_ours(self) -> bool:
        """False for a folder that is free."""
        fix = "Choose another publish.uri, or remove that folder."
        if self.folder.size() is not None:
            raise ConflictError("It is a file. Choose another publish.uri.")
        if Versions(self.folder).records.numbers():
            raise ConflictError("It holds numbered versions. To add one, set publish.alias.")
        if owner := FolderOwner.load(self.folder):
            if owner.key != self.origin.key:
                raise ConflictError(f"It holds {self.origin.other_model(owner.run)}. {fix}")
            return True
        if others := [n for n in self.folder.children() if n[:1] not in "." and n != "lost+found"]:
            raise ConflictError(f"It holds other files, such as {others[0]}. {fix}")
        return False

    def _draft(self) -> Location:
        folder = self.folder
        if folder.store or os.path.ismount(folder.path) or folder.children():
            return folder
        return folder.parent / f".{folder.name}-{self.origin.key[:8]}.partial"


def _lacks_hashes(export: Location, there: dict[str, int]) -> bool:
    """Only this target gets them, so that a job on the copy knows what the model has seen."""
    return (export / PROMPT_HASHES).size() not in (None, there.get(PROMPT_HASHES))


def _damaged(copy: Location, export: Location) -> set[str]:
    """An edit to the copy's card or settings is no damage."""
    manifest, sizes, there = ExportFiles.load(export), files_of(export), copy.file_sizes()
    assert manifest
    shared = sizes.keys() & there.keys()
    unlisted = shared - manifest.sha256.keys() - {CARD}
    listed = manifest.replace(
        files={name: sizes[name] for name in shared},
        sha256=manifest.sha256 | {name: (export / name).sha256() for name in unlisted},
    )
    found = {name for name, _ in damaged_files(copy, listed, hashing=True)}
    is_shorter = CARD in shared and there[CARD] < sizes[CARD]
    is_cut = is_shorter and (export / CARD).read().startswith((copy / CARD).read())
    return found | {CARD} if is_cut else found
