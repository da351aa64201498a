"""DeepSpeed's ZeRO, with torch's AdamW and none of the kernels that it would compile on first use.

In bf16 and fp16 the model holds all weights in that format, and DeepSpeed the trained ones in
fp32 besides. A checkpoint has files for each rank, so only the same number of ranks can load it.
"""

import math
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
from peft.utils.other import TrainableTokensWrapper

from tunewright_api.base import Json
from tunewright_trainer.models.blocks import blocks_of
from tunewright_trainer.models.tensors import DTYPES
from tunewright_trainer.storage.location import Location
from tunewright_trainer.training.checkpoints import on_this_node
from tunewright_trainer.training.model import build_model
from tunewright_trainer.training.process_group import ProcessGroup
from tunewright_trainer.training.strategies import optimizer
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.strategies.sharded_loading import build_sharded
from tunewright_trainer.training.task import TrainingTask

_TAG = "checkpoint"
_RANK = re.compile(r"zero_pp_rank_(\d+)_")
_BUCKET = 50_000_000
"""Numbers in one message. DeepSpeed's own choice sets aside gigabytes for buffers."""


class Zero(Strategy):
    """ZeRO stages 1 to 3."""

    in_lockstep = True
    autocasts = False  # on CUDA, the engine would turn it off

    def __init__(self, task: TrainingTask, group: ProcessGroup) -> None:
        self.group, self._deepspeed = group, _start_deepspeed(group.device)
        config, dtype = _config(task, group), DTYPES[task.precision]

        def shard(part: torch.nn.Module) -> None:
            self._deepspeed.zero.Init(part.to(dtype=dtype), config_dict_or_path=config, dtype=dtype)

        self.shards_weights = task.compute.stage == 3
        if self.shards_weights:
            self.model = build_sharded(task, group.device, shard)
            # Gathered whole, as under FSDP: DoRA and experts use weights outside their modules.
            for block in blocks_of(self.model):
                self._deepspeed.utils.set_z3_leaf_module(block, True)
            # So do added tokens, but a leaf needs inputs with a gradient, and ids have none.
            for layer in self.model.modules():
                for weight in (
                    layer.parameters() if isinstance(layer, TrainableTokensWrapper) else ()
                ):
                    self._deepspeed.zero.register_external_parameter(layer, weight)
            # A block's backward pass counts as over once its inputs have their gradients.
            self.model.enable_input_require_grads()
        else:
            self.model = build_model(task, torch.device("cpu"))
        adam = optimizer.adam_w(optimizer.trained_weights(self.model), task.training)
        self._engine, *_ = self._deepspeed.initialize(None, self.model, adam, config=config)

    @property
    def wrapper(self) -> torch.nn.Module:
        return cast(torch.nn.Module, self._engine)

    def zero_grad(self) -> None:
        pass  # the engine does, after each step

    def backward(self, loss: torch.Tensor) -> None:
        self._engine.backward(loss * self.group.size)  # DeepSpeed averages

    def optimizer_step(self, rate: float) -> float:
        optimizer.set_rate(self._engine.optimizer, rate)
        self._engine.optimizer.loss_scaler.raise_error_at_min_scale = False  # the loop says why
        self._engine.step()
        if not self._engine.was_step_applied():
            return math.inf
        norm = float(self._engine.get_global_grad_norm())
        return norm if norm >= 0 else math.nan  # DeepSpeed writes -1 for that

    def full_tensor(self, weight: torch.Tensor) -> torch.Tensor:
        if weight.requires_grad:
            return torch.as_tensor(self._deepspeed.utils.safe_get_full_fp32_param(weight)).detach()
        with self._deepspeed.zero.GatheredParameters([weight]):
            return weight.detach().clone()

    def save(self, folder: Path) -> None:
        with TemporaryDirectory(dir=folder) as scratch:
            Path(scratch, _TAG).mkdir()
            self._engine.save_checkpoint(
                scratch, _TAG, save_latest=False, exclude_frozen_parameters=True
            )
            for file in Path(scratch, _TAG).glob("*.pt"):
                file.rename(folder / file.name)

    def load(self, folder: Location, files: list[str], *, weights_only: bool) -> None:
        owners = {name: _RANK.search(name) for name in files}
        others = [name for name, rank in owners.items() if rank and int(rank[1]) != self.group.rank]
        own = sorted({*files} - {*others})
        with on_this_node(folder, own, self.group) as stored, TemporaryDirectory() as scratch:
            (copy := Path(scratch, _TAG)).mkdir()
            for name in own:
                (copy / name).symlink_to(stored / name)
            for name in others:  # DeepSpeed wants to see them, but does not read them
                (copy / name).touch()
            # The fp32 weights share a file with AdamW's moments, which a mapping leaves unread.
            self._engine.checkpoint_engine.mmap = weights_only
            self._engine.load_checkpoint(
                scratch, _TAG, load_module_strict=False, load_optimizer_states=not weights_only
            )

    def close(self) -> None:
        self._engine.destroy()


def _start_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type  # which it reads as it is imported
    os.environ.setdefault("LOCAL_RANK", "0")
    if device.index is not None:  # DeepSpeed takes the rank for the GPU's number
        os.environ["LOCAL_RANK"] = str(device.index)
    import deepspeed

    deepspeed.ops.__compatible_ops__ = {}  # or it looks for compilers, and builds what it can
    if device.type == "cpu":  # it asks for special instructions, and torch does without them
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    deepspeed.init_distributed(torch.distributed.get_backend(), auto_mpi_discovery=False)
    return deepspeed


def _config(task: TrainingTask, group: ProcessGroup) -> Json:
    offload, host = (
        task.compute.offload,
        {"device": "cpu", "pin_memory": group.device.type != "cpu"},
    )
    return {
        "train_micro_batch_size_per_gpu": 1,  # it wants one, and only counts with it
        "managed_gradient_accumulation": False,
        "gradient_clipping": task.training.max_grad_norm,
        "bf16": {"enabled": task.precision == "bf16"},
        "fp16": {
            "enabled": task.precision == "fp16",
            "initial_scale_power": optimizer.FIRST_SCALE_POWER,
            "loss_scale_window": optimizer.STEPS_TO_DOUBLE_SCALE,
            "hysteresis": 1,
        },
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": {
            "stage": task.compute.stage,
            "reduce_bucket_size": _BUCKET,
            "allgather_bucket_size": _BUCKET,
            "sub_group_size": 4 * _BUCKET,
            **({"offload_optimizer": host} if offload.optimizer else {}),
            **({"offload_param": host} if offload.parameters else {}),
        },
    }
