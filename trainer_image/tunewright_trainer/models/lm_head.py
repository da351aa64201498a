"""Makes a model's output head work on supervised positions only, and keep no logits.

With a large vocabulary, logits are most of a pass's memory. The head is changed from inside the
model's own forward call, so that FSDP and DeepSpeed gather its weight as usual.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tunewright_trainer.models.packing import PACKED
from tunewright_trainer.models.tensors import Model

PLAIN_HEAD = PACKED | {"t5"}
"""The model types that return the head's output as it is. Others cap, scale or shift it."""

IGNORE_INDEX = -100
"""A target that is only padding."""

TokenLoss = Callable[[torch.Tensor, torch.Tensor, bool], tuple[torch.Tensor, torch.Tensor | None]]
"""From logits and a column of targets to each one's loss, and optionally the logits' gradient."""

_CHUNK = {"cpu": 128, "cuda": 1024}
"""Positions whose logits exist at a time."""


def can_fuse(model: Model) -> bool:
    is_linear = type(model.get_output_embeddings()) is torch.nn.Linear  # and so has no adapter
    return is_linear and model.config.model_type in PLAIN_HEAD


@contextmanager
def selecting(model: Model, positions: torch.Tensor) -> Iterator[None]:
    """Meanwhile the head sees only these positions of the flattened batch."""

    def select(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        return inputs[0].flatten(0, -2).index_select(0, positions)[None]

    with model.get_output_embeddings().register_forward_pre_hook(select):
        yield


def cross_entropy_and_grad(
    logits: torch.Tensor, targets: torch.Tensor, with_grad: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    dtype, logprobs = logits.dtype, logits.log_softmax(-1, dtype=torch.float32)
    del logits
    of_targets = logprobs.gather(1, targets)
    if not with_grad:
        return -of_targets, None
    grad = logprobs.exp_().to(dtype)
    return -of_targets, grad.scatter_(1, targets, of_targets.expm1().to(dtype))


def masked_cross_entropy_and_grad(
    logits: torch.Tensor, targets: torch.Tensor, with_grad: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """For targets of which some are `IGNORE_INDEX`."""
    counted = targets != IGNORE_INDEX
    losses, grad = cross_entropy_and_grad(logits, targets * counted, with_grad)
    return losses * counted, None if grad is None else grad.mul_(counted)


@contextmanager
def fused_with_loss(model: Model, targets: torch.Tensor, token_loss: TokenLoss) -> Iterator[None]:
    """Meanwhile the model's `logits` are the summed cross-entropy."""
    head = model.get_output_embeddings()

    def forward(hidden: torch.Tensor) -> Any:
        training = torch.is_grad_enabled()
        return _HeadLoss.apply(hidden[0], head.weight, head.bias, targets, token_loss, training)

    head.forward = forward
    try:
        yield
    finally:
        del head.forward


class _HeadLoss(torch.autograd.Function):
    """The loss is a scalar, so its gradients are known in the forward pass, up to a factor."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        targets: torch.Tensor,
        token_loss: TokenLoss,
        training: bool,
    ) -> torch.Tensor:
        kind = hidden.device.type
        by_hidden, by_weight, by_bias = ctx.gradients = [
            torch.zeros_like(tensor, dtype=torch.float32)
            if training and needed and tensor is not None
            else None
            for tensor, needed in zip((hidden, weight, bias), ctx.needs_input_grad, strict=False)
        ]
        if kind in _CHUNK and torch.is_autocast_enabled(kind):
            weight = weight.to(torch.get_autocast_dtype(kind))  # once, and not for each chunk
        total, size = hidden.new_zeros((), dtype=torch.float32), _CHUNK.get(kind, len(hidden))
        for start in range(0, len(hidden), size):
            chunk = slice(start, start + size)
            part, wanted = hidden[chunk].to(weight.dtype), targets[chunk, None]
            losses, grad = token_loss(
                torch.nn.functional.linear(part, weight, bias), wanted, training
            )
            total += losses.sum()
            if grad is None:
                continue
            if by_hidden is not None:
                by_hidden[chunk] = grad @ weight
            if by_weight is not None and by_weight.dtype == grad.dtype:
                by_weight.addmm_(grad.T, part)
            elif by_weight is not None:
                by_weight += grad.T @ part
            if by_bias is not None:
                by_bias += grad.sum(0, dtype=torch.float32)
            del grad
        return total

    @staticmethod
    def backward(ctx: Any, factor: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        scaled = (None if each is None else each.mul_(factor) for each in gradients)
        return *scaled, None, None, None
