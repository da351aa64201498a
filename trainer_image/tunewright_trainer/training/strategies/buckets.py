"""Sums a gradient over the ranks in buckets, each as soon as the backward pass has filled it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

BUCKET_BYTES = 25 << 20
"""As in torch's DistributedDataParallel."""


class GradientBuckets:
    """All ranks send the same buckets in the same order, last weights first.

    They need not do so at the same point: a rank that has no rows in this step, or whose rows miss
    an expert, sends the rest in `finish`. No other collective operation may come before that.
    """

    def __init__(self, weights: list[torch.Tensor], gradient: torch.Tensor) -> None:
        """`gradient` holds those of the weights, one after another."""
        self._members: list[list[torch.Tensor]] = []
        sizes: list[int] = []
        for weight in reversed(weights):
            if not sizes or sizes[-1] * gradient.element_size() >= BUCKET_BYTES:
                self._members.append([])
                sizes.append(0)
            self._members[-1].append(weight)
            sizes[-1] += weight.numel()
        self._buckets = gradient.split(sizes[::-1])[::-1]
        self._sent: list[Any] = []
        self._keeping = ExitStack()

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Around a step's last backward pass."""
        missing = [len(members) for members in self._members]

        def arrived(bucket: int, _: torch.Tensor) -> None:
            missing[bucket] -= 1
            while len(self._sent) < len(missing) and not missing[len(self._sent)]:
                self._send()

        with ExitStack() as hooks:
            for bucket, members in enumerate(self._members):
                for weight in members:
                    hook = partial(arrived, bucket)
                    hooks.enter_context(weight.register_post_accumulate_grad_hook(hook))
            yield

    def zero(self) -> None:
        """Begins a step, or begins it again on a rank that has run out of memory.

        The others know nothing of that. What it has sent was whole, so those sums are kept.
        """
        for work, members in zip(self._sent, self._members, strict=False):
            work.wait()
            for weight in members:
                self._keeping.enter_context(weight.register_hook(_nothing))
        for bucket in self._buckets[len(self._sent) :]:
            bucket.zero_()

    def finish(self) -> None:
        """Afterwards the gradient is the sum over all ranks."""
        while len(self._sent) < len(self._buckets):
            self._send()
        for work in self._sent:
            work.wait()
        self._sent.clear()
        self._keeping.close()

    def _send(self) -> None:
        self._sent.append(dist.all_reduce(self._buckets[len(self._sent)], async_op=True))


def _nothing(gradient: torch.Tensor) -> torch.Tensor:
    return gradient.new_zeros(()).expand_as(gradient)
