"""Loads the model that a job starts from, and readies it for training."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import AutoConfig

from tunewright_trainer import pretrained
from tunewright_trainer.errors import JobError
from tunewright_trainer.training.loss import Model
from tunewright_trainer.training.methods import method_of
from tunewright_trainer.training.task import Task


def load_base(task: Task, device: torch.device, folder: Path | None = None) -> Model:
    """From `folder`, if that holds a whole model that was trained from it."""
    folder = folder or task.model_folder
    try:
        loaded: Model = pretrained.auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(
            folder,
            dtype=method_of(task.training).base_dtype(task.precision),
            device_map=device,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except SafetensorError as error:
        message = f"The weights of {task.source.name} are damaged, or are Git LFS pointers."
        raise JobError("ModelUnsupported", f"{message} Copy them again. ({error})") from error
    model, loading = loaded
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them at random
        message = f"{task.source.name} lacks weights, such as {missing[0]}. Name a full model."
        raise JobError("ModelUnsupported", message)
    return model


def build(task: Task, device: torch.device) -> Model:
    base, source = load_base(task, device), task.source
    if task.compute.activation_checkpointing:
        checkpoint_activations(base)
    torch.manual_seed(task.training.seed)
    return method_of(task.training).attach(
        base, source.name, None if source.folder else source.version
    )


def checkpoint_activations(base: Model) -> None:
    base.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})
