"""Quantizes a folder as a job would its export, with no training, and loads the result."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from support.manifests import sums
from support.training import CPU, local_run, planned
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.export.formats import QuantizedFormat
from tunewright_trainer.export.quantizing import Quantizing
from tunewright_trainer.models.loading import load_model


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


IDS = torch.tensor([row[:20] for row in random_rows(8, seed=1)])


@torch.no_grad()
def logits(model):
    return model(input_ids=IDS).logits.float()


def distance(first, second):
    return float((first - second).norm() / second.norm())


def ours(folder):
    return load_model(folder, "", torch.float32, CPU)


def stock(folder, loader=AutoModelForCausalLM):
    """transformers with compressed-tensors, which also rounds the activations."""
    model, report = loader.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values())
    logits(model)  # which unpacks the weights
    return model


def tensors(folder):
    return {k: w for file in folder.glob("*.safetensors") for k, w in load_file(file).items()}
