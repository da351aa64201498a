"""Has a fast path write the first tokens of a few rows, and the plain model score them again."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple, cast

import torch
from transformers import PreTrainedConfig

from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.acceleration.tolerances import relative_error, worst
from tunewright_trainer.generation.borrowing import borrowed
from tunewright_trainer.generation.cache import recurrent_layers
from tunewright_trainer.generation.causal import CachedCausalLM
from tunewright_trainer.generation.continuous import Capacity, ContinuousBatchingEngine
from tunewright_trainer.generation.decoding import Decoding, Engine, Request
from tunewright_trainer.generation.images import ImageInputs
from tunewright_trainer.generation.prefixes import SHORTEST_PREFIX
from tunewright_trainer.models import probing
from tunewright_trainer.models.image_encoder import ImageFeatures
from tunewright_trainer.models.image_probe import IMAGE_TOKENS, ProbeRow, image_rows
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.prepacking import prepack_weights
from tunewright_trainer.models.recurrent import mixers_of
from tunewright_trainer.models.tensors import Model, on_device
from tunewright_trainer.models.tiny_random import tiny_random_model
from tunewright_trainer.models.vision import Vision

ROWS, _TOKENS = 20, 4
"""More rows than the smallest graph takes. Some end early, so that it is replayed too."""
_IMAGE_TOKEN = 2


class ScoredTokens(NamedTuple):
    """Generated tokens, with the logits that they were drawn from."""

    tokens: list[int]
    """The prompt, and all of the answer that the model has seen."""
    logits: torch.Tensor
    positions: list[int]
    """Of the tokens that those came after."""
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class _RecordingDecoding(Decoding):
    """Stops for nothing but the limit, so that every row gets to decode."""

    seen: dict[Request, dict[int, torch.Tensor]] = field(default_factory=lambda: defaultdict(dict))

    def advance(self, requests: list[Request], logits: torch.Tensor) -> None:
        for request, own in zip(requests, logits, strict=True):
            self.seen[request][len(request.prompt) + len(request.tokens) - 1] = own.clone()
            # Any other might be an image's token, for which the plain model would want an image.
            request.tokens.append(request.prompt[-1] if request.images else int(own.argmax()))
            request.ended = len(request.tokens) == request.limit

    def fast_forward(self, requests: list[Request], vocabulary: int) -> None:
        """As a grammar would, it gives some rows two tokens to take in one step."""
        for request in requests:
            if len(request.tokens) == 1 and request.limit == _TOKENS:
                request.tokens.append(request.prompt[-1])


@probing.by_config
def against_flat_cache(config: PreTrainedConfig) -> str | None:
    """The end of a sentence, or None if continuous batching gives a tiny model's plain logits."""
    if (problem := probing.fast_paths(config).against_packing) and not recurrent_layers(config):
        return problem
    requests = [Request(n, row, _TOKENS) for n, row in enumerate(probing.ROWS)]
    try:
        agree = _logits_agree(tiny_random_model(config), requests)
    except Exception as error:
        return probing.failure("its keys and values do not fit one flat cache", error)
    return None if agree else "decoding from a flat cache gives other logits"


@probing.by_config
def against_images(config: PreTrainedConfig) -> str | None:
    """Likewise for rows with an image, of which two share it."""
    try:
        model, image = tiny_random_model(config), Image("", (1, 1), bytes)
        model.config.image_token_id, model.vision = (
            _IMAGE_TOKEN,
            _MadeUpVision(image_rows(model)[0]),
        )
        prompts = [[*row[:2], *[_IMAGE_TOKEN] * IMAGE_TOKENS, *row[2:]] for row in probing.ROWS]
        requests = [Request(0, each, _TOKENS, images=(image,)) for each in (*prompts, prompts[-1])]
        agree = _logits_agree(model, requests)
    except Exception as error:
        return probing.failure("the small copy of the model took no image", error)
    return None if agree else "an image's tokens see each other, or otherwise need a plain pass"


class _MadeUpVision(Vision):
    """As much of one, and of its processor, as an engine uses."""

    def __init__(self, row: ProbeRow) -> None:
        self._row, self.processor, self.expect = row, cast(Any, self), lambda images: None

    def features(self, image: Image) -> ImageFeatures:
        return self._row.image

    def count(self, *_: object) -> int:
        return IMAGE_TOKENS

    def token_types(self, ids: torch.Tensor) -> dict[str, torch.Tensor]:
        return dict.fromkeys(self._row.token_types, (ids == _IMAGE_TOKEN).long())


def _logits_agree(model: Model, requests: list[Request]) -> bool:
    prepack_weights(fast := deepcopy(model))
    capacity = Capacity(ROWS, 256, ROWS if mixers_of(model) else None)
    engine = partial(ContinuousBatchingEngine, fast, CachedCausalLM(fast), capacity=capacity)
    wanted = torch.cat(plain_logits(model, found := fast_logits(engine, requests)))
    return probing.error_of(torch.cat([row.logits for row in found]), wanted) <= probing.TOLERANCE


def fast_logits(engine: Callable[[Decoding], Engine], rows: list[Request]) -> list[ScoredTokens]:
    """Leaves the rows as they were."""
    longest = max(rows, key=lambda row: len(row.prompt))  # only it may reach past a window
    # Whatever these rows share, later ones may have nested prefixes.
    text = longest.prompt[-1:] if longest.images else longest.prompt
    stem = list(islice(cycle(text), 2 * SHORTEST_PREFIX + 2))
    nested = [Request(0, prompt, _TOKENS) for prompt in (stem, stem, stem[: SHORTEST_PREFIX + 2])]
    others = (row for row in rows if row is not longest)
    copies = [
        Request(row.index, row.prompt, min(row.limit, _TOKENS - n % 2), images=row.images)
        for n, row in enumerate([longest, *nested, *others][:ROWS])
    ]
    engine(recording := _RecordingDecoding(DecodingSettings(), None, frozenset())).generate(copies)
    return [
        ScoredTokens(
            row.prompt + row.tokens[:-1], torch.stack([*seen.values()]), [*seen], row.images
        )
        for row, seen in recording.seen.items()
    ]


def plain_logits(model: Model, rows: list[ScoredTokens]) -> list[torch.Tensor]:
    """Of each row alone."""
    run, found = partial(model, use_cache=False, logits_to_keep=_TOKENS), []
    with borrowed(model), torch.inference_mode():
        for tokens, _, positions, own in rows:
            ids, row = on_device([tokens], model.device), Request(0, tokens, 0, images=own)
            logits = run(ids, **ImageInputs(model).of_batch([row], ids)).logits
            found.append(logits[0, [at - len(tokens) for at in positions]])
    return found


def logits_error(found: list[torch.Tensor], wanted: list[torch.Tensor]) -> float:
    """The worst row's, without each token's mean, which changes no choice and can dwarf it."""
    first, second = ([x.float() - x.float().mean(-1, True) for x in xs] for xs in (found, wanted))
    return worst(relative_error([a], [b]) for a, b in zip(first, second, strict=True))
