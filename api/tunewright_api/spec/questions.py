"""Which rows a model is to answer, and how each becomes a prompt."""

from typing import Annotated

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import Rule, exclusive
from tunewright_api.spec.data import ColumnName, Length, PromptTemplate
from tunewright_api.spec.source import Source


class QuestionColumns(Section):
    prompt: ColumnName | None = None
    """The column that the model is given."""
    messages: ColumnName | None = None
    """The column that holds a conversation. An answer at its end is not shown to the model."""
    text: ColumnName | None = None
    """The column that holds plain text, which the model continues with no chat template."""
    reference: ColumnName | None = None
    """The column of right answers, to score the predictions by. The model never sees it. If it
    is the conversation's column, the answer at its end counts."""

    rules = (
        exclusive("prompt", "messages"),
        exclusive("prompt", "text"),
        exclusive("messages", "text"),
    )


def _names(*columns: str) -> str:
    return f"(has(self.columns) && ({' || '.join(f'has(self.columns.{c})' for c in columns)}))"


class Questions(Section):
    input: Source
    """The rows to answer."""
    columns: QuestionColumns = QuestionColumns()
    """Your own column names. Unset: those that the model was trained on, or else the usual ones."""
    prompt_template: PromptTemplate | None = None
    """Builds the prompt from columns named in braces. The chat template wraps the result.
    Unset: the one that the model was trained with, if any."""
    system_prompt: Annotated[str, Field(min_length=1, max_length=16384)] | None = None
    """A system message for every row that has none. Unset: the one that the model was trained
    with, if any."""
    max_length: Length | None = None
    """The most tokens of a prompt. A longer one is a row error, and is never cut. Unset: what the
    model's context holds, or 2048 if the model states none."""

    rules = (
        Rule(
            f"!(has(self.promptTemplate) && {_names('prompt', 'messages', 'text')})",
            lambda data: not (data.prompt_template and data.prompt_column),
            "promptTemplate and a column both give the prompt; remove one of them",
            field="promptTemplate",
        ),
        Rule(
            f"!(has(self.systemPrompt) && {_names('text')})",
            lambda data: not (data.system_prompt and data.columns.text),
            "plain text has no system message; remove systemPrompt, or name the column as prompt",
            field="systemPrompt",
        ),
    )

    @property
    def prompt_column(self) -> str | None:
        return self.columns.prompt or self.columns.messages or self.columns.text
