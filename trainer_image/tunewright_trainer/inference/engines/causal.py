"""A causal model's passes over the flat cache."""

from os.path import commonprefix
from typing import Any

import torch

from tunewright_trainer.inference.engines.cache import Pass, Span
from tunewright_trainer.inference.engines.continuous import Seated
from tunewright_trainer.training.tensors import Model, on_device


class Causal:
    def __init__(self, model: Model) -> None:
        self._body, self._head = model.base_model, model.get_output_embeddings()

    def prefill(self, cache: torch.Tensor, rows: list[Seated]) -> torch.Tensor:
        """What all prompts begin with, such as a system message, is computed once."""
        prompts = [row.request.prompt for row in rows]
        shared = len(commonprefix([prompt[:-1] for prompt in prompts])) if rows[1:] else 0  # noqa: RUF071
        if shared:
            first = rows[0].start
            self._hidden(Pass(cache, [Span(first, 0, shared)]), prompts[0][:shared])
            for row in rows[1:]:
                cache.narrow(2, row.start, shared).copy_(cache.narrow(2, first, shared))
        step = Pass(cache, [Span(r.start, shared, len(r.request.prompt) - shared) for r in rows])
        hidden = self._hidden(step, [token for prompt in prompts for token in prompt[shared:]])
        return torch.as_tensor(self._head(hidden[step.bounds[1:] - 1]))

    def decode(self, cache: torch.Tensor, rows: list[Seated]) -> torch.Tensor:
        spans = [Span(row.start, row.known, 1) for row in rows]
        hidden = self._hidden(Pass(cache, spans), [row.request.tokens[-1] for row in rows])
        return torch.as_tensor(self._head(hidden))

    def _hidden(self, step: Pass, tokens: list[int]) -> Any:
        def attend(module: Model, query: Any, key: Any, value: Any, *how: Any) -> torch.Tensor:
            step.store(module.layer_idx, key, value)
            return step.attend(module.layer_idx, query, *how)

        return self._through_body(on_device(tokens, step.cache.device), step.positions, attend)

    def _through_body(self, tokens: torch.Tensor, positions: torch.Tensor, attend: Any) -> Any:
        inputs = {"input_ids": tokens[None], "position_ids": positions[None]}
        return self._body(**inputs, use_cache=False, attend=attend).last_hidden_state[0]
