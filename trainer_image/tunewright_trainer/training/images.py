"""Readies the model in training for rows with images."""

import torch

from tunewright_trainer.models.cpu_linear import use_cpu_linear
from tunewright_trainer.models.image_encoder import vision_weights
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.models.tensors import DTYPES, Model
from tunewright_trainer.models.vision import TrainedVision, Vision
from tunewright_trainer.storage.node_cache import NodeCache
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask


def attach_vision(task: TrainingTask, strategy: Strategy) -> None:
    """The weights say whether the tower is trained, so no stored features can go stale."""
    model, group = strategy.model, strategy.group
    processor = task.data.prompts.processor(task.model_folder, task.source.name)
    precision = task.precision if strategy.autocasts else "fp32"
    if any(weight.requires_grad for weight in vision_weights(model)):
        most = (lambda count: max(group.gather(count))) if strategy.in_lockstep else None
        TrainedVision(model, processor, precision, most).attach(model)
        return
    tower = _whole_tower(task, group.device) if strategy.shards_weights else model
    cache = NodeCache(task.directory.root, task.cache_bytes)
    Vision(tower, processor, task.precision, cache).attach(model)


def _whole_tower(task: TrainingTask, device: torch.device) -> Model:
    """A model with no other weights. With it, each rank computes only the features that it lacks,
    and waits for no other."""
    streamed = StreamedModel(task.model_folder, task.source.name, DTYPES[task.precision])
    kept = set(vision_weights(model := streamed.model))
    for name, block in streamed.blocks.items():
        if not kept.isdisjoint(block.parameters()):
            streamed.load(name)
    for weight in set(model.parameters()) - kept:
        weight.data = weight.new_empty(0)
    use_cpu_linear(model)
    return model.to(device)
