"""DDP with buckets as small as a tiny model needs, and a record of when they are sent."""

import torch
import torch.distributed as dist

from support.objective import applied
from tunewright_trainer.training.strategies import buckets


def applied_in_buckets(task, fault, device):
    """Also returns, for each backward pass, the buckets sent before it reached the first block."""
    buckets.BUCKET_BYTES, all_reduce, sent, early = 4096, dist.all_reduce, [], []

    def recording(tensor, async_op=False):
        sent.extend([tensor.numel()] * async_op)
        return all_reduce(tensor, async_op=async_op)

    def on_first_block(_):
        early.append(len(sent))
        fails = fault == "out of memory" and dist.get_rank() == 1 and sent and not any(early[:-1])
        if fails:
            raise torch.OutOfMemoryError

    def prepare(strategy):
        model, zero_grad = strategy.model, strategy.zero_grad
        strategy.zero_grad = lambda: (sent.clear(), zero_grad())
        model.model.layers[0].self_attn.q_proj.weight.register_hook(on_first_block)

    dist.all_reduce = recording
    steps, _ = applied(task, prepare, device)
    return steps, early


def gradient_after_starting_over(device):
    """Rank 1 fails midway, and rank 0 never uses the middle weight."""
    buckets.BUCKET_BYTES, rank = 1, dist.get_rank()
    weights = [torch.ones(2, device=device, requires_grad=True) for _ in range(4)]
    gradient = torch.zeros(8, device=device)
    for weight, part in zip(weights, gradient.split(2), strict=True):
        weight.grad = part
    reducer = buckets.GradientBuckets(weights, gradient)
    for used in [[0, 2, 3]] if rank == 0 else [[3], [2, 3], [0, 1, 2, 3]]:
        reducer.zero()
        with reducer.sending():
            sum(weights[n].sum() * 10**rank * (n + 1) for n in used).backward()
    reducer.finish()
    return gradient[::2].tolist()
