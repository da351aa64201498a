"""Loads a model so that it is sharded block by block, and no rank ever holds all of it.

transformers maps the files into memory without reading them, as long as it need not convert
them. The ranks of a node share those pages, and the kernel can drop them. So the model is opened
in its stored number format, and a block is copied out only when its turn comes.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from accelerate import init_empty_weights
from transformers.modeling_utils import load_state_dict

from tunewright_trainer.models import pretrained
from tunewright_trainer.models.loading import blocks_of, explaining_corrupt_weights, load_model
from tunewright_trainer.models.methods import method_of
from tunewright_trainer.models.source import WEIGHTS
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.training.model import make_trainable
from tunewright_trainer.training.task import TrainingTask


def build_sharded(
    task: TrainingTask, device: torch.device, shard: Callable[[torch.nn.Module], object]
) -> Model:
    """Calls `shard` on each block as soon as that is whole, and last on the model."""
    method = method_of(task.training)
    dtype = method.base_dtype(task.precision)
    with explaining_corrupt_weights(task.source.name):
        stored_dtype = _stored_dtype(task.model_folder) or dtype
    base = load_model(
        task.model_folder, task.source.name, stored_dtype, "cpu", packed=True, variant=task.variant
    )
    _renew_buffers(base, dtype, device)

    # An adapter takes the format of the weight that it is put on, so stand-ins have the right one.
    stored = {weight: weight.data for weight in base.parameters()}
    for weight in stored:
        weight.data = torch.zeros((), dtype=dtype).expand(weight.shape)
    model = make_trainable(task, base)

    for part in (*blocks_of(model), model):
        arrived = {weight for weight in part.parameters() if weight in stored}
        for weight in arrived:
            weight.data = stored.pop(weight).to(dtype, copy=True)
        method.init_dora(part, arrived)
        del arrived
        if part is model:
            task.added_tokens.initialize(model)
        shard(part)
    return model


def _stored_dtype(folder: Path) -> torch.dtype | None:
    """None if the weights have several."""
    files = next(filter(None, (list(folder.glob(pattern)) for pattern in WEIGHTS)))
    tensors = (each for file in files for each in load_state_dict(file, "meta").values())
    dtypes = {each.dtype for each in tensors if each.is_floating_point() and each.ndim}
    return dtypes.pop() if len(dtypes) == 1 else None


def _renew_buffers(base: Model, dtype: torch.dtype, device: torch.device) -> None:
    """Tables that a model computes for itself must not be rounded to the stored format."""
    with init_empty_weights(include_buffers=False):
        fresh = pretrained.auto_class(base.config).from_config(base.config, dtype=dtype)
    for module, twin in zip(base.modules(), fresh.modules(), strict=True):
        for name, buffer in module.named_buffers(recurse=False):
            computed, proper = name in module._non_persistent_buffers_set, twin.get_buffer(name)
            setattr(module, name, (proper if computed else buffer).to(device, proper.dtype))
