"""Which rows a job learns from and is scored on, and how they are put to the model."""

import re
from collections.abc import Callable
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tunewright_api.base import Json, Section
from tunewright_api.conditions import Condition, has, is_true, not_empty, one_of
from tunewright_api.rules import Rule, exclusive, forbids, matches, requires
from tunewright_api.spec.chat_template import ChatTemplateSource
from tunewright_api.spec.images import Images
from tunewright_api.spec.source import ChainedSource, Count, Source

ColumnName = Annotated[str, Field(min_length=1, max_length=256)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Length = Annotated[int, Field(ge=2, le=2**24)]
Format = Literal["auto", "alpaca", "completion", "chat", "text"]

TEMPLATE_PART = re.compile(r"[{][{]|[}][}]|[{]([^{}]+)[}]")
"""In a promptTemplate: a doubled brace, or a column's name in braces."""
_PLAIN = "([^{}]|[{][{]|[}][}])*"
PromptTemplate = Annotated[
    str,
    Field(max_length=16384),
    matches(
        f"{_PLAIN}([{{][^{{}}]+[}}]{_PLAIN})+",
        "name at least one column, as in {question}, and escape other braces by doubling them",
    ),
]


_RATES = has("chosen", "rejected", "label")
_OF_A_FORMAT = ("prompt", "completion", "messages", "text", "chosen", "rejected", "label")


def _same(a: str, b: str) -> Condition:
    equal = Condition(f"self.{a} == self.{b}", lambda c: getattr(c, a) == getattr(c, b))
    return has(a) & has(b) & equal


class Columns(Section):
    prompt: ColumnName | None = None
    """The prompt column."""
    completion: ColumnName | None = None
    """The completion column, which the model is trained to generate."""
    messages: ColumnName | None = None
    """The column with a list of chat messages."""
    text: ColumnName | None = None
    """The plain text column. Under classification, the text to classify."""
    chosen: ColumnName | None = None
    """For preference tuning: the column with the better answer of a pair."""
    rejected: ColumnName | None = None
    """For preference tuning: the column with the worse answer."""
    label: ColumnName | None = None
    """For kto: the column that says whether the answer is good: true or false, 1 or 0, yes or
    no. For classification: the column with each row's label, or with a list of labels."""
    images: ColumnName | None = None
    """The column with an image or a list of them: paths, URLs, data: URLs or bytes. Unset: image or
    images, or a metadata file's file_name, if it holds images."""

    rules = (
        requires(
            one_of(
                has("prompt", "completion")
                | (~has("messages") & ~(has("text") & has("label")) & _RATES),
                has("messages"),
                has("text"),
            )
            | (has("images") & ~has(*_OF_A_FORMAT)),
            "name the columns of one format: prompt and completion, or messages, or text",
        ),
        forbids(
            has("chosen", "rejected") & has("completion", "label"),
            "a row has a pair or one answer; name chosen and rejected, or completion and label",
        ),
        forbids(
            _same("chosen", "rejected"),
            "chosen and rejected are the same column; name two",
            "rejected",
        ),
        forbids(
            _same("prompt", "completion"),
            "prompt and completion are the same column; to train on one column, set it as text",
            "completion",
        ),
    )

    def __bool__(self) -> bool:
        """With only `images`, the format is still to be detected."""
        return any(getattr(self, name) for name in _OF_A_FORMAT)

    @property
    def are_for_preferences(self) -> bool:
        return bool(self.chosen or self.rejected or self.label)

    @property
    def format(self) -> Literal["completion", "chat", "text"]:
        return "chat" if self.messages else "text" if self.text else "completion"


_COLUMNS_FORMAT = (
    "(has(self.columns.messages) ? 'chat' : has(self.columns.text) ? 'text' : 'completion')"
)
_NAMED = f"(has(self.columns) && ({' || '.join(f'has(self.columns.{n})' for n in _OF_A_FORMAT)}))"
_FORMAT = f"({_NAMED} ? {_COLUMNS_FORMAT} : has(self.format) ? self.format : 'auto')"


def _only_for(field: str, is_used: Callable[[str], Condition], *formats: str) -> Rule:
    allowed = ["auto", *formats]
    fits = Condition(f"{_FORMAT} in {allowed}", lambda data: data.named_format in allowed)
    message = f"{field} applies only to the format {' or '.join(formats)}; remove it"
    return forbids(is_used(field) & ~fits, message, field)


_FORMAT_RULES = (
    Rule(
        f"!{_NAMED} || !has(self.format) || self.format in ['auto', {_COLUMNS_FORMAT}]",
        lambda data: not data.columns or data.format in ("auto", data.columns.format),
        "these columns belong to another format; remove columns or format",
        field="columns",
    ),
    forbids(
        has("promptTemplate") & has("columns.prompt"),
        "promptTemplate and columns.prompt both set the prompt; remove one of them",
        "promptTemplate",
    ),
    _only_for("promptTemplate", has, "alpaca", "completion"),
    forbids(
        has("completionTemplate") & has("columns.completion", "columns.chosen", "columns.rejected"),
        "completionTemplate and a column both set the answer; remove one of them",
        "completionTemplate",
    ),
    _only_for("completionTemplate", has, "alpaca", "completion"),
)
_SYSTEM_RULE = _only_for("systemPrompt", not_empty, "alpaca", "completion", "chat")


class FormattedSource(Source):
    format: Format = "auto"
    """The format of this source. If format, columns and the templates are all unset, those under
    data apply where they fit, and otherwise the format is detected."""
    columns: Columns | None = None
    """Custom column names of this source."""
    prompt_template: PromptTemplate | None = None
    """Builds this source's prompts from column names in braces."""
    completion_template: PromptTemplate | None = None
    """Builds this source's completions from column names in braces."""

    rules: ClassVar[tuple[Rule, ...]] = (*Source.rules, *_FORMAT_RULES)

    @property
    def named_format(self) -> Format:
        return self.columns.format if self.columns else self.format


class MixSource(FormattedSource):
    repeat: Annotated[float, Field(gt=0, le=100)] = 1.0
    """How often an epoch sees each row. 2.5 is every row twice and half of them a third time; 0.1
    is a tenth of the rows. training.seed selects them."""
    system_prompt: Annotated[str, Field(max_length=16384)] | None = None
    """The system message for this source's rows that have none. An empty string adds none. Unset:
    data.systemPrompt."""

    rules = (*FormattedSource.rules, _SYSTEM_RULE)


class Data(Section):
    train: ChainedSource
    """The training data."""
    mix: Annotated[list[MixSource], Field(max_length=16)] = []
    """More training data, shuffled together with train. Eval and test rows are held out of train
    alone."""
    eval: FormattedSource | None = None
    """The evaluation data. If eval, evalRows and evalFraction are all unset, 5% of the training
    rows are held out, at least 1 and at most 500. Under classification it is 10%, with a row of
    every label where the rows allow."""
    eval_rows: Count | None = None
    """Hold out this many training rows for evaluation, selected by splitSeed."""
    eval_fraction: Fraction | None = None
    """Hold out this fraction of the training rows for evaluation. 0 disables evaluation."""
    test: FormattedSource | None = None
    """The test data, evaluated once on the exported weights."""
    test_rows: Count | None = None
    """Hold out this many training rows as the test split."""
    test_fraction: Fraction | None = None
    """Hold out this fraction of the training rows as the test split."""
    split_seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 42
    """The seed that selects the rows to hold out. Keep it when a job builds on another's model, or
    rows that the other trained on are held out now."""
    format: Format = "auto"
    """The dataset format. auto detects it from the column names."""
    columns: Columns | None = None
    """Custom column names, or paths into nested rows such as labels[0].name. They also determine
    the format."""
    prompt_template: PromptTemplate | None = None
    """Builds the prompt from column names in braces. The chat template is applied to the result."""
    completion_template: PromptTemplate | None = None
    """Builds the completion from column names in braces."""
    ignore_columns: Annotated[list[ColumnName], Field(max_length=16)] = []
    """Columns that every source is read without, such as one that only looks like a rating."""
    images: Images = Images()
    """For rows with images: where those may be read, and their size."""
    dedupe: bool = False
    """Keep only the first of rows that give the same tokens."""
    group_by: ColumnName | None = None
    """Rows with the same value in this column are held out together. Unset: rows with the same
    prompt."""
    system_prompt: Annotated[str, Field(max_length=16384)] | None = None
    """The system message for rows that have none. An empty string confirms that there is none, for
    a model that was fine-tuned with one."""
    chat_template: ChatTemplateSource | None = None
    """A chat template to use instead of the model's own. The export includes it."""
    chat_template_args: Json = {}
    """Variables for the chat template, such as enable_thinking. A row's chat_template_kwargs
    override them. They become the defaults of the exported template."""
    loss_on: Literal["completion", "all"] = "completion"
    """Compute the loss on completions only, or on all tokens. Plain text always uses all tokens."""
    concatenate: bool = False
    """Concatenate plain text into blocks of maxLength tokens. Each block counts as a row."""
    max_length: Length | None = None
    """Maximum tokens per row, or per prompt for an encoder-decoder model. Longer completions are
    truncated, and rows whose prompt does not fit are dropped; both are counted. Unset: 2048, or the
    model's context length if that is shorter."""
    max_target_length: Length | None = None
    """Maximum tokens per completion, for an encoder-decoder model. Unset: maxLength."""

    rules = (
        exclusive("eval", "evalRows"),
        exclusive("eval", "evalFraction"),
        exclusive("evalRows", "evalFraction"),
        exclusive("test", "testRows"),
        exclusive("test", "testFraction"),
        exclusive("testRows", "testFraction"),
        *_FORMAT_RULES,
        _SYSTEM_RULE,
        forbids(
            is_true("concatenate") & has("promptTemplate"),
            "concatenate is for plain text, which has no prompt; remove it or promptTemplate",
            "concatenate",
        ),
        forbids(
            is_true("concatenate") & has("groupBy", "completionTemplate"),
            "concatenate is for plain text; remove it, or groupBy and completionTemplate",
            "concatenate",
        ),
        _only_for("concatenate", is_true, "text"),
    )

    @property
    def named_format(self) -> Format:
        return self.columns.format if self.columns else self.format

    @property
    def chooses_columns(self) -> bool:
        """Or else they are found by their usual names."""
        is_named = self.named_format != "auto" or self.concatenate
        return bool(is_named or self.prompt_template or self.completion_template)

    @property
    def sources(self) -> dict[str, Source]:
        """By the name of their field, which is `mix[0]` for the first in that list."""
        mixed = {f"mix[{number}]": source for number, source in enumerate(self.mix)}
        named = {"train": self.train, **mixed, "eval": self.eval, "test": self.test}
        return {name: source for name, source in named.items() if source}
