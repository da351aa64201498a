"""Loads a model's weights through transformers, and refuses files that are incomplete."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import BitsAndBytesConfig

from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.probing import enable_fast_paths, fast_paths
from tunewright_trainer.models.tensors import Model


def load_model(
    folder: Path,
    name: str,
    dtype: torch.dtype,
    device_map: torch.device | str,
    *,
    packed: bool = False,
    quantization: str | None = None,
    variant: pretrained.Variant = pretrained.AS_STORED,
    **options: Any,
) -> Model:
    """`packed` readies it for training on the fast paths that it is found to take."""
    config = pretrained.read_config(folder)
    config = pretrained.as_text_only(config) if variant.text_only else config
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
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
    if missing := sorted(loading["missing_keys"]):  # transformers would fill them at random
        message = f"{name} lacks weights, such as {missing[0]}. Name a full model."
        raise JobError("ModelUnsupported", message)
    if misfits := sorted(loading["mismatched_keys"]):
        message = f"The shape of {misfits[0][0]} in {name} is not what its config.json says."
        raise JobError("ModelUnsupported", f"{message} Use the config that was saved with it.")
    for module in model.modules() if quantization else ():
        # On such a CPU, an evaluation would repack the weight into a form that has no gradient.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    pretrained.resize_embeddings(model, variant.vocabulary)
    if packed:
        enable_fast_paths(model, fast_paths(model.config))
    return model


@contextmanager
def explaining_corrupt_weights(name: str) -> Iterator[None]:
    try:
        yield
    except SafetensorError as error:
        message = f"The weights of {name} are damaged, or are Git LFS pointers."
        raise JobError("ModelUnsupported", f"{message} Copy them again. ({error})") from error


def copy_processor_files(source: Path, target: Path) -> None:
    """A multimodal model needs them for its images, also if only its text part was trained."""
    for file in source.glob("*processor_config.json"):
        shutil.copyfile(file, target / file.name)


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
