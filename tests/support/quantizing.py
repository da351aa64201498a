"""Quantizes a folder as a job would its export, with no training."""

import shutil
from pathlib import Path

import torch

from support.manifests import sums
from support.training import CPU, local_run, planned
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.export.quantizing import Quantizing


def random_rows(count=24, seed=0):
    """Of several lengths, from few tokens, so that a layer's inputs are alike as in real text."""
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(3, 24, (20 + n,), generator=generator).tolist() for n in range(count)]


def quantizing(folder, model, name, rows=None):
    plan, _ = planned(local_run(folder, model, sums(12), output={"quantization": name}))
    source = plan.directory / "model"
    shutil.copytree(model, source.path, dirs_exist_ok=True)
    ExportManifest(step=1, prompts=plan.data.prompts, files=source.file_sizes()).save(source)
    return Quantizing(QuantizedFormat.named(name), plan.directory, source, rows or random_rows())


def quantized(folder, model, name, rows=None):
    (work := quantizing(folder, model, name, rows)).run(CPU)
    return Path(work.target.path)
