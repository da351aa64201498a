"""A conversation in one spelling, whichever its file had."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from tunewright_api.base import Json
from tunewright_trainer.models.images import Image


class Function(TypedDict):
    """What a call asks for."""

    name: str
    arguments: Json


class ToolCall(TypedDict):
    """One call, as chat templates take it."""

    id: NotRequired[str]
    type: str
    function: Function


class ChatMessage(TypedDict):
    """One turn of a conversation."""

    role: str
    content: str
    reasoning: NotRequired[str]
    """From a key or a content part. A `<think>` block stays in the content, as written."""
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]
    """With `tool_call_id`: the call that a tool's result belongs to."""
    learn: NotRequired[bool]
    """False for an answer that is only context."""
    flagged: NotRequired[bool]
    """For an answer that is only context because a key of its turn says so."""
    optional: NotRequired[bool]
    """For a greeting or a system column. It is left out, and counted, if the template refuses."""
    ignored: NotRequired[list[str]]
    """The turn's keys that have a value and no effect."""


@dataclass(frozen=True, slots=True)
class Conversation:
    """The arguments of one `apply_chat_template`. The last message is an answer."""

    messages: list[ChatMessage]
    tools: list[Json] = field(default_factory=list)
    template_args: dict[str, Any] = field(default_factory=dict)
    images: dict[str, Image] = field(default_factory=dict, kw_only=True)
    """By their labels, which the messages have in their places."""


@dataclass(frozen=True, slots=True)
class RatedConversation(Conversation):
    """A row of preference data. Only the answers after its prompt are learnt."""

    is_chosen: bool = True
    """False for a lone answer that is labelled bad."""
    rejected: Conversation | None = None
    """For a pair: the same prompt with the worse answer."""


@dataclass(frozen=True, slots=True)
class PromptConversation(Conversation):
    """A row for the model to answer. Its last message is the reference, which may be empty."""

    cells: dict[str, Any] = field(default_factory=dict)
    """The whole row, for rewards and environments."""


Sample = str | Conversation
"""What a row becomes. A string is plain text."""
