"""The fast path: a micro-batch's forward and backward pass, replayed from one graph a shape.

The model is changed only while a pass is recorded. Evaluating, exporting and falling back thus
meet the plain model, and never wait for the compiler.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from tunewright_trainer.acceleration.replays import Replays
from tunewright_trainer.data.tokens import Example
from tunewright_trainer.training import head
from tunewright_trainer.training.loss import loss_at
from tunewright_trainer.training.piecemeal import blocks_of
from tunewright_trainer.training.shapes import in_fixed_shape
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.tensors import computing_in

_TRACING = {
    "specialize_float": True,  # or each constant of a block becomes a tensor on the host
    "recompile_limit": 128,  # some models give each block constants of its own
    # Attention sets a context variable, for which a checkpointed block would run uncompiled.
    "skip_fwd_side_effects_in_bwd_under_checkpoint": True,
}


class Fast:
    def __init__(self, strategy: Strategy, precision: str, *, compiled: bool) -> None:
        self._strategy, self._precision = strategy, precision
        self._device = strategy.group.device
        self.replays = Replays(self._device)
        self._score: head.Score = head.score_some
        self._blocks: dict[torch.nn.Module, Any] = {}
        if compiled:
            # An earlier trial's code would count towards the limit. Its kernels stay on disk.
            torch.compiler.reset()
            compile_ = partial(torch.compile, dynamic=True)
            self._score = compile_(head.score_some)
            self._blocks = {block: compile_(block.forward) for block in blocks_of(strategy.model)}

    def backward(self, rows: list[Example], tokens: int, seed: int) -> torch.Tensor:
        """Adds the gradient of the rows' loss over `tokens`, and returns that loss undivided."""
        inputs, longest = in_fixed_shape(rows, self._device)
        nothing = torch.zeros((), device=self._device)  # so that recording adds no gradient
        replay = self.replays.of(self._pass, inputs | {"weight": nothing}, longest_row=longest)
        torch.manual_seed(seed)  # only now, since recording draws numbers too
        return replay(inputs | {"weight": nothing + 1 / tokens})

    def _pass(
        self, supervised: torch.Tensor, targets: torch.Tensor, weight: torch.Tensor, **inputs: Any
    ) -> torch.Tensor:
        model = self._strategy.model.train()
        with self._compiled():
            with computing_in(self._precision, self._device):
                loss = loss_at(model, inputs, supervised, targets, score=self._score)
            self._strategy.backward(loss * weight)
        return loss.detach()

    @contextmanager
    def _compiled(self) -> Iterator[None]:
        for block, forward in self._blocks.items():
            block.forward = forward
        try:
            with torch._dynamo.config.patch(_TRACING):
                yield
        finally:
            for block in self._blocks:
                del block.forward
