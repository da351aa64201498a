"""FSDP2: each rank keeps a slice of every weight, and a block is gathered while it is computed.

Checkpoints are those of `torch.distributed.checkpoint`, which any number of ranks can load.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.filesystem import FileSystem, FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    MixedPrecisionPolicy,
    OffloadPolicy,
    fully_shard,
)
from torch.distributed.tensor import DTensor

from tunewright_trainer.models.tensors import DTYPES, Model
from tunewright_trainer.storage.location import Location
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.strategies.optimizer import (
    ScaledOptimizer,
    norm_of,
    trained_weights,
)
from tunewright_trainer.training.strategies.sharded_loading import build_sharded
from tunewright_trainer.training.strategies.whole_model import ModelCopy
from tunewright_trainer.training.task import TrainingTask


class Fsdp(Strategy):
    """Fully sharded data parallel."""

    in_lockstep = shards_weights = True

    def __init__(self, task: TrainingTask, group: ProcessGroup) -> None:
        self.group, kind = group, group.device.type
        options: dict[str, Any] = {
            "mesh": init_device_mesh(kind, (group.size,)),
            "mp_policy": MixedPrecisionPolicy(
                DTYPES[task.precision],
                reduce_dtype=torch.float32,
                cast_forward_inputs=False,  # autocast does that where it is safe
            ),
            "offload_policy": CPUOffloadPolicy(pin_memory=kind == "cuda")
            if task.compute.offload.parameters
            else OffloadPolicy(),
            # Also for the root, where a copy left by an evaluation would outlive a `load`.
            "reshard_after_forward": True,
        }
        self.model = build_sharded(task, group.device, lambda part: fully_shard(part, **options))
        self._weights = trained_weights(self.model)
        self._optimizer = ScaledOptimizer(self._weights, task.training, task.precision)
        self._copy = ModelCopy(task, group.device)

    def zero_grad(self) -> None:
        self._optimizer.optimizer.zero_grad()

    def backward(self, loss: torch.Tensor) -> None:
        self._optimizer.scaled(loss * self.group.size).backward()  # FSDP averages

    @torch.no_grad()
    def optimizer_step(self, rate: float) -> float:
        own = [w.grad.to_local() for w in self._weights if isinstance(w.grad, DTensor)]
        norm = self.group.sum(norm_of(own).square().to(self.group.device)).sqrt()
        return self._optimizer.step(own, norm.item(), rate)

    def full_tensor(self, weight: torch.Tensor) -> torch.Tensor:
        weight = weight.detach().to(self.group.device)
        return weight.full_tensor() if isinstance(weight, DTensor) else weight

    @contextmanager
    def generating(self) -> Iterator[None]:
        """What is outside the blocks stays gathered."""
        self.model.set_reshard_after_forward(False, recurse=False)
        self.model.unshard()
        try:
            yield
        finally:
            self.model.reshard()
            self.model.set_reshard_after_forward(True, recurse=False)

    def whole_model(self) -> AbstractContextManager[Model]:
        return self._copy.of(self.model, self.full_tensor)

    def save(self, folder: Path) -> None:
        state_dict_saver.save(
            self._state(), storage_writer=FileSystemWriter(folder, sync_files=False)
        )

    def load(self, folder: Location, files: list[str], *, weights_only: bool) -> None:
        reader = FileSystemReader("")
        reader.fs = _StoredFiles(folder)
        state = self._named_weights() if weights_only else self._state()
        state_dict_loader.load(state, storage_reader=reader)
        if weights_only:
            return
        set_optimizer_state_dict(self.model, self._optimizer.optimizer, state["optimizer"])
        self._optimizer.scale = state["scale"]

    def _named_weights(self) -> dict[str, Any]:
        named = self.model.named_parameters()
        return {"weights": {name: each.detach() for name, each in named if each.requires_grad}}

    def _state(self) -> dict[str, Any]:
        return self._named_weights() | {
            "optimizer": get_optimizer_state_dict(self.model, self._optimizer.optimizer),
            "scale": self._optimizer.scale,
        }


class _StoredFiles(FileSystem):
    """Reads straight from storage, so that a rank fetches only the ranges that it needs."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    @contextmanager
    def create_stream(self, path: Any, mode: str) -> Iterator[Any]:
        with (self._folder / str(path)).open() as stream:
            yield stream
