"""Which model a job starts from."""

from typing import Annotated

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import Rule, exclusive, matches
from tunewright_api.uris import FolderUri

HubName = Annotated[
    str,
    Field(max_length=200),
    matches(
        "([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*",
        "write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri in place of name",
    ),
]


class ModelSource(Section):
    name: HubName | None = None
    """A causal or encoder-decoder model on the Hugging Face Hub, such as Qwen/Qwen2.5-0.5B."""
    revision: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The Hub branch, tag or commit. The run keeps the commit that it first finds. Unset: main."""
    uri: FolderUri | None = None
    """A folder written by save_pretrained, with its tokenizer, in place of name."""

    rules = (
        Rule(
            "has(self.name) || has(self.uri)",
            lambda model: model.name or model.uri,
            "set name (a model on the Hub) or uri (a folder)",
        ),
        exclusive("name", "uri"),
        Rule(
            "!(has(self.uri) && has(self.revision))",
            lambda model: not (model.uri and model.revision),
            "revision applies only to a Hub name; remove it",
            field="revision",
        ),
    )
