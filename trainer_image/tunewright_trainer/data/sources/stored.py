"""A file, a folder or a glob in storage."""

import re
from glob import has_magic

from fsspec.utils import glob_translate

from tunewright_api.run import Run
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources.files import DataFile, FileListing, file_type_of
from tunewright_trainer.errors import JobError, unreadable_input
from tunewright_trainer.storage.location import Location

# Such as .git, Spark's _SUCCESS, Excel's lock files and a ConfigMap's ..data.
_HIDDEN = re.compile(r"(^|/)(\.|_|~\$)")
_NOTES = re.compile(r"(?i)(^|/)(readme|licen[cs]e)[^/]*$")


def list_files(source: Source, run: Run) -> FileListing:
    location = Location.of(source.uri, run)
    try:
        if (size := location.size()) is not None:  # first, since a name may hold brackets
            return FileListing([DataFile(location.uri, size, location)])
        if sizes := _visible(location, deep=True):
            return _folder(location, sizes, source)
        if files := _glob(source.uri, run):
            return FileListing(files)
    except OSError as error:
        raise unreadable_input(location.uri, error) from error
    message = f"There is no file at {location.uri}. Correct the URI, or put it there."
    raise JobError("InputNotFound", message)


def _folder(folder: Location, sizes: dict[str, int], source: Source) -> FileListing:
    if (
        any(name.endswith(".arrow") for name in sizes)
        and not source.file_type
        and ({name.rpartition("/")[2] for name in sizes} >= {"state.json", "dataset_info.json"})
    ):
        message = f"{folder.uri} holds Arrow files from save_to_disk, which are not read."
        raise JobError("DataInvalid", f"{message} Write the rows with to_parquet or to_json.")
    types = {name: file_type_of(name) for name in sizes if not _NOTES.search(name)}
    if source.file_type:
        types = {
            name: source.file_type for name, t in types.items() if t in (None, source.file_type)
        }
    examples = {kind: name for name, kind in reversed(types.items()) if kind}
    if len(examples) != 1:
        found = ", ".join(list(examples.values() or sizes)[:5])
        problem = "files of several types" if examples else "no file of a known type"
        message = f"{folder.uri} holds {problem}: {found}. Choose with fileType, or with a glob"
        raise JobError("DataInvalid", f"{message} such as {(folder / '*.jsonl').uri}.")
    return FileListing(
        [_file(folder, name, size) for name, size in sizes.items() if types.get(name)],
        tuple(name for name in sizes if not types.get(name)),
    )


def _glob(uri: str, run: Run) -> list[DataFile]:
    parts = uri.split("/")
    # A folder's own name may hold brackets.
    patterns = (n for n, part in enumerate(parts) if has_magic(part))
    literal = (n for n in patterns if not Location.of("/".join(parts[: n + 1]), run).children())
    if (first := next(literal, None)) is None:
        return []
    folder = Location.of("/".join(parts[:first]) or ("/" if first else "."), run)
    pattern = "/".join(parts[first:])
    try:
        fits = re.compile(glob_translate(pattern)).match
    except (ValueError, re.error) as error:
        raise JobError("DataInvalid", f"{uri} is not a glob, as in **/*.csv: {error}") from error
    sizes = _visible(folder, deep="/" in pattern or "**" in pattern)
    return [_file(folder, name, size) for name, size in sizes.items() if fits(name)]


def _visible(folder: Location, *, deep: bool) -> dict[str, int]:
    sizes = folder.file_sizes(deep=deep)
    return {name: sizes[name] for name in sorted(sizes) if not _HIDDEN.search(name)}


def _file(folder: Location, name: str, size: int) -> DataFile:
    return DataFile((folder / name).uri, size, folder / name)
