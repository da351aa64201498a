"""Readies the model in training for rows with images."""

import torch

from tunewright_api.finetune import FineTuneSpec
from tunewright_api.sweep import SweepSpec
from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.cpu_linear import use_cpu_linear
from tunewright_trainer.models.image_encoder import vision_weights
from tunewright_trainer.models.image_probe import against_any_image
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.models.tensors import DTYPES, Model
from tunewright_trainer.models.vision import TrainedVision, Vision
from tunewright_trainer.storage.node_cache import NodeCache
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import TrainingTask


def check_images(spec: FineTuneSpec, model: Pretrained, prompts: PromptFormat) -> None:
    """Once the rows are read, and before any weights are."""
    searched = spec.search.choices("trainVision") if isinstance(spec, SweepSpec) else ()
    if any(searched or [spec.training.train_vision]):
        if not prompts.has_images:
            message = "No row has an image. Remove training.trainVision, or set columns.images."
            raise JobError("SettingsInvalid", message)
        if spec.compute.strategy == "deepspeed" and spec.compute.stage == 3:
            message = "training.trainVision runs the tower once for each image, which ZeRO-3 cannot"
            raise JobError("SettingsInvalid", f"{message}. Use strategy fsdp, or zeroStage 2.")
    if prompts.has_images and (problem := against_any_image(model.config)):
        message = f"{model.name} cannot be trained on images, since {problem}. Name another model."
        raise JobError("ModelUnsupported", message)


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
