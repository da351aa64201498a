"""Loads a model's weights through transformers, and refuses files that are incomplete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import BitsAndBytesConfig

from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.packing import attention_for
from tunewright_trainer.models.tensors import Model


def load_model(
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
    with explaining_corrupt_weights(name):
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
def explaining_corrupt_weights(name: str) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        message = f"The weights of {name} are damaged, or are Git LFS pointers."
        raise JobError("ModelUnsupported", f"{message} Copy them again. ({error})") from error


def enable_activation_checkpointing(base: Model) -> None:
    base.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})


def blocks_of(model: Model) -> list[torch.nn.Module]:
    """The outermost of the modules that transformers never splits between devices."""
    kinds = model._no_split_modules or ()

    def below(module: torch.nn.Module) -> list[torch.nn.Module]:
        if type(module).__name__ in kinds:
            return [module]
        return [block for child in module.children() for block in below(child)]

    return below(model)
