"""Data sets on the Hugging Face Hub.

`datasets` says which files make up a config and a split. Its loaders are not used, since they
retype cells: `007` would become 7, and `None` nothing.
"""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from glob import has_magic
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi, RepoFile, constants, errors, hf_hub_download

from tunewright_api.report import Retry
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources.files import DataFile, FileListing, file_type_of, is_an_image
from tunewright_trainer.errors import JobError
from tunewright_trainer.storage.location import Location

_PREFIX = "hf://datasets/"
_SPLITS = {"eval": "validation", "test": "test", "input": "test"}
"""By a source's field. Any other is trained on."""


def commit_of(source: Source) -> str:
    name, _ = _parse(source)
    with _hub_errors(name):
        return str(HfApi().dataset_info(name, revision=source.revision, expand=["sha"]).sha)


def list_files(source: Source, role: str, commit: str) -> FileListing:
    name, _ = _parse(source)
    with _hub_errors(name):
        splits = _splits(source, commit)
        split = source.split or _SPLITS.get(role, "train")
        # A split is not taken for another: scoring on the training rows would mislead.
        any_will_do = role not in ("eval", "test") or _parse(source)[1]
        if not source.split and len(splits) == 1 and any_will_do:
            [split] = splits
        if split not in splits:
            message = (
                f"{name} has no split {split}. Set data.{role}.split to one of {list(splits)}."
            )
            raise JobError("InputNotFound", message)
        paths = [url.removeprefix(f"{_PREFIX}{name}@{commit}/") for url in splits[split]]
        if outside := next((path for path in paths if "://" in path), None):
            message = f"{name} points to {outside}, outside its repository. Name that as the uri."
            raise JobError("DataInvalid", message)
        tree = HfApi().list_repo_tree(name, recursive=True, revision=commit, repo_type="dataset")
        sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
    paths = [path for path in paths if not is_an_image(path)] or paths
    return FileListing([each for path in paths if (each := _file(name, commit, sizes, "", path))])


def _file(name: str, commit: str, sizes: dict[str, int], folder: str, path: str) -> DataFile | None:
    if (path := posixpath.join(folder, path)) not in sizes:
        return None
    beside = partial(_file, name, commit, sizes, posixpath.dirname(path))
    fetch = partial(_fetch, name, commit, path)
    return DataFile(f"{_PREFIX}{name}/{path}", sizes[path], fetch, beside)


def _parse(source: Source) -> tuple[str, str]:
    """The repository, and any path in it."""
    owner, name, *path = source.uri.removeprefix(_PREFIX).rstrip("/").split("/", 2)
    return f"{owner}/{name}", "".join(path)


def _splits(source: Source, commit: str) -> dict[str, list[str]]:
    import datasets  # takes seconds

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # that is a call to another host
    datasets.disable_progress_bars()
    name, path = _parse(source)
    try:
        builder: Any = datasets.load_dataset_builder(
            _PREFIX + name,
            source.config,
            data_files=_pattern(path) if path else None,
            revision=commit,
        )
    except (FileNotFoundError, ValueError, RuntimeError) as error:
        if isinstance(error, errors.HfHubHTTPError):
            raise
        cause = " ".join(str(error).partition("Example of usage")[0].split())
        if isinstance(error, FileNotFoundError):  # whose text speaks of local folders
            cause = "It has no data files."
        message = f"Cannot use {source.uri}. Check its path and config. {cause}"
        raise JobError("InputNotFound", message) from error
    return {str(split): list(urls) for split, urls in builder.config.data_files.items()}


def _pattern(path: str) -> str:
    return path if has_magic(path) or file_type_of(path) else f"{path}/**"


def _fetch(name: str, commit: str, path: str) -> Location:
    with _hub_errors(name):
        return Location.local(
            Path(hf_hub_download(name, path, repo_type="dataset", revision=commit))
        )


@contextmanager
def _hub_errors(name: str) -> Iterator[None]:
    if constants.HF_HUB_OFFLINE:
        message = f"{name} is on the Hub, and HF_HUB_OFFLINE is set. Copy its files to storage."
        raise JobError("InputNotFound", message)
    try:
        yield
    except errors.HFValidationError as error:
        raise JobError("InputNotFound", f"Correct the data's uri. {error}") from error
    except errors.RevisionNotFoundError as error:
        message = f"The data set {name} has no such revision. Correct revision."
        raise JobError("InputNotFound", message) from error
    except (httpx2.HTTPError, errors.LocalEntryNotFoundError, ConnectionError) as error:
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        status = answer.response.status_code if isinstance(answer, errors.HfHubHTTPError) else 0
        if status in (401, 403, 404):
            message = (
                f"{constants.ENDPOINT} answers {status} for the data set {name}. Check the uri; if "
                "it is private or gated, get access and set HF_TOKEN. A mirror must also serve "
                "/api/datasets."
            )
            raise JobError("InputNotFound", message) from error
        message = f"Cannot reach the Hub for {name}; if offline, copy the files."
        raise JobError("HubUnavailable", f"{message} ({error})", Retry.COUNTED) from error
