"""Brings a model's files to this node, from the Hub or from storage."""

import hashlib
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import httpx2
from huggingface_hub import HfApi, constants, errors, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from tunewright_api.report import Retry
from tunewright_api.run import Run
from tunewright_api.spec.model import AdapterSource, NamedModel
from tunewright_trainer.errors import JobError, unreadable_input
from tunewright_trainer.storage.location import Location, download_folder
from tunewright_trainer.storage.run_directory import RunDirectory

_CONFIG_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin", "model.gguf")
"""In order of preference. A repository often holds the same weights in several formats."""
_NESTED = [f"*/*.{suffix}" for suffix in ("json", "txt", "model", "safetensors", "bin")]
"""Of the files in a repository's folders, only additional chat templates are fetched."""
BACK_OFF = (1, 4, 16)

_HASHED_BYTES = 1 << 20


@dataclass(frozen=True)
class ModelRepo:
    """A model's files at one revision, on the Hub or in storage."""

    name: str
    """On the Hub, or else the folder's URI."""
    version: str | None
    """The Hub's revision, or the folder's fingerprint."""
    folder: Location | None = None
    field: str = "model"
    """Where the spec names it."""

    @classmethod
    def of(
        cls, model: NamedModel | AdapterSource, run: Run, fingerprints: dict[str, str]
    ) -> "ModelRepo":
        if model.uri:
            folder = Location.of(model.uri, run)
            return cls(folder.uri, fingerprints[model.uri], folder)
        field = "model.adapter" if isinstance(model, AdapterSource) else "model"
        return cls(str(model.name), model.revision, field=field)

    @property
    def is_downloaded(self) -> bool:
        """Or else it is read from a volume."""
        return self.folder is None or bool(self.folder.store)

    def fetch_config(self) -> Path:
        """The configuration and the tokenizer. From the Hub, the folder's name is the commit."""
        with disable_progress_bars():
            return self._fetch(_CONFIG_FILES)

    def fetch_weights(self) -> Path:
        return self._fetch_first_of(WEIGHTS)

    def fetch_adapter(self) -> Path:
        return self._fetch_first_of(("adapter_model.safetensors", "adapter_model.bin"))

    @property
    def _name_field(self) -> str:
        return f"{self.field}.{'model' if self.field.startswith('data.') else 'name'}"

    def _fetch_first_of(self, patterns: tuple[str, ...]) -> Path:
        for pattern in patterns:
            folder = self._fetch([*_CONFIG_FILES, pattern])
            if any(folder.glob(pattern)):
                return folder
        message = f"{self.name} has no weights ({' or '.join(patterns)}). Name a full model."
        raise JobError("ModelNotFound", message)

    def _fetch(self, patterns: list[str]) -> Path:
        if self.folder is None:
            return self._from_hub(patterns)
        if not self.folder.store:
            return Path(self.folder.path)
        target = download_folder(self.folder.uri, self.version)
        for name in self.folder.file_sizes():
            if any(fnmatch(name, pattern) for pattern in patterns) and not (target / name).exists():
                (self.folder / name).copy_to(Location.local(target / name))
        return target

    def _from_hub(self, patterns: list[str]) -> Path:
        """The Hub's client waits out a refusal to send a file, but not one to list them."""
        for seconds in BACK_OFF:
            try:
                return self._download(patterns)
            except JobError as error:
                if error.failure.retry is Retry.NEVER:
                    raise
            time.sleep(seconds * random.uniform(1, 1.5))  # so that the nodes do not ask together
        return self._download(patterns)

    def _download(self, patterns: list[str]) -> Path:
        try:
            folder = snapshot_download(
                self.name, revision=self.version, allow_patterns=patterns, ignore_patterns=_NESTED
            )
        except errors.HFValidationError as error:
            raise JobError("ModelNotFound", f"Correct {self._name_field}. {error}") from error
        except errors.GatedRepoError as error:
            message = f"{self.name} is gated. Accept its terms on the Hub, and set HF_TOKEN."
            raise JobError("ModelNotFound", message) from error
        except errors.RevisionNotFoundError as error:
            message = f"{self.name} has no revision {self.version}. Correct {self.field}.revision."
            raise JobError("ModelNotFound", message) from error
        except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
            raise self._hub_error(error) from error
        return Path(folder)

    def _hub_error(self, error: Exception) -> JobError:
        if constants.HF_HUB_OFFLINE:
            message = f"{self.name} is not in the cache, and HF_HUB_OFFLINE is set."
            return JobError("ModelNotFound", message)
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        status = answer.response.status_code if isinstance(answer, errors.HfHubHTTPError) else 0
        if status in (401, 403, 404):
            return JobError("ModelNotFound", self._why_refused(status))
        message = f"Cannot reach the Hub for {self.name}; if offline, use {self.field}.uri."
        return JobError("HubUnavailable", f"{message} ({answer or error})", Retry.COUNTED)

    def _why_refused(self, status: int) -> str:
        """A mirror may serve a model's files, and yet not the API that lists them."""
        markers = ("config.json", "adapter_config.json") if status != 401 else ()
        with suppress(httpx2.HTTPError, OSError):
            if any(HfApi().file_exists(self.name, name, revision=self.version) for name in markers):
                return (
                    f"{constants.ENDPOINT} has files of {self.name}, but answers {status} when "
                    "asked to list or send the rest. Point HF_ENDPOINT at a mirror that also "
                    f"serves /api/models, or copy the files to a folder and set {self.field}.uri."
                )
        return (
            f"{constants.ENDPOINT} answers {status} for the model {self.name}. Check "
            f"{self._name_field}; if it is private, set HF_TOKEN."
        )


def pin_model(
    source: ModelRepo, directory: RunDirectory, name: str = "modelCommit"
) -> tuple[ModelRepo, Path]:
    """A branch on the Hub can move between attempts, and even between two nodes' downloads."""
    if source.folder:
        return source, source.fetch_config()
    source = replace(source, version=directory.pinned(name) or source.version)
    settings = source.fetch_config()
    return replace(source, version=directory.pin(name, settings.name)), settings


def fingerprint_model(folder: Location, *, cards: bool = True) -> str:
    """Of each file, the size and both ends are hashed. A manifest has the size of its card."""
    try:
        if folder.is_file() or not (sizes := folder.file_sizes()):
            message = f"There is no folder at {folder.uri}. Correct the URI, or put it there."
            raise JobError("InputNotFound", message)
        total = hashlib.sha256()
        for name, size in sorted(sizes.items()):
            if name.endswith((".md", "tunewright.json")) and not cards:
                continue
            with (folder / name).open() as file:
                total.update(f"{name} {size}".encode() + file.read(_HASHED_BYTES))
                file.seek(max(0, size - _HASHED_BYTES))
                total.update(file.read())
        return total.hexdigest()
    except OSError as error:
        raise unreadable_input(folder.uri, error) from error
