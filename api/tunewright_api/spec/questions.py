"""Which rows a model is to answer, and how each becomes a prompt."""

from typing import Annotated

from pydantic import Field

from tunewright_api.base import Json, Section
from tunewright_api.conditions import (
    has,
    not_empty,
)
from tunewright_api.rules import exclusive, forbids
from tunewright_api.spec.chat_template import ChatTemplateSource
from tunewright_api.spec.data import ColumnName, Length, PromptTemplate
from tunewright_api.spec.images import Images
from tunewright_api.spec.source import ChainedSource, Source


class QuestionColumns(Section):
    prompt: ColumnName | None = None
    """The prompt column."""
    messages: ColumnName | None = None
    """The column with a list of chat messages. A final assistant turn is left out of the prompt."""
    text: ColumnName | None = None
    """The column with plain text, which the model continues without a chat template."""
    reference: ColumnName | None = None
    """The column of reference answers, for scoring predictions. It is never part of the prompt. If
    it is the messages column, the final assistant turn is the reference."""
    images: ColumnName | None = None
    """The column with an image or a list of them: paths, URLs, data: URLs or bytes. Unset: the one
    that the model was trained on; or image, images or a metadata file's file_name."""

    rules = (
        exclusive("prompt", "messages"),
        exclusive("prompt", "text"),
        exclusive("messages", "text"),
    )


class Questions(Section):
    input: ChainedSource
    """The input data."""
    columns: QuestionColumns = QuestionColumns()
    """Custom column names. Unset: the columns that the model was trained on, or else detected."""
    ignore_columns: Annotated[list[ColumnName], Field(max_length=16)] = []
    """Columns that no prompt is made of, such as images that the model is not to see. The output
    keeps them."""
    images: Images = Images()
    """For rows with images: where those may be read, and their size."""
    prompt_template: PromptTemplate | None = None
    """Builds the prompt from column names in braces. The chat template is applied to the result.
    Unset: the template that the model was trained with, if any."""
    system_prompt: Annotated[str, Field(max_length=16384)] | None = None
    """The system message for rows that have none. An empty string adds none. Unset: the one that
    the model was trained with, if any."""
    chat_template: ChatTemplateSource | None = None
    """A chat template to use instead of the model's own."""
    chat_template_args: Json = {}
    """Variables for the chat template, such as enable_thinking. They override those that the model
    was trained with, and a row's chat_template_kwargs override both."""
    max_length: Length | None = None
    """Maximum tokens per prompt. A longer prompt is a row error and is never truncated. Unset: the
    model's context length, or 2048 if it has none."""

    rules = (
        forbids(
            has("promptTemplate") & has("columns.prompt", "columns.messages", "columns.text"),
            "promptTemplate and a column both set the prompt; remove one of them",
            "promptTemplate",
        ),
        forbids(
            not_empty("systemPrompt") & has("columns.text"),
            "plain text has no system message; remove systemPrompt, or name the column as prompt",
            "systemPrompt",
        ),
    )

    @property
    def prompt_column(self) -> str | None:
        return self.columns.prompt or self.columns.messages or self.columns.text

    @property
    def sources(self) -> dict[str, Source]:
        return {"input": self.input}
