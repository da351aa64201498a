"""Where rows come from, and what cannot be told from the files themselves."""

from typing import Annotated, Literal

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import Rule, matches
from tunewright_api.uris import DataUri

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
FileType = Literal["csv", "json", "parquet", "xlsx", "text"]
_Name = Annotated[str, Field(min_length=1, max_length=200)]


class Csv(Section):
    delimiter: (
        Annotated[
            str,
            Field(max_length=8),
            matches(r'[^"\r\n]', 'write one character, such as ";", or "\\t" in double quotes'),
        ]
        | None
    ) = None
    """What separates the cells. Unset: a comma, semicolon, tab or bar, whichever the header has."""
    encoding: _Name | None = None
    """Such as cp1252 or shift_jis. Unset: UTF-8. A byte order mark wins over this."""
    quoted: bool = True
    """Whether double quotes enclose cells. If false they are text, as in many TSV files."""


def _only_for_the_hub(field: str) -> Rule:
    return Rule(
        f"!has(self.{field}) || self.uri.startsWith('hf://')",
        lambda source: getattr(source, field) is None or source.on_hub,
        f"{field} applies only to an hf://datasets/ URI; remove it",
        field=field,
    )


class Source(Section):
    uri: DataUri
    """A file, folder or glob on s3://, gs://, pvc:// or configmap://; a file on https://; or a
    data set on the Hub, as hf://datasets/owner/name."""
    config: _Name | None = None
    """Which configuration of a Hub data set, if it has several."""
    split: (
        Annotated[_Name, matches("[-._a-zA-Z0-9]+", "write a split's name; for a part, use limit")]
        | None
    ) = None
    """Which split of a Hub data set. Unset: train, validation or test, after this field's name;
    for input, the only split or else test."""
    revision: _Name | None = None
    """The Hub branch, tag or commit. The run keeps the commit that it first finds. Unset: main."""
    skip: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0
    """Leave out the first so many rows of data. A header is not one of them."""
    limit: Count | None = None
    """Read only this many rows, from the top or after those skipped."""
    file_type: FileType | None = None
    """Unset: told from each file's first bytes and its name. json covers JSON Lines."""
    csv: Csv | None = None
    """How CSV and TSV files are written."""
    sheet: _Name | None = None
    """Which sheet of an xlsx file. Unset: the only visible one that has the needed columns."""

    rules = tuple(map(_only_for_the_hub, ("config", "split", "revision")))

    @property
    def shown(self) -> str:
        """The URI for messages. A URL loses its query, which may hold a signature."""
        return self.uri.partition("?")[0] if self.uri.startswith("https://") else self.uri

    @property
    def on_hub(self) -> bool:
        return self.uri.startswith("hf://")
