"""How a model's answers are written, and how many rows may go without one."""

import re
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field

from tunewright_api.base import Section
from tunewright_api.rules import INT_OR_STRING, Rule, int_or_string

_SHARE = "(100|[0-9]{1,2}([.][0-9]{1,6})?)%"

Allowance = Annotated[
    int | str,
    int_or_string('10 or "0.5%"'),
    INT_OR_STRING,
    Rule(
        f"type(self) == int ? self >= 0 : self.matches(r'^{_SHARE}$')",
        lambda most: most >= 0 if isinstance(most, int) else re.fullmatch(_SHARE, most),
        "write a number of rows, such as 10, or a share, such as 0.5%",
    ),
]
StopString = Annotated[str, Field(min_length=1, max_length=256)]


def _only_when_sampling(field: str, attribute: str) -> Rule:
    return Rule(
        f"!has(self.{field}) || (has(self.temperature) && self.temperature > 0.0)",
        lambda generation: getattr(generation, attribute) is None or generation.temperature > 0,
        f"{field} applies only to sampling; set temperature above 0, or remove {field}",
        field=field,
    )


class Generation(Section):
    engine: Literal["transformers", "vllm"] = "transformers"
    """What runs the model. vllm needs GPUs and a causal model, and has an image of its own."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The number format of the weights; auto is bf16 on GPUs that have it, else fp32."""
    max_new_tokens: Annotated[int, Field(ge=1, le=2**20)] = 256
    """The most tokens of an answer. It also ends where the model's context does."""
    temperature: Annotated[float, Field(ge=0, le=100)] = 0.0
    """0 always takes the likeliest token. Above 0, tokens are sampled."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Sample among the likeliest tokens that together have this probability."""
    top_k: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """Sample among this many of the likeliest tokens."""
    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 42
    """With a row's index, this settles what is sampled for that row."""
    stop: Annotated[list[StopString], Field(max_length=16)] = []
    """An answer ends before the first of these strings."""
    max_failed_rows: Allowance = "1%"
    """How many rows may get an error in place of an answer: a count, or a share such as 5%.
    More fails the job."""

    rules = (_only_when_sampling("topP", "top_p"), _only_when_sampling("topK", "top_k"))

    def failures_allowed(self, rows: int) -> int:
        most = self.max_failed_rows
        return most if isinstance(most, int) else rows * Fraction(most.removesuffix("%")) // 100
