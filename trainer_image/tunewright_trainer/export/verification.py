"""Checks a stored export: its weights by hash, and its logits on a probe, freshly loaded.

A block is read when the probe reaches it, so a model of any size is checked on one device.
"""

import hashlib
import math
from io import BytesIO
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoProcessor, AutoTokenizer

from tunewright_trainer.data.formats.conversation import ChatMessage, Conversation
from tunewright_trainer.data.rendering.images import renderer_of
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.renderer import Prompt
from tunewright_trainer.errors import JobError
from tunewright_trainer.export.config import ExportConfig
from tunewright_trainer.export.probe import Probe
from tunewright_trainer.models.adapters import base_variant
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.loading import load_model
from tunewright_trainer.models.methods import LoraMethod
from tunewright_trainer.models.pretrained import Pretrained, Tokenizer
from tunewright_trainer.models.processor import Processor
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.models.tensors import Model, Weights
from tunewright_trainer.models.vision import Vision
from tunewright_trainer.storage.location import Location

_PROBE_TEXT = "Is 12345 + 6.78 “naïve”?\n\n  Say so."
_TOLERANCE = {"fp32": 1e-4, "fp16": 0.05, "bf16": 0.3}
"""Of the logits' spread. The two models round differently: one is packed, sharded or merged. In
bf16 that moves GPT-2's logits by a tenth, so small faults are left to the checks of weights."""
_NUMBERS_AT_ONCE = 1 << 22


class InvalidExportError(Exception):
    """What is wrong with an export, as the end of a sentence."""


def verify_tokenizer(config: ExportConfig, folder: Path) -> None:
    text = " ".join([_PROBE_TEXT, *config.prompts.added_tokens])

    def prompt_of(tokenizer: Tokenizer, system: str | None = None) -> list[int]:
        if head := config.prompts.head:
            return list(tokenizer(text * (head.max_length or 1), truncation=True)["input_ids"])
        chat = [{"role": "system", "content": system}] if system else []
        chat.append({"role": "user", "content": text})
        return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])

    try:
        stored = prompt_of(AutoTokenizer.from_pretrained(folder))
    except Exception as error:  # tokenizers raises no narrower one
        raise InvalidExportError(f"its tokenizer does not load ({error})") from error
    if stored != prompt_of(config.tokenizer(), config.prompts.layout.system_prompt):
        raise InvalidExportError(
            "its tokenizer builds another prompt than the one that was trained"
        )


def verify_processor(config: ExportConfig, folder: Path) -> None:
    """As a server calls it, on an image that `maxPixels` scales down."""
    import PIL.Image

    prompts, side = config.prompts, min(math.isqrt(config.prompts.max_pixels or 1 << 16), 3000)
    picture = PIL.Image.radial_gradient("L").resize((2 * side, side)).convert("RGB")
    picture.save(file := BytesIO(), "PNG")
    image, system = Image.of(file.getvalue()), prompts.layout.system_prompt
    parts = [{"type": "image", "image": picture}, {"type": "text", "text": _PROBE_TEXT}]
    try:
        served = AutoProcessor.from_pretrained(folder).apply_chat_template(
            [{"role": "user", "content": parts}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
    except Exception as error:  # transformers raises no narrower one
        raise InvalidExportError(f"its processor takes no image ({error})") from error
    turns = ("system", system), ("user", image.label + _PROBE_TEXT), ("assistant", ".")
    messages = [ChatMessage(role=role, content=text) for role, text in turns if text]
    base = Pretrained.of(config.model_folder, config.source.name)
    renderer = renderer_of(base, config.tokenizer(), prompts, Limits(1 << 20))
    [trained] = renderer.prompts([Conversation(messages, images={image.label: image})])
    if not isinstance(trained, Prompt) or served["input_ids"][0].tolist() != trained.ids:
        raise InvalidExportError(
            "its processor builds another prompt than the one that was trained"
        )
    pixels = prompts.processor(base.folder, base.name).pixels(image)
    if not all(torch.equal(served[name], value) for name, value in pixels.items()):
        raise InvalidExportError("its processor makes other pixels than those that were trained")


def verify_adapter(
    config: ExportConfig, folder: Path, hashes: dict[str, bytes], probe: Probe, device: torch.device
) -> None:
    stored = LoraMethod(config.training.lora).stored_weights(folder)
    _verify_names(set(stored), hashes)
    _verify_values(stored, hashes)
    # Of each pair of an adapter's matrices, one starts at zero.
    from_zero = [w for name, w in stored.items() if "lora_B" in name or "lora_embedding_A" in name]
    if from_zero and not any(weight.any() for weight in from_zero):
        raise InvalidExportError("the adapter changes nothing; train for more steps")
    del stored, from_zero

    where = config.model_folder, config.source.name, config.trained_dtype, device
    variant, quantized = base_variant(folder, config.model_folder), config.base_quantized
    if config.quantization or (quantized and not quantized.is_dequantized):
        # It was trained on one device, and so fits.
        base = load_model(*where, quantization=config.quantization, variant=variant)
    else:
        base = (streamed := StreamedModel(*where, variant=variant)).model
        streamed.load_on_call()
    model = PeftModel.from_pretrained(base, folder, torch_device="cpu")
    _verify_logits(model, folder, probe, _TOLERANCE[probe.precision], device)


def verify_model(
    config: ExportConfig,
    settings: Path,
    folder: Location,
    hashes: dict[str, bytes],
    probe: Probe,
    device: torch.device,
) -> None:
    seen = set[str]()

    def inspect(part: Weights) -> None:
        _verify_values(part, hashes)
        seen.update(part)

    dtype = torch.promote_types(config.trained_dtype, config.stored_dtype)
    tolerance = max(_TOLERANCE[each] for each in (probe.precision, config.dtype or "fp32"))
    try:
        streamed = StreamedModel(settings, "it", dtype, device, weights=folder, inspect=inspect)
        uncalled = streamed.load_on_call()
        _verify_logits(streamed.model, settings, probe, tolerance, device)
        for block in filter(uncalled.__contains__, streamed.blocks):  # such as a vision tower's
            streamed.load(block)
            streamed.unload(block)
    except JobError as error:  # its advice is for a model that a user has named
        raise InvalidExportError(str(error).partition(". ")[0]) from error
    _verify_names(seen, hashes)


def hashes_of(weights: Weights) -> dict[str, bytes]:
    """Of their values, whatever the number format."""
    found = {}
    for name, weight in weights.items():
        total = hashlib.sha256()
        for piece in _pieces(weight):
            total.update(piece.cpu().float().numpy().data)
        found[name] = total.digest()
    return found


def _pieces(weight: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(weight.detach().contiguous().flatten().split(_NUMBERS_AT_ONCE))


def _verify_names(stored: set[str], hashes: dict[str, bytes]) -> None:
    if odd := stored ^ hashes.keys():
        problem = f"it and what was trained differ in {len(odd)} key(s), such as {min(odd)}"
        raise InvalidExportError(problem)


def _verify_values(stored: Weights, hashes: dict[str, bytes]) -> None:
    for name, found in hashes_of(stored).items():
        if not stored[name].numel() or not all(p.isfinite().all() for p in _pieces(stored[name])):
            raise InvalidExportError(f"{name} is empty or not finite")
        if found != hashes.get(name):
            raise InvalidExportError(f"{name} is not what was trained")


def _verify_logits(
    model: Model, settings: Path, probe: Probe, tolerance: float, device: torch.device
) -> None:
    if any(row.images for row in probe.rows):
        Vision(model, Processor(settings, "it"), probe.precision).attach(model)
    if not (error := probe.error_of(model, device)) <= tolerance:
        raise InvalidExportError(f"its logits differ from the trained model's by {error:.2%}")
