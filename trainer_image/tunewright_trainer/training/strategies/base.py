"""What the loop needs of a strategy."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import cast

import torch

from tunewright_trainer.models.tensors import Model
from tunewright_trainer.storage.location import Location
from tunewright_trainer.training.process_group import ProcessGroup


class Strategy(ABC):
    """All ranks call each method together, apart from the passes of one that is not in lockstep."""

    group: ProcessGroup
    model: Model
    """The transformers or peft model."""
    in_lockstep: bool
    """Whether ranks talk within a pass. Then all must make as many, and none can start over."""
    shards_weights = False
    autocasts = True
    """Or else the model's weights are all in the format of the passes."""

    @property
    def wrapper(self) -> torch.nn.Module:
        """What to call for a forward pass."""
        return cast(torch.nn.Module, self.model)

    @abstractmethod
    def zero_grad(self) -> None:
        """Begin a step."""

    @abstractmethod
    def backward(self, loss: torch.Tensor) -> None:
        """Add a part of the step's loss. The parts of all ranks are summed, not averaged."""

    def last_backward(self) -> AbstractContextManager[None]:
        """Around this rank's last pass of a step, unless that is replayed from a CUDA graph."""
        return nullcontext()

    def finish_backward(self) -> None:  # noqa: B027
        """After a step's passes, and before the ranks exchange anything else."""

    @abstractmethod
    def optimizer_step(self, rate: float) -> float:
        """Clip the gradient and apply it. Returns its norm before that.

        In fp16, a norm that is not finite means that the weights are as they were, and that the
        step can be taken again with the loss scaled less.
        """

    @abstractmethod
    def full_tensor(self, weight: torch.Tensor) -> torch.Tensor:
        """One of the model's weights, with the other ranks' parts of it."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write this rank's files of a checkpoint."""

    @abstractmethod
    def load(self, folder: Location, files: list[str], *, weights_only: bool) -> None:
        """Fetch only what this rank needs of a checkpoint, and take it up.

        No step may follow `weights_only`, which leaves out the optimizer's state.
        """

    def generating(self) -> AbstractContextManager[None]:
        """Meanwhile any part of the model may be called, as `generate` does with an encoder."""
        return nullcontext()

    def whole_model(self) -> AbstractContextManager[Model]:
        """With the present weights. All ranks enter it together, and then use it apart."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 (few have anything to do)
        """Let go of whatever would keep the model's memory."""
