"""Which rows a job learns from and is scored on."""

from typing import Annotated, Literal

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import Rule, exclusive
from tunewright_api.uris import FileUri

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
ColumnName = Annotated[str, Field(min_length=1, max_length=256)]


class Source(Section):
    uri: FileUri
    """A JSON Lines file: s3://, gs://, pvc://claim/path or configmap://name/key."""
    limit: Count | None = None
    """Read only this many rows, from the top."""


class Columns(Section):
    prompt: ColumnName
    """The column that the model is given."""
    completion: ColumnName
    """The column that the model learns to write."""


class Data(Section):
    train: Source
    """The rows to train on."""
    eval: Source | None = None
    """The rows to score on. With none of eval, evalRows and evalFraction, 5% of the training rows
    are held out, at least 1 and at most 500."""
    eval_rows: Count | None = None
    """Hold out this many training rows, chosen by training.seed."""
    eval_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Hold out this share of the training rows. 0 turns evaluation off."""
    format: Literal["auto", "alpaca", "completion", "chat"] = "auto"
    """How a row is read; auto goes by the first row's columns."""
    columns: Columns | None = None
    """Your own column names for the completion format."""
    system_prompt: Annotated[str, Field(min_length=1, max_length=16384)] | None = None
    """A system message for every row that has none."""
    max_length: Annotated[int, Field(ge=2, le=2**24)] | None = None
    """Tokens per row. A longer answer is cut, and a row whose prompt leaves no room is dropped;
    both are counted. Unset: 2048, or the model's context if that is shorter."""

    rules = (
        exclusive("eval", "eval_rows"),
        exclusive("eval", "eval_fraction"),
        exclusive("eval_rows", "eval_fraction"),
        Rule(
            "!has(self.columns) || !has(self.format) || self.format in ['auto', 'completion']",
            lambda data: data.columns is None or data.format in ("auto", "completion"),
            "columns applies to the completion format; remove columns or format",
            field="columns",
        ),
    )
