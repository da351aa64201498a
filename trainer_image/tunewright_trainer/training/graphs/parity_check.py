"""Runs one micro-batch on both paths, and leaves the model as it found it."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

import torch
from peft.tuners.lora import LoraLayer

from tunewright_trainer.acceleration.tolerances import relative_error
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.strategies.optimizer import trained_weights

Backward = Callable[[], torch.Tensor]
"""Adds the gradient of a loss, and returns that loss for each token."""

_PERTURBATION = 0.05
"""About what share of its input an adapter then adds, whatever its rank and alpha."""


def parity_errors(fast: Backward, plain: Backward, strategy: Strategy) -> dict[str, float]:
    """Call this before the optimizer has a state, whose room a second gradient takes."""
    device = strategy.group.device
    gradient = [w.grad for w in trained_weights(strategy.model) if w.grad is not None]
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        _without_dropout(strategy.model),
        _with_perturbed_adapters(strategy.model),
        ExitStack() as stack,
    ):
        stack.callback(strategy.zero_grad)
        strategy.zero_grad()
        wanted_loss, wanted = plain().item(), [part.clone() for part in gradient]
        strategy.zero_grad()
        loss_error = abs(fast().item() - wanted_loss) / max(wanted_loss, 1)
        return {"loss": loss_error, "gradient": relative_error(gradient, wanted)}


@contextmanager
def _without_dropout(model: Model) -> Iterator[None]:
    """`eval` would also turn activation checkpointing off, and need code compiled for it alone."""
    shares = {layer: layer.p for layer in model.modules() if isinstance(layer, torch.nn.Dropout)}
    for layer in shares:
        layer.p = 0.0
    try:
        yield
    finally:
        for layer, share in shares.items():
            layer.p = share


@contextmanager
def _with_perturbed_adapters(model: Model) -> Iterator[None]:
    """While one of an adapter's matrices is zero, the other has no gradient to compare."""
    zeros = [
        (weight.data, _PERTURBATION / layer.scaling[name] / math.sqrt(layer.r[name]))
        for layer in model.modules()
        if isinstance(layer, LoraLayer)
        for name in layer.active_adapters
        for weight in trained_weights(cast(torch.nn.Module, layer))
        if not weight.any()
    ]
    torch.manual_seed(0)
    try:
        for weight, spread in zeros:
            weight.normal_(std=spread)
        yield
    finally:
        for weight, _ in zeros:
            weight.zero_()
