"""Which model a job starts from."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import Rule, exclusive, matches
from tunewright_api.spec.pod import ObjectName
from tunewright_api.uris import FolderUri

HubName = Annotated[
    str,
    Field(max_length=200),
    matches(
        "([a-zA-Z0-9][-._a-zA-Z0-9]*/)?[a-zA-Z0-9][-._a-zA-Z0-9]*",
        "write a Hub name such as Qwen/Qwen2.5-0.5B; for a folder, use uri in place of name",
    ),
]


class Reference(Section):
    kind: Literal["FineTuneJob", "HyperSweep"] = "FineTuneJob"
    """The kind of the resource."""
    name: ObjectName
    """Its name, in this namespace."""


class NamedModel(Section):
    name: HubName | None = None
    """A causal or encoder-decoder model on the Hugging Face Hub, such as Qwen/Qwen2.5-0.5B."""
    revision: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The Hub branch, tag or commit. The run keeps the commit that it first finds. Unset: main."""
    uri: FolderUri | None = None
    """A folder written by save_pretrained, with its tokenizer, in place of name. An adapter is
    merged into its base model first."""
    from_: Annotated[Reference | None, Field(alias="from")] = None
    """Another job, whose result is the model, in place of name. This job waits for it."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "has(self.name) || has(self.uri) || has(self.from)",
            lambda model: model.name or model.uri or model.from_,
            "set name (a model on the Hub), uri (a folder) or from (another job)",
        ),
        exclusive("name", "uri"),
        Rule(
            "!(has(self.from) && (has(self.name) || has(self.uri)))",
            lambda model: not (model.from_ and (model.name or model.uri)),
            "from takes the place of name and uri; remove one of them",
            field="from",
        ),
        Rule(
            "has(self.name) || !has(self.revision)",
            lambda model: model.name or not model.revision,
            "revision applies only to a Hub name; remove it",
            field="revision",
        ),
    )


class ModelSource(NamedModel):
    quantization: Literal["nf4"] | None = None
    """Hold the frozen weights in 4 bits while an adapter is trained (QLoRA). It needs ddp."""


class AdapterSource(Section):
    name: HubName | None = None
    """An adapter on the Hugging Face Hub."""
    revision: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The Hub branch, tag or commit. The run keeps the commit that it first finds. Unset: main."""
    uri: FolderUri | None = None
    """A folder written by peft's save_pretrained, in place of name."""

    rules = (
        Rule(
            "has(self.name) || has(self.uri)",
            lambda adapter: adapter.name or adapter.uri,
            "set name (an adapter on the Hub) or uri (a folder)",
        ),
        exclusive("name", "uri"),
        exclusive("uri", "revision"),
    )


class AnsweringModel(NamedModel):
    adapter: AdapterSource | None = None
    """A LoRA adapter to put on that model, whatever base the adapter itself names."""

    rules = (
        *NamedModel.rules,
        Rule(
            "!(has(self.from) && has(self.adapter))",
            lambda model: not (model.from_ and model.adapter),
            "from brings the job's own adapter; remove adapter, or name a model",
            field="adapter",
        ),
    )
