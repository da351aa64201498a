"""Makes a model's output head work on supervised positions only, and keep no logits.

With a large vocabulary, logits are most of a pass's memory. The head is changed from inside the
model's own forward call, so that FSDP and DeepSpeed gather its weight as usual.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from peft.utils.other import TrainableTokensWrapper

from tunewright_trainer.models.cpu_linear import linear
from tunewright_trainer.models.tensors import Model

IGNORE_INDEX = -100
"""A target that is only padding."""

TokenLoss = Callable[[torch.Tensor, torch.Tensor, bool], tuple[torch.Tensor, torch.Tensor | None]]
"""From logits and a column of targets to each one's loss, and optionally the logits' gradient."""

_CHUNK = {"cpu": 128, "cuda": 1024}
"""Positions whose logits exist at a time."""


class LogitTransform(NamedTuple):
    """What a model does to its head's output: it may scale it, and then cap it softly."""

    scale: float = 1.0
    softcap: float | None = None

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        logits = logits if self.scale == 1 else logits * self.scale
        return (logits / self.softcap).tanh_().mul_(self.softcap) if self.softcap else logits


def can_fuse(model: Model) -> bool:
    """`enable_fast_paths` gives a model its transform, if that is known."""
    has_no_adapter = type(model.get_output_embeddings()) in (
        torch.nn.Linear,
        TrainableTokensWrapper,
    )
    return has_no_adapter and getattr(model, "logit_transform", None) is not None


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
def fused_with_loss(
    model: Model, targets: torch.Tensor, token_loss: TokenLoss, *, by_token: bool = False
) -> Iterator[None]:
    """Meanwhile the model's `logits` are the cross-entropy: summed, or else `by_token`."""
    head, losses = model.get_output_embeddings(), list[torch.Tensor]()
    how = targets, model.logit_transform, token_loss

    def forward(hidden: torch.Tensor) -> Any:
        function = _TokenLosses if by_token else _HeadLoss
        return function.apply(hidden[0], *_weights_of(head), *how, torch.is_grad_enabled())

    def set_aside(_: torch.nn.Module, __: Any, loss: torch.Tensor) -> torch.Tensor:
        losses.append(loss)
        return loss.detach().clone()  # for the model to scale and cap

    def put_back(_: torch.nn.Module, __: Any, output: Any) -> None:
        output.logits = losses.pop()

    own, head.forward = vars(head).get("forward"), forward
    try:
        # The loss passes through the hooks by which DeepSpeed and FSDP prepare the backward pass:
        # the head's come before the first of these, and the model's after the second.
        with (
            head.register_forward_hook(set_aside),
            model.register_forward_hook(put_back, prepend=True),
        ):
            yield
    finally:
        del head.forward
        if own:
            head.forward = own


def _weights_of(head: Model) -> tuple[torch.Tensor, torch.Tensor | None]:
    if not isinstance(head, TrainableTokensWrapper):
        return head.weight, head.bias
    tokens: Model = head.token_adapter
    return tokens.get_merged_weights(tokens.active_adapters), tokens.base_layer.bias


def _through(
    transform: LogitTransform,
    token_loss: TokenLoss,
    hidden: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    targets: torch.Tensor,
    training: bool,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The losses, and their gradient by the head's own output."""
    if not transform.softcap:  # the logits are handed over, so that they can be freed early
        losses, grad = token_loss(transform(linear(hidden, weight, bias)), targets, training)
    else:
        capped = transform(linear(hidden, weight, bias))
        losses, grad = token_loss(capped, targets, training)
        if grad is not None:
            grad.mul_(capped.div_(transform.softcap).square_().neg_().add_(1))
    return losses, grad if grad is None or transform.scale == 1 else grad.mul_(transform.scale)


class _HeadLoss(torch.autograd.Function):
    """The loss is a scalar, so its gradients are known in the forward pass, up to a factor."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        targets: torch.Tensor,
        transform: LogitTransform,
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
        total = hidden.new_zeros((), dtype=torch.float32)
        for chunk in _chunks(hidden):
            part, wanted = hidden[chunk].to(weight.dtype), targets[chunk, None]
            losses, grad = _through(transform, token_loss, part, weight, bias, wanted, training)
            total += losses.sum()
            if grad is None:
                continue
            if by_hidden is not None:
                by_hidden[chunk] = linear(grad, weight.T)
            _add_gradients(by_weight, by_bias, grad, part)
            del grad
        return total

    @staticmethod
    def backward(ctx: Any, factor: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        scaled = (None if each is None else each.mul_(factor) for each in gradients)
        return *scaled, None, None, None, None


class _TokenLosses(torch.autograd.Function):
    """A token's loss depends on its own hidden state alone, so that gradient is known in the
    forward pass, up to a factor. Only a head that is trained needs its logits once more."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        targets: torch.Tensor,
        transform: LogitTransform,
        token_loss: TokenLoss,
        training: bool,
    ) -> torch.Tensor:
        kind = hidden.device.type
        autocasts = kind in _CHUNK and torch.is_autocast_enabled(kind)
        ctx.how = (
            transform,
            token_loss,
            torch.get_autocast_dtype(kind) if autocasts else weight.dtype,
        )
        if any(ctx.needs_input_grad[1:3]):
            ctx.save_for_backward(hidden, weight, bias, targets)
        needed = training and ctx.needs_input_grad[0]
        ctx.by_hidden = torch.zeros_like(hidden, dtype=torch.float32) if needed else None
        losses, weight = hidden.new_zeros(len(hidden), dtype=torch.float32), weight.to(ctx.how[2])
        for chunk in _chunks(hidden):
            part, wanted = hidden[chunk].to(weight.dtype), targets[chunk, None]
            own, grad = _through(transform, token_loss, part, weight, bias, wanted, needed)
            losses[chunk] = own[:, 0]
            if grad is not None:
                ctx.by_hidden[chunk] = linear(grad, weight.T)
            del grad
        return losses

    @staticmethod
    def backward(ctx: Any, factors: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        by_hidden, ctx.by_hidden = ctx.by_hidden, None
        by_hidden = None if by_hidden is None else by_hidden.mul_(factors[:, None])
        if not any(ctx.needs_input_grad[1:3]):
            return by_hidden, *[None] * 6
        (hidden, weight, bias, targets), (transform, token_loss, dtype) = ctx.saved_tensors, ctx.how
        by_weight, by_bias = (
            torch.zeros_like(tensor, dtype=torch.float32) if needed else None
            for tensor, needed in zip((weight, bias), ctx.needs_input_grad[1:], strict=False)
        )
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        for chunk in _chunks(hidden):
            part, wanted = hidden[chunk].to(dtype), targets[chunk, None]
            _, grad = _through(transform, token_loss, part, weight, bias, wanted, True)
            assert grad is not None
            _add_gradients(by_weight, by_bias, grad.mul_(factors[chunk, None]), part)
            del grad
        return by_hidden, by_weight, by_bias, *[None] * 4


def _chunks(hidden: torch.Tensor) -> Iterator[slice]:
    size = _CHUNK.get(hidden.device.type, len(hidden))
    return (slice(start, start + size) for start in range(0, len(hidden), size))


def _add_gradients(
    by_weight: torch.Tensor | None,
    by_bias: torch.Tensor | None,
    by_logits: torch.Tensor,
    hidden: torch.Tensor,
) -> None:
    if by_weight is not None and by_weight.dtype == by_logits.dtype:
        by_weight.addmm_(by_logits.T, hidden)
    elif by_weight is not None:
        by_weight += by_logits.T @ hidden
    if by_bias is not None:
        by_bias += by_logits.sum(0, dtype=torch.float32)
