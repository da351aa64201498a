"""Runs the real forward and backward pass on tensors that have no memory, and adds up their sizes.

That needs no formula for each architecture, and follows any change to the loss. Only the weights
are fake: token ids and masks are real, so that transformers takes the same branches as in training.
"""

import weakref
from functools import cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tunewright_trainer.data.examples import TokenSequence
from tunewright_trainer.models.forward import Forward
from tunewright_trainer.models.tensors import Model, autocast

_FAKE = FakeTensorMode(allow_non_fake_inputs=True)


def make_traceable(skeleton: Model) -> None:
    """Moves it from the meta device, which has neither autocast nor fused attention."""

    @cache  # tied weights stay tied
    def fake(tensor: torch.Tensor) -> torch.Tensor:
        copy = torch.empty_like(tensor, device="cpu").requires_grad_(tensor.requires_grad)
        copy.grad = torch.empty_like(copy) if copy.requires_grad else None
        return copy

    with _FAKE:
        for module in skeleton.modules():
            for tensors in (module._parameters, module._buffers):
                tensors |= {name: fake(each) for name, each in tensors.items() if each is not None}


def peak_of_microbatch(model: Model, rows: list[TokenSequence], precision: str) -> int:
    """In bytes, on top of weights and gradients."""
    with _MemoryTracker() as tracker:
        with autocast(precision, model.device):
            loss = Forward.of(model, rows, model.device).cross_entropy()
        loss.backward()
    return int(tracker.peak)


class _MemoryTracker(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._live = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        known = {id(storage) for storage in _storages((args, kwargs))}
        for storage in _storages(result):
            if id(storage) not in known:  # else a view, or written in place
                known.add(id(storage))
                self._count(storage.nbytes())
                weakref.finalize(storage, self._count, -storage.nbytes())
        return result

    def _count(self, size: int) -> None:
        self._live += size
        self.peak = max(self.peak, self._live)


def _storages(tree: object) -> list[torch.UntypedStorage]:
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
