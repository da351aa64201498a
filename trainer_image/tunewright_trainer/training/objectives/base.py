"""What the loop needs of an objective."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import torch

from tunewright_trainer.data.examples import Example
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.conversation import Sample
from tunewright_trainer.data.rendering.renderer import RenderedRow, Renderer

if TYPE_CHECKING:  # a process that only tokenizes is spared transformers' models
    from tunewright_trainer.models.forward import Forward


class Objective(ABC):
    """A loss that is a sum over examples, divided once for each optimizer step by one count.

    Sums add up across micro-batches and ranks, whereas means do not. So the hardware has no say in
    the gradient.
    """

    metrics: tuple[str, ...] = ()
    """Further sums of `compute`. `accuracy` is logged as `trainAccuracy` and `evalAccuracy`."""

    @abstractmethod
    def encode(
        self, renderer: Renderer, samples: list[Sample]
    ) -> list[RenderedRow | UnusableRowError]:
        """The sequences and extras of each row. It runs once, when the data is prepared."""

    def split(self, example: Example) -> list[Example]:
        """The parts of a row that may go to different micro-batches."""
        return [example]

    @abstractmethod
    def normalizer(self, examples: list[Example]) -> int:
        """What these examples add to the count that the sums are divided by."""

    def collate(self, examples: list[Example]) -> dict[str, list[float]]:
        """Columns for `compute`, with a value for each supervised token of a micro-batch."""
        return {}

    @abstractmethod
    def compute(self, forward: "Forward", **columns: torch.Tensor) -> dict[str, torch.Tensor]:
        """The micro-batch's sums: `loss`, and each of `metrics`. It calls one method of `forward`.

        A CUDA graph may replay this, so it must read no tensor's value on the host. Columns and
        log-probabilities are then padded with zeros.
        """

    def stack(self, sums: dict[str, torch.Tensor]) -> torch.Tensor:
        """Those of `compute` as one detached tensor, the loss first."""
        return torch.stack([sums[name].detach() for name in ("loss", *self.metrics)])
