"""Loads the model that a job starts from, and readies it for training."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import BitsAndBytesConfig

from tunewright_trainer import pretrained
from tunewright_trainer.errors import JobError
from tunewright_trainer.training.methods import method_of
from tunewright_trainer.training.packing import attention_for
from tunewright_trainer.training.task import Task
from tunewright_trainer.training.tensors import Model


def build(task: Task, device: torch.device, base: Model = None) -> Model:
    """The whole model, on one device. `base` spares it the loading."""
    return make_trainable(task, open_base(task, device) if base is None else base)


def open_base(task: Task, device: torch.device) -> Model:
    return open_model(
        task.model_folder,
        task.source.name,
        method_of(task.training).base_dtype(task.precision),
        device,
        packed=True,
        quantization=task.quantization,
    )


def make_trainable(task: Task, base: Model) -> Model:
    source = task.source
    if task.compute.activation_checkpointing:
        checkpoint_activations(base)
    torch.manual_seed(task.training.seed)
    return method_of(task.training).attach(
        base, source.name, None if source.folder else source.version
    )


def trained_tokenizer(task: Task) -> pretrained.Tokenizer:
    tokenizer = pretrained.load_tokenizer(task.model_folder, task.source.name)
    tokenizer.chat_template = task.data.prompts.chat_template
    return tokenizer


def open_model(
    folder: Path,
    name: str,
    dtype: torch.dtype,
    device_map: torch.device | str,
    *,
    packed: bool = False,
    quantization: str | None = None,
    **options: Any,
) -> Model:
    config = pretrained.read_config(folder)
    if quantization:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type=quantization,
            bnb_4bit_compute_dtype=dtype,
            bnb_4bit_use_double_quant=True,
        )
    with damage_as_job_error(name):
        model, loading = pretrained.auto_class(config).from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            device_map=device_map,
            attn_implementation=attention_for(config) if packed else None,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them at random
        message = f"{name} lacks weights, such as {missing[0]}. Name a full model."
        raise JobError("ModelUnsupported", message)
    for module in model.modules() if quantization else ():
        # On such a CPU, an evaluation would repack the weight into a form that has no gradient.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


@contextmanager
def damage_as_job_error(name: str) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        message = f"The weights of {name} are damaged, or are Git LFS pointers."
        raise JobError("ModelUnsupported", f"{message} Copy them again. ({error})") from error


def checkpoint_activations(base: Model) -> None:
    base.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})
