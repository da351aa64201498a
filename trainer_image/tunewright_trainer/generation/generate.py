"""The plain path, for any model: transformers' `generate` on batches of rows of like length."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from tunewright_trainer.generation.borrowing import borrowed
from tunewright_trainer.generation.decoding import Decoding, Request
from tunewright_trainer.generation.generation_config import START_TOKENS
from tunewright_trainer.generation.images import ImageInputs
from tunewright_trainer.generation.rotary_groups import rotary_groups
from tunewright_trainer.models.tensors import Model, on_device


class GenerateEngine:
    """Generates with transformers' `generate`, on padded batches."""

    def __init__(
        self,
        model: Model,
        decoding: Decoding,
        rows: int,
        slots: int,
        device: torch.device | None = None,
    ) -> None:
        """`device` computes, if the weights are offloaded from it."""
        self._device = device or model.device
        self._model, self._decoding, self._rows, self._slots = model, decoding, rows, slots
        self._filler = min(decoding.stop_ids)

    def generate(self, requests: list[Request]) -> None:
        with borrowed(model := self._model):
            kept = {name: getattr(model.generation_config, name) for name in START_TOKENS}
            model.generation_config = GenerationConfig(pad_token_id=self._filler, **kept)
            batches = [*chain(*map(self._batches, rotary_groups(requests, model.config)))]
            if images := [each for row in chain(*batches) for each in row.images]:
                model.vision.expect(images)
            for batch in batches:
                self._generate(batch)

    def _batches(self, requests: list[Request]) -> Iterator[list[Request]]:
        """A batch has one limit, or it would carry its longest row beyond the model's context."""
        batch: list[Request] = []
        for request in sorted(requests, key=lambda request: -len(request.prompt)):
            if batch and (
                len(batch) >= min(self._rows, self._slots // batch[0].size)
                or request.limit != batch[0].limit
            ):
                yield batch
                batch = []
            batch.append(request)
        if batch:
            yield batch

    def _generate(self, batch: list[Request]) -> None:
        model, width = self._model, len(batch[0].prompt)

        def padded(values: list[int], filler: int) -> list[int]:
            gap = [filler] * (width - len(values))
            return values + gap if model.config.is_encoder_decoder else gap + values

        def choose(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Leaves `generate` no token but the one that `Decoding` picks."""
            running = [n for n, request in enumerate(batch) if not request.ended]
            if running:
                self._decoding.advance([batch[n] for n in running], scores[running])
            picked = on_device([request.tokens[-1:] for request in batch], scores.device)
            return torch.zeros_like(scores).scatter_(1, picked, 1.0)

        def ended(*_: Any, **__: Any) -> torch.Tensor:
            return on_device([request.ended for request in batch], self._device, torch.bool)

        ids = on_device([padded(r.prompt, self._filler) for r in batch], self._device)
        model.generate(
            input_ids=ids,
            attention_mask=on_device([padded([1] * len(r.prompt), 0) for r in batch], self._device),
            max_new_tokens=batch[0].limit,
            logits_processor=LogitsProcessorList([choose]),
            stopping_criteria=StoppingCriteriaList([ended]),
            **ImageInputs(model).of_batch(batch, ids),
        )
