"""Writes `model/` and `merged/`. Each gets its manifest only once it has passed verification."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tunewright_trainer.errors import JobError
from tunewright_trainer.export.card import model_card
from tunewright_trainer.export.config import ExportConfig, ExportManifest
from tunewright_trainer.export.verification import (
    Probe,
    behaviour_problem,
    hash_weight,
    weights_problem,
)
from tunewright_trainer.models.adapters import merged_model
from tunewright_trainer.models.loading import copy_processor_files
from tunewright_trainer.models.methods import FullMethod, LoraMethod, method_of
from tunewright_trainer.models.pretrained import is_multimodal
from tunewright_trainer.models.tensors import Model, Weights
from tunewright_trainer.storage.artifacts import download, upload
from tunewright_trainer.storage.location import Location


@dataclass(frozen=True)
class UnverifiedExport:
    """An export that is stored but has no manifest yet, with what it must match."""

    config: ExportConfig
    method: LoraMethod | FullMethod
    folder: Location
    files: dict[str, int]
    probe: Probe
    hashes: dict[str, bytes]
    """Of the weights, since a second copy of a full model may not fit the host."""


def save(
    config: ExportConfig, model: Model, weights: Weights, probe: Probe, *, merged: bool = False
) -> UnverifiedExport:
    """`weights` are unsharded. `model` only lends its configuration, and may be sharded."""
    method = FullMethod() if merged else method_of(config.training)
    stored = config.directory / ("merged" if merged else "model")
    hashes = {name: hash_weight(weight) for name, weight in method.named(model, weights).items()}
    card = model_card(config, model.config, is_adapter=isinstance(method, LoraMethod))
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        method.save(model, weights, folder)
        config.tokenizer().save_pretrained(folder)
        if is_multimodal(model.config):
            copy_processor_files(config.model_folder, folder)
        (folder / "README.md").write_text(card, encoding="utf-8")
        config.directory.ensure_current()
        stored.remove()
        return UnverifiedExport(config, method, stored, upload(folder, stored), probe, hashes)


def verify(export: UnverifiedExport, device: torch.device) -> None:
    """Free the trained model first, so that there is room for a second one."""
    gc.collect()
    config, method = export.config, export.method
    with _read_back(export) as folder:
        problem = weights_problem(method.stored_weights(folder), export.hashes)
        if problem is None:
            problem = behaviour_problem(config, method, export.probe, folder, device)
    if problem:
        raise JobError("ExportInvalid", f"{export.folder.uri} failed verification: {problem}.")
    config.directory.ensure_current()
    ExportManifest(
        step=config.step,
        prompts=config.prompts,
        quantization=config.quantization if isinstance(method, LoraMethod) else None,
        files=export.files,
    ).save(export.folder)


def merge(adapter: UnverifiedExport, device: torch.device) -> Location:
    """Writes and verifies `merged/`, from an adapter that has passed `verify`."""
    config = adapter.config
    dtype = adapter.method.base_dtype(config.precision)
    with _read_back(adapter) as folder:
        model = merged_model(
            folder, config.model_folder, config.source.name, dtype, config.quantization, device
        )
    merged = save(config, model, model.state_dict(), adapter.probe, merged=True)
    del model
    verify(merged, device)
    return merged.folder


@contextmanager
def _read_back(export: UnverifiedExport) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        download(export.folder, list(export.files), Path(scratch))
        yield Path(scratch)
