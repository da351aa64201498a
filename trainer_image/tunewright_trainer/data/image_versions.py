"""Tells one state of the images that a source's rows name from another, and decodes none."""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice

from tunewright_api.run import Run, digest
from tunewright_api.spec.source import Source
from tunewright_trainer.data.formats.inspection.unused_columns import is_named_as_part
from tunewright_trainer.data.formats.providers.images import IMAGE_COLUMNS
from tunewright_trainer.data.formats.row_images import (
    THREADS,
    ImageOptions,
    RowImages,
    column_named,
)
from tunewright_trainer.data.readers.reader import first_rows, read_rows
from tunewright_trainer.data.readers.rows import fold
from tunewright_trainer.data.sources.files import DataFile
from tunewright_trainer.data.sources.images import ImageFiles
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.images import UnusableImageError

_MAY_HAVE_PARTS = re.compile(r"""(content|parts)\\*["']: ?\[|: ["']\[(\s|\\n)*\{""")
"""A list of parts, or a cell with turns as JSON text, which a later row can give any shape."""
_AT_ONCE = 1024


def of_images(run: Run, source: Source, files: list[DataFile], *, is_likely: bool) -> str | None:
    """None if the rows name no image that can be read. Unless that `is_likely`, only the first
    rows of a text data set are looked at."""
    column = column_named(run, source)
    options, versions = ImageOptions.of(run, source, "model", column), list[str | None]()
    with ThreadPoolExecutor(4 * THREADS) as pool:
        named = _named(run, source, files, options, is_likely or bool(column))
        while batch := list(islice(named, _AT_ONCE)):
            versions += pool.map(partial(_version, options.files), batch)
            if not (column or any(versions)):  # the names are only text
                break
    return digest(versions)[:32] if any(versions) else None


def _named(
    run: Run, source: Source, files: list[DataFile], options: ImageOptions, is_likely: bool
) -> Iterator[tuple[str, DataFile]]:
    """Each path and URL once. Sources with one URI share a fingerprint, which has all its rows."""
    is_shared = sum(each.uri == source.uri for each in run.spec.files.values()) > 1
    left, seen = None if is_shared or not source.limit else source.skip + source.limit, set[bytes]()
    model, is_chained = run.spec.model, run.upstream and run.upstream.predictions_uri
    may_inherit = is_chained or getattr(model, "continue_adapter", run.kind == "BatchInference")

    def wanted(names: Collection[str]) -> int:
        own = fold(options.column or "image")
        return sum(map(is_named_as_part, names)) + 2 * (own in map(fold, names))

    for file in files:
        try:
            rows = (row.cells for row in read_rows(file, source, wanted))
            if not (top := first_rows(rows, source)):
                continue
            others = [name for row in top for name in row] if may_inherit else []
            images = RowImages(options, file, None, top, others)
            has_some = images.holding or any(map(images.references, top))
            has_some = has_some or any(fold(name) in IMAGE_COLUMNS for row in top for name in row)
            may_hide = _is_opaque(file) and _MAY_HAVE_PARTS.search(str(top))
            if not (is_likely or has_some or may_hide):
                continue
            for row in islice(chain(top, rows), left):
                left = left and left - 1
                for name, *_ in images.references(row):
                    is_outside = isinstance(name, str) and not name.startswith("data:")
                    if is_outside and (key := options.files.key_of(name, file)) not in seen:
                        seen.add(key)
                        yield str(name), file
        except JobError as error:
            if error.failure.reason != "DataInvalid":  # which the job's own reading tells of
                raise
        if left == 0:
            return


def _is_opaque(file: DataFile) -> bool:
    """Whether its bytes may hide the words that it holds."""
    return not file.name.lower().endswith((".json", ".jsonl", ".csv", ".tsv"))


def _version(files: ImageFiles, named: tuple[str, DataFile]) -> str | None:
    """Whether a store that refuses matters, only the job's own reading can tell."""
    try:
        return files.version(*named)
    except UnusableImageError:
        return None
    except JobError as error:
        if error.failure.reason != "InputNotFound":
            raise
        return None
