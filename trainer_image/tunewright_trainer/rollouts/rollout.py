"""What a sampler takes, and what it gives."""

import json
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tunewright_api.base import Json
from tunewright_api.spec.evaluation import REWARD
from tunewright_trainer.data.examples import TokenRows, TokenSequence
from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation
from tunewright_trainer.inference.answer import Answer

SAMPLER_LOGPROBS = "sampler_logprobs"
"""Among a sequence's values, if the decoding is `with_logprobs`."""

FinishReason = Literal["stop", "length", "context", "turns", "error"]
"""The model has ended its answer; or it has reached maxNewTokens, the end of its context or
maxTurns; or it could not answer."""


class PromptRow(NamedTuple):
    """Its conversation ends with the reference, which may be empty."""

    place: str
    chat: Conversation
    cells: Json


@dataclass
class Rollout:
    """All that the model did with one prompt."""

    prompt: list[ChatMessage]
    """With what the environment has added."""
    messages: list[ChatMessage] = field(default_factory=list)
    """The model's turns, and the tools' results between them."""
    sequences: list[TokenSequence] = field(default_factory=list)
    """Only the sampled ids are supervised. Another begins wherever the chat template has rewritten
    the context. There is none if the prompt does not fit."""
    answer: Answer = Answer.failed("it has not begun")  # noqa: RUF009 (it is a tuple)
    """The last turn."""
    finish_reason: FinishReason = "error"
    rewards: dict[str, float | None] = field(default_factory=dict)
    """By name. None where one does not apply."""
    reward: float | None = None
    """Their weighted sum. None if none applies."""
    logged: list[tuple[str, float]] = field(default_factory=list)
    """The calls of TRL's `log_metric`, which the first rollout of a group has for all."""
    extras: dict[str, str] = field(default_factory=dict)
    """From `log_extra`."""
    tool_calls: int = 0
    tool_errors: int = 0
    """Calls that were malformed, named no tool, or raised."""

    @property
    def scores(self) -> dict[str, float | None]:
        return {REWARD: self.reward} | self.rewards

    @property
    def text(self) -> str:
        return self.answer.prediction or ""

    @property
    def error(self) -> str | None:
        return self.answer.error if self.finish_reason == "error" else None

    @property
    def is_cut(self) -> bool:
        return self.finish_reason in ("length", "context")

    @property
    def turns(self) -> int:
        return sum(each["role"] == "assistant" for each in self.messages)

    @property
    def sampled_ids(self) -> list[int]:
        return [token for each in self.sequences for token in each.targets]

    @property
    def sampled_tokens(self) -> int:
        return sum(sum(each.supervised) for each in self.sequences)


def prompt_rows(prepared: TokenRows) -> list[PromptRow]:
    stored = ((place, json.loads(row)) for place, row in prepared.sources())
    return [PromptRow(place, Conversation(*chat), cells) for place, (chat, cells) in stored]
