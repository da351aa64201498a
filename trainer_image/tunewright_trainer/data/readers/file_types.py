"""Tells a file's type: by its first bytes where they prove it, and otherwise by its name."""

import re

from tunewright_api.spec.source import FileType, Source
from tunewright_trainer.data.readers.rows import BadFileError, ColumnMatcher
from tunewright_trainer.data.sources.files import file_type_of

_BY_START: dict[bytes, FileType] = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_REFUSED = {
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ": "of compressed files only gzip is read; unpack it",
    rb"\xd0\xcf\x11\xe0": "it is an xls file, or has a password; save it as plain xlsx or CSV",
    rb"ARROW1|\xff\xff\xff\xff": "it is an Arrow file; save it as Parquet",
    rb"%PDF-": "it is a PDF; save its text as a .txt file",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "it is a web page; use the address of the raw file",
}
_JSON = re.compile(r'[\s\[]*\{\s*"[^"\n]*"\s*:')


def of_bytes(start: bytes, source: Source) -> FileType | None:
    """None for a file of text."""
    if source.file_type:
        return source.file_type
    for pattern, problem in _REFUSED.items():
        if re.match(pattern, start):
            raise BadFileError(problem)
    return _BY_START.get(start[:4])


def of_text(head: str, name: str, source: Source, wanted: ColumnMatcher) -> FileType:
    if _JSON.match(head):
        return "json"
    named = file_type_of(name)
    # Excel's "Unicode Text" is a table in a .txt file. Prose has spaces after its commas.
    names = re.split("\t|[,;](?! )", re.split("[\r\n]", head, maxsplit=1)[0].replace('"', ""))
    if source.csv or wanted(names) > 1:
        return "csv"
    if named is None:
        problem = "its type cannot be inferred from its name; set fileType to csv, json or text"
        raise BadFileError(problem)
    return named
