"""The training processes of a job. Without a process group, it is a group of one."""

from typing import TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


class ProcessGroup:
    """This rank, and the collective operations that the loop needs."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.size = dist.get_world_size() if dist.is_initialized() else 1

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Over all ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, *flags: bool) -> list[bool]:
        """For what the ranks may see differently, such as the time, and must act on together."""
        counts = self.sum(torch.tensor(flags, dtype=torch.int32, device=self.device))
        return [count > 0 for count in counts.tolist()]

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def barrier(self) -> None:
        self.any(True)
