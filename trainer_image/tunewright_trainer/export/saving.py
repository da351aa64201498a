"""Writes `model/` and `merged/`. Each gets its manifest only once it has passed verification."""

import gc
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tunewright_api.spec.generation import DecodingSettings
from tunewright_trainer.data import prompt_hashes
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.card import model_card
from tunewright_trainer.export.config import ExportConfig, ExportManifest, scored_decoding
from tunewright_trainer.export.probe import Probe
from tunewright_trainer.export.verification import (
    InvalidExportError,
    hashes_of,
    verify_adapter,
    verify_model,
    verify_processor,
    verify_tokenizer,
)
from tunewright_trainer.generation.decoding import Decoding
from tunewright_trainer.generation.generation_config import (
    GENERATION_CONFIG,
    as_generation_config,
    without_decoding,
)
from tunewright_trainer.inference.prompting import decoding_for
from tunewright_trainer.models.base_content import BaseContent
from tunewright_trainer.models.loading import copy_processor_files
from tunewright_trainer.models.merging import Merge
from tunewright_trainer.models.methods import LoraMethod
from tunewright_trainer.models.pretrained import Pretrained, Tokenizer, is_multimodal
from tunewright_trainer.models.shards import save_model
from tunewright_trainer.models.tensors import Model, Weights
from tunewright_trainer.storage.artifacts import Staging, copy_files
from tunewright_trainer.storage.default_system_prompt import with_default
from tunewright_trainer.storage.exports import CARD
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import PROMPT_HASHES


@dataclass(frozen=True)
class UnverifiedExport:
    """An export that is stored but has no manifest yet, with what it must match."""

    config: ExportConfig
    is_adapter: bool
    folder: Location
    files: dict[str, int]
    sha256: dict[str, str]
    probe: Probe
    hashes: dict[str, bytes]
    """Of the weights, since a second copy of a model may not fit the host."""


def save_adapter(
    config: ExportConfig, model: Model, weights: Weights, probe: Probe
) -> UnverifiedExport:
    """`weights` are unsharded. `model` only lends its configuration, and may be sharded."""
    method = LoraMethod(config.training.lora)
    folder = _emptied(config, "unmerged" if config.prompts.head else "model")
    files, sha256 = dict[str, int](), dict[str, str]()
    hashes = hashes_of(method.named(model, weights))
    with Staging(folder).committing(files, sha256) as path:
        method.save(model, path, weights)
        _describe(config, model, path, is_adapter=True)
    return UnverifiedExport(config, True, folder, files, sha256, probe, hashes)


def save_whole(
    config: ExportConfig, model: Model, parts: Iterable[Weights], probe: Probe, name: str = "model"
) -> UnverifiedExport:
    """`parts` are taken one at a time, as for `save_model`."""
    folder, hashes, sha256 = _emptied(config, name), dict[str, bytes](), dict[str, str]()

    def note(part: Weights) -> None:
        hashes.update(hashes_of(part))
        config.directory.ensure_current()

    files = save_model(model, parts, folder, config.stored_dtype, note, sha256)
    with Staging(folder).committing(files, sha256) as path:
        _describe(config, model, path, is_adapter=False)
    return UnverifiedExport(config, False, folder, files, sha256, probe, hashes)


def verify(export: UnverifiedExport, device: torch.device) -> None:
    """Free the trained model first, so that the device has room."""
    gc.collect()
    config, probe = export.config, export.probe
    try:
        with _read_back(export) as local:
            verify_tokenizer(config, local)
            if config.prompts.has_images:
                verify_processor(config, local)
            if export.is_adapter:
                verify_adapter(config, local, export.hashes, probe, device)
            else:
                verify_model(config, local, export.folder, export.hashes, probe, device)
    except InvalidExportError as error:
        message = f"{export.folder.uri} failed verification: {error}."
        raise JobError("ExportInvalid", message) from error
    config.directory.ensure_current()
    if (seen := config.directory / "data" / prompt_hashes.FILE_NAME).is_file():
        seen.copy_to(export.folder / PROMPT_HASHES)
    ExportManifest(
        step=config.step,
        prompts=config.prompts,
        generation=config.generation,
        quantization=config.quantization if export.is_adapter else None,
        base=BaseContent.of(Location.local(config.model_folder)) if export.is_adapter else None,
        files=export.files,
        sha256={name: found for name, found in export.sha256.items() if name != CARD},
    ).save(export.folder)


def merge(adapter: UnverifiedExport, device: torch.device, name: str = "merged") -> Location:
    """Writes and verifies a whole model."""
    gc.collect()
    config = adapter.config
    base = config.model_folder, config.source.name, config.trained_dtype, config.quantization
    with _read_back(adapter) as local:
        prompts = config.prompts
        merging = Merge(local, *base, device, prompts.head, has_images=prompts.has_images)
    parts = merging.parts(config.stored_dtype)
    merged = save_whole(config, merging.model, parts, adapter.probe, name)
    del merging, parts
    verify(merged, device)
    return merged.folder


def _emptied(config: ExportConfig, name: str) -> Location:
    config.directory.ensure_current()
    (folder := config.directory / name).remove()
    return folder


def _describe(config: ExportConfig, model: Model, folder: Path, *, is_adapter: bool) -> None:
    tokenizer, decoding = config.tokenizer(), None
    if not config.prompts.head:
        decoding = _describe_generation(config, model, tokenizer, folder)
    tokenizer.save_pretrained(folder)
    if is_multimodal(model.config):
        _save_processor(config, folder)
    card = model_card(config, model.config, decoding, is_adapter=is_adapter)
    (folder / CARD).write_text(card, encoding="utf-8")
    config.directory.ensure_current()


def _save_processor(config: ExportConfig, folder: Path) -> None:
    """Only its settings, since the tokenizer and the chat template are the trained ones."""
    if not (config.prompts.has_images or config.prompts.max_pixels):
        copy_processor_files(config.model_folder, folder)
        return
    with TemporaryDirectory() as scratch:
        config.prompts.processor(config.model_folder, config.source.name).save(Path(scratch))
        copy_processor_files(Path(scratch), folder)


def _describe_generation(
    config: ExportConfig, model: Model, tokenizer: Tokenizer, folder: Path
) -> Decoding:
    prompts = config.prompts
    stops = Pretrained.of(config.model_folder, config.source.name).stop_token_ids()
    is_text = prompts.layout.format == "text"
    decoding = decoding_for(
        config.generation or DecodingSettings(), tokenizer, prompts, stops, is_text=is_text
    )
    settings = json.loads(model.generation_config.to_json_string(keys_to_pop=["compile_config"]))
    if config.generation or scored_decoding(config.model_folder):
        settings = without_decoding(settings)
    if config.generation:
        settings |= as_generation_config(config.generation)
        settings["eos_token_id"] = [*stops, *sorted(decoding.stop_ids - {*stops})]
    (folder / GENERATION_CONFIG).write_text(f"{json.dumps(settings, indent=2)}\n")
    tokenizer.chat_template = with_default(prompts.chat_template, prompts.layout.system_prompt)
    return decoding


@contextmanager
def _read_back(export: UnverifiedExport) -> Iterator[Path]:
    """From a bucket, all but the shards of a whole model."""
    if not export.folder.store:
        yield Path(export.folder.path)
        return
    wanted = [
        name for name in export.files if export.is_adapter or not name.endswith(".safetensors")
    ]
    with TemporaryDirectory() as scratch:
        copy_files(export.folder, Location.local(Path(scratch)), wanted)
        yield Path(scratch)
