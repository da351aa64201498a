"""A function of tensors, recorded once for each shape of its inputs and then replayed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

import torch

from tunewright_trainer.acceleration.cuda_graphs import CudaGraphs, Launch

Tensors = dict[str, torch.Tensor]
Record = Callable[[Launch], Launch]


def recorder_for(device: torch.device) -> Record:
    """Where there are no graphs, to replay a function is to call it again."""
    return CudaGraphs().record if device.type == "cuda" else lambda work: work


@dataclass(frozen=True)
class Replay:
    inputs: Tensors
    launch: Launch

    def __call__(self, inputs: Tensors) -> torch.Tensor:
        for name, tensor in inputs.items():
            self.inputs[name].copy_(tensor)
        return self.launch()


class Replays:
    def __init__(self, device: torch.device) -> None:
        self._device, self._known = device, dict[Hashable, Replay]()
        self._record: Record | None = None

    def __len__(self) -> int:
        return len(self._known)

    def of(self, work: Callable[..., torch.Tensor], inputs: Tensors, **constants: int) -> Replay:
        """If these shapes and constants are new, `work` may be run on the inputs to record it."""
        key = *(tensor.shape for tensor in inputs.values()), *constants.values()
        if key not in self._known:
            self._record = self._record or recorder_for(self._device)
            own = {name: tensor.clone() for name, tensor in inputs.items()}
            self._known[key] = Replay(own, self._record(partial(work, **own, **constants)))
        return self._known[key]

    def clear(self) -> None:
        """Frees their memory. A pool that has lost its last graph can take no new one."""
        self._known, self._record = {}, None


def rounded(size: int, finest: int) -> int:
    """Up to a multiple of `finest`, or of a coarser step that adds less than a sixteenth."""
    step = max(finest, 1 << size.bit_length() >> 5)
    return -(-size // step) * step


def length_bound(longest: int) -> int:
    """What the attention kernel is told of the longest row. Too much costs it little."""
    return max(512, 1 << (longest - 1).bit_length())
