"""What one process keeps from step to step: its share of the weights and of the optimizer."""

from typing import NamedTuple

import torch
from transformers.pytorch_utils import Conv1D

from tunewright_api.spec.compute import Compute
from tunewright_trainer.training.piecemeal import blocks_of
from tunewright_trainer.training.tensors import DTYPES, Model

_NF4_BYTES = 4.127 / 8
"""For each weight, with its share of the scales."""


class Holdings(NamedTuple):
    """In bytes."""

    weights: float
    optimizer: float
    """With the gradients."""
    offloaded: float


def holdings(model: Model, compute: Compute, precision: str, quantization: str | None) -> Holdings:
    def shared(size: float, from_stage: int) -> float:
        return size / compute.processes if compute.stage >= from_stage else size

    every, width = list(model.parameters()), DTYPES[precision].itemsize
    trained = sum(weight.numel() for weight in every if weight.requires_grad)
    weights: float = sum(weight.nbytes for weight in every)
    gradients, state = 4.0 * trained, 8.0 * trained  # AdamW has two moments
    if quantization:
        weights -= sum(w.nbytes - w.numel() * _NF4_BYTES for w in _quantizable(model))
    if compute.strategy == "deepspeed":
        # It computes on a copy of the weights, and steps with an fp32 copy of the gradients.
        weights = width * sum(weight.numel() for weight in every)
        gradients, state = width * trained, 16 * trained

    weights, gradients, state = shared(weights, 3), shared(gradients, 2), shared(state, 1)
    offloaded = 0.0
    if compute.gpus_per_worker and compute.offload.parameters:
        offloaded, weights = weights, 0
    if compute.gpus_per_worker and compute.offload.optimizer:
        offloaded, state = offloaded + state, 0
        if compute.stage >= 2:
            offloaded, gradients = offloaded + gradients, 0
    if compute.stage == 3:
        gathered = _gathered(model)
        weights += width * sum(weight.numel() for weight in gathered)
        gradients += 4 * sum(weight.numel() for weight in gathered if weight.requires_grad)
    return Holdings(weights, gradients + state, offloaded)


def _gathered(model: Model) -> list[torch.Tensor]:
    """What is whole at one time: all outside the blocks, one block, and the next on its way."""
    blocks = [list(block.parameters()) for block in blocks_of(model)]
    inside = {id(weight) for block in blocks for weight in block}
    largest = max(blocks, key=lambda block: sum(weight.numel() for weight in block), default=[])
    return [w for w in model.parameters() if id(w) not in inside] + 2 * largest


def _quantizable(model: Model) -> list[torch.Tensor]:
    head = model.get_output_embeddings()
    layers = (
        m for m in model.modules() if isinstance(m, torch.nn.Linear | Conv1D) and m is not head
    )
    return [layer.weight for layer in layers if not layer.weight.requires_grad]
