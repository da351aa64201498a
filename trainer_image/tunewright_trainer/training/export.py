"""Writes `model/`, then loads it afresh and holds it against the model that was trained."""

import gc
import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from accelerate import cpu_offload
from peft.tuners.lora import LoraLayer
from transformers import AutoTokenizer

from tunewright_trainer.bundles import Marker, download, upload
from tunewright_trainer.data.prompts import PromptFormat
from tunewright_trainer.data.tokens import Example
from tunewright_trainer.errors import JobError
from tunewright_trainer.pretrained import Tokenizer
from tunewright_trainer.rundir import EXPORT_MARKER, FORMAT_VERSION
from tunewright_trainer.storage import Location
from tunewright_trainer.training.base_model import open_model, trained_tokenizer
from tunewright_trainer.training.card import model_card
from tunewright_trainer.training.checkpoints import State
from tunewright_trainer.training.merging import merged_model
from tunewright_trainer.training.methods import Adapter, Full, method_of
from tunewright_trainer.training.piecemeal import blocks_of
from tunewright_trainer.training.probe import Probe
from tunewright_trainer.training.strategies.base import Strategy
from tunewright_trainer.training.task import Task
from tunewright_trainer.training.tensors import Model, Weights

_PROBE_CHAT = [{"role": "user", "content": "Is 12345 + 6.78 “naïve”?\n\n  Say so."}]


class Export(Marker):
    """Written once the folder has passed verification. Loading the model does not need it."""

    file_name = EXPORT_MARKER

    format_version: int = FORMAT_VERSION
    step: int
    prompts: PromptFormat
    quantization: str | None = None
    """That of the base model under an adapter."""


@dataclass(frozen=True)
class Draft:
    """An export that is stored but not verified, with what the trained model did."""

    state: State
    probe: Probe
    method: Adapter | Full
    name: str = "model"
    files: dict[str, int] | None = None
    hashes: dict[str, bytes] | None = None
    """Of the weights, since a second copy of a whole model may not fit the host."""


def write(task: Task, strategy: Strategy, state: State, rows: list[Example]) -> Draft | None:
    """All ranks call this. Only rank 0 gets a draft, and needs host memory for what was trained."""
    method, group = method_of(task.training), strategy.group
    probe = Probe.of(strategy.model, rows, task.precision, group.device, strategy.wrapper)

    @cache  # tied weights stay tied
    def gathered(weight: torch.Tensor) -> torch.Tensor:
        whole = strategy.whole(weight)
        return whole.cpu() if group.rank == 0 else torch.empty(0)

    named = strategy.model.state_dict(keep_vars=True).items()
    weights = {name: gathered(weight) for name, weight in named if method.exports(weight)}
    if group.rank != 0:
        return None
    return _store(task, Draft(state, probe, method), strategy.model, weights)


def verify(task: Task, draft: Draft, device: torch.device) -> None:
    """Call this with the trained model let go of, so that there is room for a second one."""
    gc.collect()
    stored = task.directory / draft.name
    with _read_back(task, draft) as folder:
        problem = _weights_problem(draft.method.stored_weights(folder), draft.hashes or {})
        if problem is None:
            problem = _behaviour_problem(task, draft, folder, device)
    if problem:
        raise JobError("ExportInvalid", f"{stored.uri} failed verification: {problem}.")
    task.directory.ensure_current()
    Export(
        step=draft.state.best.step if draft.state.best else draft.state.step,
        prompts=task.data.prompts,
        quantization=task.quantization if isinstance(draft.method, Adapter) else None,
        files=draft.files or {},
    ).save(stored)


def merge(task: Task, adapter: Draft, device: torch.device) -> Location:
    """Writes and verifies `merged/`, from the verified adapter."""
    dtype = adapter.method.base_dtype(task.precision)
    with _read_back(task, adapter) as folder:
        model = merged_model(
            folder, task.model_folder, task.source.name, dtype, task.quantization, device
        )
    draft = _store(task, replace(adapter, method=Full(), name="merged"), model, model.state_dict())
    del model
    verify(task, draft, device)
    return task.directory / draft.name


def _store(task: Task, draft: Draft, model: Model, weights: Weights) -> Draft:
    hashes = {name: _hash(weight) for name, weight in draft.method.named(model, weights).items()}
    card = model_card(task, draft.state, is_adapter=isinstance(draft.method, Adapter))
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        draft.method.save(model, weights, folder)
        trained_tokenizer(task).save_pretrained(folder)
        (folder / "README.md").write_text(card, encoding="utf-8")
        task.directory.ensure_current()
        (task.directory / draft.name).remove()
        return replace(draft, files=upload(folder, task.directory / draft.name), hashes=hashes)


@contextmanager
def _read_back(task: Task, draft: Draft) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        download(task.directory / draft.name, list(draft.files or ()), Path(scratch))
        yield Path(scratch)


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
    if _prompt_ids(AutoTokenizer.from_pretrained(folder)) != _prompt_ids(trained_tokenizer(task)):
        return "its tokenizer builds another prompt than the one that was trained"
    dtype = method_of(task.training).base_dtype(task.precision)
    quantization = task.quantization if isinstance(draft.method, Adapter) else None
    has_fitted = task.compute.strategy == "ddp" and quantization == task.quantization

    def load(whole: Path | None) -> Model:
        base, place = whole or task.model_folder, device if has_fitted else "cpu"
        return open_model(base, task.source.name, dtype, place, quantization=quantization)

    model = draft.method.reopen(folder, load)
    return draft.probe.problem_with(model if has_fitted else _brought_to(device, model), device)


def _brought_to(device: torch.device, model: Model) -> Model:
    """If it does not fit, a block at a time as it is computed."""
    if sum(weight.nbytes for weight in model.parameters()) <= _room_on(device):
        return model.to(device)
    wholes = [*blocks_of(model), *(m for m in model.modules() if isinstance(m, LoraLayer))]
    return cpu_offload(model, device, preload_module_classes=[type(m).__name__ for m in wholes])


def _room_on(device: torch.device) -> float:
    if device.type != "cuda":
        return math.inf
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0] / 2  # autocast makes copies of trained weights


def _hash(weight: torch.Tensor) -> bytes:
    return hashlib.blake2b(weight.detach().cpu().float().contiguous().numpy().data).digest()


def _prompt_ids(tokenizer: Tokenizer) -> list[int]:
    return list(tokenizer.apply_chat_template(_PROBE_CHAT, add_generation_prompt=True)["input_ids"])
