"""Checks a stored export: its weights by hash, and its logits on a probe batch, freshly loaded."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import cpu_offload
from peft.tuners.lora import LoraLayer
from peft.utils.other import TrainableTokensWrapper
from transformers import AutoTokenizer

from tunewright_trainer.data.examples import TokenSequence
from tunewright_trainer.export.config import ExportConfig
from tunewright_trainer.models.adapters import base_variant
from tunewright_trainer.models.forward import Forward, Wrapper
from tunewright_trainer.models.loading import blocks_of, load_model
from tunewright_trainer.models.methods import FullMethod, LoraMethod, method_of
from tunewright_trainer.models.pretrained import AS_STORED, Tokenizer
from tunewright_trainer.models.tensors import Model, Weights, autocast

_PROBE_TEXT = "Is 12345 + 6.78 “naïve”?\n\n  Say so."
_TOKENS = 16
_ADAPTED = (LoraLayer, TrainableTokensWrapper)
_TOLERANCE = {"fp32": 1e-4, "fp16": 0.05, "bf16": 0.3}
"""Of the logits' spread. The two models round differently: one is packed, sharded or merged. In
bf16 that moves GPT-2's logits by a tenth, so small faults are left to the checks of weights."""


@dataclass(frozen=True)
class Probe:
    """A few rows with the trained model's logits, which an export must reproduce."""

    rows: list[TokenSequence]
    precision: str
    logits: torch.Tensor

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        model: Model,
        rows: list[TokenSequence],
        precision: str,
        device: torch.device,
        wrapper: Wrapper = None,
    ) -> "Probe":
        model.eval()
        with autocast(precision, device):
            parts = (
                Forward.of(model, [row], device, wrapper, by_row=True).logits() for row in rows
            )
            logits = torch.cat([part[-_TOKENS:].cpu() for part in parts])
        return cls(rows, precision, logits - logits.mean(-1, keepdim=True))

    def error_of(self, model: Model, device: torch.device) -> float:
        theirs = self.of(model, self.rows, self.precision, device).logits
        return float((theirs - self.logits).norm() / self.logits.norm())

    def problem_with(self, model: Model, device: torch.device) -> str | None:
        if (error := self.error_of(model, device)) <= _TOLERANCE[self.precision]:
            return None
        return f"its logits differ from the trained model's by {error:.2%}"


def weights_problem(stored: Weights, trained: dict[str, bytes]) -> str | None:
    if odd := sorted(stored.keys() ^ trained.keys()):
        return f"it and what was trained differ in {len(odd)} key(s), such as {odd[0]}"
    for name, weight in stored.items():
        if not weight.numel() or not weight.isfinite().all():
            return f"{name} is empty or not finite"
        if hash_weight(weight) != trained[name]:
            return f"{name} is not what was trained"
    # Of each pair of an adapter's matrices, one starts at zero.
    from_zero = [w for name, w in stored.items() if "lora_B" in name or "lora_embedding_A" in name]
    if from_zero and not any(weight.any() for weight in from_zero):
        return "the adapter changes nothing; train for more steps"
    return None


def behaviour_problem(
    config: ExportConfig,
    method: LoraMethod | FullMethod,
    probe: Probe,
    folder: Path,
    device: torch.device,
) -> str | None:
    if _prompt_ids(AutoTokenizer.from_pretrained(folder), config) != _prompt_ids(
        config.tokenizer(), config
    ):
        return "its tokenizer builds another prompt than the one that was trained"
    dtype = method_of(config.training).base_dtype(config.precision)
    quantization = config.quantization if isinstance(method, LoraMethod) else None
    fits = config.fits_one_device and quantization == config.quantization

    def load(full_model: Path | None) -> Model:
        base, place = full_model or config.model_folder, device if fits else "cpu"
        variant = AS_STORED if full_model else base_variant(folder, base)
        return load_model(
            base, config.source.name, dtype, place, quantization=quantization, variant=variant
        )

    model = method.reopen(folder, load)
    return probe.problem_with(model if fits else _to_device(device, model), device)


def _to_device(device: torch.device, model: Model) -> Model:
    """If it does not fit, a block at a time as it is computed."""
    if sum(weight.nbytes for weight in model.parameters()) <= _room_on(device):
        return model.to(device)
    wholes = [*blocks_of(model), *(m for m in model.modules() if isinstance(m, _ADAPTED))]
    return cpu_offload(model, device, preload_module_classes=[type(m).__name__ for m in wholes])


def _room_on(device: torch.device) -> float:
    if device.type != "cuda":
        return math.inf
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0] / 2  # autocast makes copies of trained weights


def hash_weight(weight: torch.Tensor) -> bytes:
    return hashlib.blake2b(weight.detach().cpu().float().contiguous().numpy().data).digest()


def _prompt_ids(tokenizer: Tokenizer, config: ExportConfig) -> list[int]:
    chat = [{"role": "user", "content": " ".join([_PROBE_TEXT, *config.prompts.added_tokens])}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])
