"""Which token comes next, and when an answer is over. Every engine goes by these rules.

Only the job's settings count. A model's own generation_config.json would otherwise bring in a
temperature or a repetition penalty that nobody asked for.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.pretrained import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher

    from tunewright_trainer.generation.grammar import Grammars

_SEED_STRIDE = 0x9E3779B1
"""Keeps the rows of neighbouring seeds apart. A generator on the CPU takes only 32 bits."""
OVERFLOW = "the model's logits are NaN; try a higher precision"


class ImageToken(NamedTuple):
    """Like placeholders of two images have the same ids, and other keys and values."""

    id: int
    image: Image
    number: int
    """Among the image's tokens."""

    def __int__(self) -> int:
        return self.id


Token = int | ImageToken


@dataclass(eq=False)
class Request:
    """One prompt, and the tokens generated for it so far."""

    index: int
    """With the seed, it settles the request's random numbers."""
    prompt: list[int]
    limit: int
    """The most tokens to add."""
    tokens: list[int] = field(default_factory=list)
    images: tuple[Image, ...] = ()
    """In the order of their placeholders in the prompt."""
    unexpanded: list[int] | None = None
    """For vLLM, which writes the placeholders itself: the prompt with one token for each image."""
    marked: list[Token] | None = None
    """The prompt with its `ImageToken`s, once an engine that shares prefixes has found them."""
    logprobs: list[float] = field(default_factory=list)
    """Each token's, if `Decoding` is `with_logprobs`."""
    ended: bool = False
    generator: torch.Generator | None = None
    draws: int = 0
    """For how many tokens the generator has been used."""
    answer_prefix: str | None = None
    """In place of the usual one, for a prompt with arguments of its own for the chat template."""
    forced: list[int] | None = None
    """Under `generation.probabilities`: the tokens to give it, for their log-probabilities."""
    grammar: str | None = None
    matcher: "LLMatcher | None" = None
    allowed: np.ndarray | None = None
    """The matcher's mask for the next token, once it is known."""
    problem: str | None = None
    """Why the engine could not go on."""
    logits: torch.Tensor | None = None
    """What a classifier gives in place of tokens."""

    @property
    def size(self) -> int:
        return len(self.prompt) + self.limit

    def reset(self) -> None:
        """All that an engine has done with it."""
        self.tokens, self.logprobs, self.ended, self.draws = [], [], False, 0
        self.generator = self.matcher = self.allowed = self.problem = None


class Engine(Protocol):
    """Generates with a model that it leaves as it found it."""

    def generate(self, requests: list[Request]) -> None:
        """Fills in their tokens, and their log-probabilities if its `Decoding` asks for them."""


@dataclass(frozen=True)
class Decoding:
    """A job's sampling settings and stopping criteria."""

    generation: DecodingSettings
    tokenizer: Tokenizer
    stop_ids: frozenset[int]
    answer_prefix: str = ""
    answer_suffix: str = ""
    """What the chat template has around an answer, which is no part of its text."""
    grammars: "Grammars | None" = None
    with_logprobs: bool = False
    """They are of the distribution that each token was drawn from: after the grammar, temperature,
    top-k and top-p. A greedy token's is that at a temperature of 1."""

    def seed_of(self, request: Request) -> int:
        return (self.generation.seed * _SEED_STRIDE + request.index) % 2**32

    def prefix_of(self, request: Request) -> str:
        return self.answer_prefix if request.answer_prefix is None else request.answer_prefix

    def advance(self, requests: list[Request], logits: torch.Tensor) -> None:
        """Gives each request its next token, from its row of `logits`."""
        logits = logits.float()
        if self.grammars:
            masks = [_allowed(self.grammars, request) for request in requests]
            logits = self.grammars.mask(logits, masks)
        best, scores = logits.amax(-1, keepdim=True), logits
        if self.generation.temperature:
            logits = self._warped(logits - best)
            scores = logits + self._gumbel_noise(requests, logits)
        chosen = [each.forced[len(each.tokens)] for each in requests if each.forced]
        # On a CPU, NumPy's argmax takes a ninth of the time.
        chosen = chosen or (scores.numpy() if scores.is_cpu else scores).argmax(-1).tolist()
        if self.with_logprobs or self.generation.probabilities:
            logprobs = logits.log_softmax(-1)[range(len(chosen)), chosen].tolist()
            for request, logprob in zip(requests, logprobs, strict=True):
                request.logprobs.append(logprob)
        is_finite = best.isfinite().flatten().tolist()
        for request, token, finite in zip(requests, chosen, is_finite, strict=True):
            self._append(request, token, None if finite else OVERFLOW)

    def fast_forward(self, requests: list[Request], vocabulary: int) -> None:
        """Gives each request the tokens that `advance` would, whatever the logits.

        Where only stop tokens are left, the first ends the answer, unless their odds are asked for.
        """
        if not (grammars := self.grammars):
            return
        for request in requests:
            while not request.ended:
                allowed = _allowed(grammars, request)
                token = grammars.forced(allowed, any_stop=not self.with_logprobs)
                if token is None or token >= vocabulary:
                    break
                request.logprobs += [0.0] * self.with_logprobs
                self._append(request, token)

    def is_over(self, request: Request) -> bool:
        """With the token that it has just been given."""
        if request.forced:
            return len(request.tokens) == len(request.forced)
        return len(request.tokens) == request.limit or self._stops(request)

    def text_of(self, request: Request) -> tuple[str, str]:
        """What it has generated, and its finish reason."""
        stopped = bool(self.stop_ids.intersection(request.tokens[-1:]))
        text = self._decode(request.tokens[:-1] if stopped else request.tokens)
        text = text.removeprefix(self.prefix_of(request))
        text = text.removesuffix(self.answer_suffix) if stopped else text
        cuts = self.cuts_in(text)
        return text[: min(cuts, default=None)], "stop" if stopped or cuts else "length"

    def cuts_in(self, text: str) -> list[int]:
        return [text.index(stop) for stop in self.generation.stop if stop in text]

    def _append(self, request: Request, token: int, problem: str | None = None) -> None:
        request.tokens.append(token)
        request.problem, request.allowed = problem, None
        ended = bool(problem) or self.is_over(request)
        if (matcher := request.matcher) and (
            matcher.is_error() or not (ended or matcher.consume_token(token))
        ):
            cause = matcher.get_error().partition("\n")[0]
            request.problem = f"the answer cannot be kept to its grammar: {cause}"
        if ended or request.problem:
            request.ended, request.generator, request.matcher = True, None, None

    def _warped(self, logits: torch.Tensor) -> torch.Tensor:
        settings, no_ids = self.generation, cast(Any, None)
        scores = cast(torch.FloatTensor, logits / settings.temperature)
        scores = TopKLogitsWarper(settings.top_k)(no_ids, scores) if settings.top_k else scores
        return TopPLogitsWarper(settings.top_p)(no_ids, scores) if settings.top_p else scores

    def _gumbel_noise(self, requests: list[Request], logits: torch.Tensor) -> torch.Tensor:
        """With it added, the largest score is a sample.

        Each request has noise of its own, so its answer does not depend on those beside it.
        """
        noise = torch.empty_like(logits)
        for request, own in zip(requests, noise, strict=True):
            if request.generator is None:
                seed = self.seed_of(request)
                request.generator = torch.Generator(logits.device).manual_seed(seed)
            while request.draws <= len(request.tokens):  # a forced token uses up its noise too
                own.uniform_(generator=request.generator)
                request.draws += 1
        return noise.clamp_(min=torch.finfo().tiny).log_().neg_().log_().neg_()

    def _stops(self, request: Request) -> bool:
        if (tokens := request.tokens)[-1] in self.stop_ids:
            return True
        if not (stops := self.generation.stop):
            return False
        # A token has at least a byte. A tail may read otherwise alone, so the whole must agree.
        tail = tokens[-2 - max(len(stop.encode()) for stop in stops) :]
        if not any(map(self._decode(tail).__contains__, stops)):
            return False
        text, prefix = self._decode(tokens), self.prefix_of(request)
        if prefix.startswith(text):  # the answer has not begun
            return False
        return any(stop in text.removeprefix(prefix) for stop in stops)

    def _decode(self, tokens: list[int]) -> str:
        text: str = self.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text


def _allowed(grammars: "Grammars", request: Request) -> np.ndarray:
    if request.allowed is None:
        request.matcher = request.matcher or grammars.matcher(str(request.grammar))
        request.allowed = grammars.allowed(request.matcher)
    return request.allowed
