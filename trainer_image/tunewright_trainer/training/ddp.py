"""Data parallelism: every rank holds the whole model, and gradients are summed once a step.

torch's wrapper class is not used. It needs every rank to run a backward pass in every step,
and it cannot be captured in a CUDA graph.
"""

import torch
import torch.distributed as dist


class Ddp:
    """Without a process group it is a world of one."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.device = self.weights[0].device
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.ranks = dist.get_world_size() if dist.is_initialized() else 1

        # All gradients are views of one tensor, so that one call sums, clips or clears them.
        sizes = [weight.numel() for weight in self.weights]
        self.gradient = self.weights[0].new_zeros(sum(sizes))
        for weight, part in zip(self.weights, self.gradient.split(sizes), strict=True):
            weight.grad = part.view_as(weight)
        self.follow_rank_0()

    def follow_rank_0(self) -> None:
        for weight in self.weights if self.ranks > 1 else ():
            dist.broadcast(weight.data, src=0)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Over all ranks, in place."""
        if self.ranks > 1:
            dist.all_reduce(tensor)
        return tensor
