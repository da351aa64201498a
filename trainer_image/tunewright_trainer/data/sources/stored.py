"""A file, a folder or a glob in storage."""

import json
import re
from glob import has_magic

from fsspec.utils import glob_translate

from tunewright_api.run import Run
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources.files import DataFile, FileListing, file_type_of, is_an_image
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
    if re.fullmatch(r"\w[-.\w]*/[-.\w]+", source.uri) and not file_type_of(source.uri):
        message += f" For a dataset on the Hub, write hf://datasets/{source.uri}."
    raise JobError("InputNotFound", message)


def _folder(folder: Location, sizes: dict[str, int], source: Source) -> FileListing:
    if "dataset_dict.json" in sizes:
        splits = sorted(name.partition("/")[0] for name in sizes if name.endswith("/state.json"))
        message = f"{folder.uri} holds the splits {', '.join(splits)}. Add one's name to the uri."
        raise JobError("DataInvalid", message)
    if {"state.json", "dataset_info.json"} <= sizes.keys():
        return _saved_to_disk(folder, sizes)
    sizes = {name: size for name, size in sizes.items() if not is_an_image(name)} or sizes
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


def _saved_to_disk(folder: Location, sizes: dict[str, int]) -> FileListing:
    """By `datasets`, which may since have put cache files beside the rows."""
    try:
        listed = json.loads((folder / "state.json").read())["_data_files"]
        return FileListing([_file(folder, e["filename"], sizes[e["filename"]]) for e in listed])
    except (ValueError, LookupError, TypeError) as error:
        message = f"{folder.uri} is not all that save_to_disk wrote. Copy or save it again."
        raise JobError("DataInvalid", message) from error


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
    file = folder / name
    if "\\x" in name and not file.is_file():  # as a listing shows such bytes
        message = f"The path {file.uri} is not UTF-8. Rename each part that has a \\x in it."
        raise JobError("DataInvalid", message)
    return DataFile(file.uri, size, file)
