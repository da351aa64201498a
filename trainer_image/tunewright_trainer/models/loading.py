"""Loads a whole model through transformers, and refuses files that are incomplete."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from accelerate import dispatch_model

from tunewright_trainer.models import pretrained
from tunewright_trainer.models.head import complete_head
from tunewright_trainer.models.image_probe import training_paths
from tunewright_trainer.models.probing import enable_fast_paths
from tunewright_trainer.models.quantization import Quantized, qlora_config
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.models.weight_files import ensure_complete, explaining_corrupt_weights

DeviceMap = dict[str, torch.device]


def load_model(
    folder: Path,
    name: str,
    dtype: torch.dtype,
    place: torch.device | DeviceMap,
    *,
    packed: bool = False,
    has_images: bool | None = None,
    quantization: str | None = None,
    variant: pretrained.Variant = pretrained.AS_STORED,
) -> Model:
    """`packed` readies it for training on the fast paths that it is found to take."""
    stored = pretrained.read_config(folder, text_only=variant.text_only)
    config = variant.head.applied_to(stored) if variant.head else stored
    if (quantized := Quantized.of(config)) and quantized.is_dequantized:
        model = _dequantized(folder, name, dtype, place, variant)
    else:
        if quantized:
            compute_dtype = {"bnb_4bit_compute_dtype": str(dtype).removeprefix("torch.")}
            config.quantization_config = quantized.settings | compute_dtype
        in_four_bits = qlora_config(quantization, dtype) if quantization and not quantized else None
        with explaining_corrupt_weights(name), _without_load_report(bool(variant.head)):
            model, report = pretrained.auto_class(config).from_pretrained(
                folder,
                config=config,
                dtype=dtype,
                device_map=place,
                quantization_config=in_four_bits,
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        missing, mismatched = report["missing_keys"], {key for key, *_ in report["mismatched_keys"]}
        if variant.head:
            new = complete_head(model, variant.head, stored, missing)
            missing, mismatched = missing - new, mismatched - new
        ensure_complete(name, missing, mismatched)
        pretrained.resize_embeddings(model, variant)
    for module in model.modules():
        # On such a CPU, an evaluation would repack a 4-bit weight into a form with no gradient.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    if packed:
        enable_fast_paths(model, training_paths(model.config, has_images))
    return model


@contextmanager
def _without_load_report(is_expected: bool) -> Iterator[None]:
    """transformers would advise to train the new head, which is what comes next."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(max(level, logging.ERROR * is_expected))
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


def _dequantized(
    folder: Path,
    name: str,
    dtype: torch.dtype,
    place: torch.device | DeviceMap,
    variant: pretrained.Variant,
) -> Model:
    from tunewright_trainer.models.streaming import StreamedModel  # vLLM's transformers lacks parts

    devices = place if isinstance(place, dict) else {"": place}
    streamed = StreamedModel(folder, name, dtype, next(iter(devices.values())), variant=variant)
    for block in streamed.blocks:
        streamed.load(block, devices.get(block))
    model = streamed.model
    if len(set(devices.values())) > 1:
        dispatch_model(model, devices, skip_keys=model._skip_keys_device_placement)
    return model


def copy_processor_files(source: Path, target: Path) -> None:
    """A multimodal model needs them for its images, also if only its text part was trained."""
    for file in source.glob("*processor_config.json"):
        settings = json.loads(content := file.read_bytes())
        if settings.pop("chat_template", None):  # it would win over the trained one
            content = json.dumps(settings, indent=2).encode()
        (target / file.name).write_bytes(content)


def enable_activation_checkpointing(base: Model) -> None:
    base.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})
