"""The probability of each of a few answers, from any engine that runs our `Decoding`.

Each choice is a request whose tokens are given. So an engine shares their prompt as it does any
prefix, and needs no pass of its own for this.
"""

from dataclasses import dataclass, field
from itertools import islice

import torch

from tunewright_trainer.generation.decoding import Engine, Request

_AT_ONCE = 8192
"""Choices, over all the rows of one call of the engine."""


@dataclass(eq=False, kw_only=True)
class ChoiceRequest(Request):
    """A prompt that is answered by one of some texts. Its `limit` is the longest one's length."""

    choices: dict[str, list[int]]
    """Each one's tokens, through the stop token."""
    probabilities: dict[str, float] = field(default_factory=dict)
    """They add up to 1."""


def complete(engine: Engine, requests: list[Request]) -> None:
    """Fills in their tokens, or their probabilities if they have choices."""
    if not (rows := [each for each in requests if isinstance(each, ChoiceRequest)]):
        return engine.generate(requests)
    size = max(1, _AT_ONCE // len(rows[0].choices))
    for start in range(0, len(rows), size):
        _score(engine, rows[start : start + size])
    return None


def _score(engine: Engine, rows: list[ChoiceRequest]) -> None:
    requests = [
        Request(row.index, row.prompt, row.limit, images=row.images, forced=tokens)
        for row in rows
        for tokens in row.choices.values()
    ]
    engine.generate(requests)
    scored = iter(requests)
    for row in rows:
        own = list(islice(scored, len(row.choices)))
        sums = torch.tensor([sum(each.logprobs) for each in own], dtype=torch.float64)
        row.probabilities = dict(zip(row.choices, sums.softmax(0).tolist(), strict=True))
        row.ended, row.problem = True, next(filter(None, (each.problem for each in own)), None)
