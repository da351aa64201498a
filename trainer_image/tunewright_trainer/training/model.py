"""Loads the model that a job starts from, and readies it for training."""

import torch

from tunewright_trainer.models.dropout import disable_dropout
from tunewright_trainer.models.loading import enable_activation_checkpointing, load_model
from tunewright_trainer.models.methods import Trainable, method_of
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.training.initial_adapter import InitialAdapter
from tunewright_trainer.training.task import TrainingTask


def build_model(task: TrainingTask, device: torch.device, base: Model = None) -> Model:
    """The whole model, on one device. `base` spares it the loading."""
    model = make_trainable(task, load_base_model(task, device) if base is None else base)
    task.added_tokens.initialize(model)
    InitialAdapter(task, model).copy_into(model)
    return model


def load_base_model(
    task: TrainingTask, device: torch.device, dtype: torch.dtype | None = None
) -> Model:
    return load_model(
        task.model_folder,
        task.source.name,
        dtype or method_of(task.training).base_dtype(task.precision),
        device,
        packed=True,
        has_images=task.data.prompts.has_images,
        quantization=task.quantization,
        variant=task.variant,
    )


def make_trainable(task: TrainingTask, base: Model) -> Model:
    source = task.source
    if task.compute.activation_checkpointing:
        enable_activation_checkpointing(base)
    if not task.objective.dropout:
        disable_dropout(base)
    torch.manual_seed(task.training.seed)
    return method_of(task.training).attach(
        base,
        source.name,
        None if source.folder else source.version,
        Trainable(task.added_tokens, task.defaults),
    )
