"""Writes `model/`, then loads it afresh and holds it against the model that was trained."""

import gc
import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from transformers import AutoTokenizer

from tunewright_trainer.bundles import Marker, download, upload
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.data.tokens import Example
from tunewright_trainer.errors import JobError
from tunewright_trainer.pretrained import Tokenizer, load_tokenizer
from tunewright_trainer.rundir import FORMAT_VERSION
from tunewright_trainer.training.base_model import load_base
from tunewright_trainer.training.card import model_card
from tunewright_trainer.training.checkpoints import State
from tunewright_trainer.training.loss import Model, computing_in, supervised_logits
from tunewright_trainer.training.methods import Weights, method_of
from tunewright_trainer.training.task import Task

_PROBE_CHAT = [{"role": "user", "content": "Is 12345 + 6.78 “naïve”?\n\n  Say so."}]
_PROBE_TOKENS = 16
_TOLERANCE = {"fp32": 1e-4, "bf16": 5e-2}


class Export(Marker):
    """Written once the folder has passed verification. Loading the model does not need it."""

    file_name = "tunewright.json"

    format_version: int = FORMAT_VERSION
    step: int
    prompts: PromptFormat


@dataclass(frozen=True)
class Draft:
    """An export that is stored but not verified, with what the trained model did."""

    marker: Export
    weights: dict[str, bytes]
    """Their hashes, since a copy of a whole model may not fit the host."""
    rows: list[Example]
    logits: torch.Tensor
    prompt_ids: list[int]


def write(task: Task, model: Model, state: State, rows: list[Example]) -> Draft:
    method = method_of(task.training)
    tokenizer = load_tokenizer(task.model_folder, task.source.name)
    tokenizer.chat_template = task.data.prompts.chat_template
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        method.save(model, folder)
        tokenizer.save_pretrained(folder)
        (folder / "README.md").write_text(model_card(task, state), encoding="utf-8")
        task.directory.ensure_current()
        (task.directory / "model").remove()
        files = upload(folder, task.directory / "model")
    step = state.best.step if state.best else state.step
    return Draft(
        Export(step=step, prompts=task.data.prompts, files=files),
        {name: _hash(weight) for name, weight in method.weights(model).items()},
        rows,
        _probe(model, rows, task.precision),
        _prompt_ids(tokenizer),
    )


def verify(task: Task, draft: Draft, device: torch.device) -> None:
    """Call this with the trained model let go of, so that there is room for a second one."""
    gc.collect()
    stored = task.directory / "model"
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        download(stored, list(draft.marker.files), folder)
        problem = _weights_problem(method_of(task.training).stored_weights(folder), draft.weights)
        if problem is None:
            problem = _behaviour_problem(task, draft, folder, device)
    if problem:
        raise JobError("ExportInvalid", f"{stored.uri} failed verification: {problem}.")
    task.directory.ensure_current()
    draft.marker.save(stored)


def _weights_problem(stored: Weights, trained: dict[str, bytes]) -> str | None:
    if odd := sorted(stored.keys() ^ trained.keys()):
        return f"it and what was trained differ in {len(odd)} key(s), such as {odd[0]}"
    for name, weight in stored.items():
        if not weight.numel() or not weight.isfinite().all():
            return f"{name} is empty or not finite"
        if _hash(weight) != trained[name]:
            return f"{name} is not what was trained"
    # Of each pair of an adapter's matrices, one starts at zero.
    from_zero = [w for name, w in stored.items() if "lora_B" in name or "lora_embedding_A" in name]
    if from_zero and not any(weight.any() for weight in from_zero):
        return "the adapter changes nothing; train for more steps"
    return None


def _behaviour_problem(task: Task, draft: Draft, folder: Path, device: torch.device) -> str | None:
    if _prompt_ids(AutoTokenizer.from_pretrained(folder)) != draft.prompt_ids:
        return "its tokenizer builds another prompt than the one that was trained"
    model = method_of(task.training).reopen(folder, partial(load_base, task, device))
    logits = _probe(model, draft.rows, task.precision)
    tolerance = _TOLERANCE[task.precision]
    if not torch.allclose(logits, draft.logits, rtol=tolerance, atol=tolerance):
        return (
            f"its logits are up to {(logits - draft.logits).abs().max():.3g} off the trained ones"
        )
    return None


@torch.no_grad()
def _probe(model: Model, rows: list[Example], precision: str) -> torch.Tensor:
    model.eval()
    with computing_in(precision, model.device):
        return torch.cat([supervised_logits(model, [row])[-_PROBE_TOKENS:].cpu() for row in rows])


def _hash(weight: torch.Tensor) -> bytes:
    content = weight.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    return hashlib.blake2b(content.data).digest()


def _prompt_ids(tokenizer: Tokenizer) -> list[int]:
    return list(tokenizer.apply_chat_template(_PROBE_CHAT, add_generation_prompt=True)["input_ids"])
