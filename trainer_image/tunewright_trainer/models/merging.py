"""Merges a LoRA adapter into its base model, a block at a time."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import torch
from peft import PeftModel
from peft.tuners.lora import LoraLayer
from transformers.pytorch_utils import Conv1D

from tunewright_trainer.errors import JobError
from tunewright_trainer.models import pretrained
from tunewright_trainer.models.adapters import base_variant
from tunewright_trainer.models.blocks import REST, weights_by_part
from tunewright_trainer.models.head import Head
from tunewright_trainer.models.image_encoder import vision_modules
from tunewright_trainer.models.quantization import layers_in_four_bits, rounded_as
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.models.tensors import HOST, Model, Weights

_FP32_NOISE = 1e-5
_PLAIN_LAYERS = (torch.nn.Linear, torch.nn.Embedding, Conv1D)
_INITS_WITHOUT_THE_BASE = (True, False, "gaussian", "orthogonal", "eva")


class Merge:
    """An adapter that was trained on quantized weights is merged into those, at full width."""

    def __init__(
        self,
        adapter: Path,
        base: Path,
        base_name: str,
        dtype: torch.dtype,
        quantization: str | None,
        device: torch.device = HOST,
        head: Head | None = None,
        *,
        has_images: bool | None = None,
    ) -> None:
        """The last five are as in training. Each kind of device quantizes in its own way, and a
        tower stays as it was unless images have passed through it."""
        variant = pretrained.Variant(head=head) if head else base_variant(adapter, base)
        self._streamed = StreamedModel(base, base_name, dtype, variant=variant)
        self._dtype, self._device, self.model = dtype, device, self._streamed.model
        self._quantized: dict[torch.Tensor, Model] = {}
        if quantization:
            skeleton = pretrained.skeleton(self.model.config, dtype)
            layers = layers_in_four_bits(skeleton, quantization)
            used = pretrained.text_modules(self.model)
            for name in layers.keys() & (used | (vision_modules(self.model) if has_images else {})):
                self._quantized[self.model.get_submodule(name).weight] = layers[name]
        self._blocks = self._streamed.blocks if self._leaves_blocks_alone(adapter) else {}
        self._rest = list(weights_by_part(self.model)[REST].values())
        for name in self._streamed.blocks.keys() - self._blocks.keys():
            self._rest += self._streamed.load(name)
        self._round(self._rest)
        self._tuner: Model = PeftModel.from_pretrained(
            self.model, adapter, torch_device="cpu"
        ).base_model

    def parts(self, dtype: torch.dtype) -> Iterator[Weights]:
        """For `save_model`, and exact enough to be stored as `dtype`."""
        dtype = torch.promote_types(dtype, self._dtype)
        for name, block in self._blocks.items():
            with self._streamed.loaded(name) as weights:
                self._round(weights)
                self._merge(name, block, weights, dtype)
                yield block.state_dict(prefix=f"{name}.")
        self._merge(REST, self.model, self._rest, dtype)
        parts = weights_by_part(self.model)
        yield from (part for name, part in parts.items() if name not in self._blocks)

    def _leaves_blocks_alone(self, adapter: Path) -> bool:
        """As peft loads it. Some of others' making change the base, as PiSSA does."""
        settings = pretrained.load_adapter_config(adapter, str(adapter))
        replaced = tuple(settings.get("modules_to_save") or ())
        return (
            settings.get("init_lora_weights", True) in _INITS_WITHOUT_THE_BASE
            and settings.get("bias", "none") == "none"
            and not settings.get("layer_replication")
            and not any(name.endswith(replaced) for name in self._streamed.blocks)
        )

    def _round(self, weights: list[torch.Tensor]) -> None:
        for weight in filter(self._quantized.__contains__, weights):
            weight.data = rounded_as(self._quantized[weight], weight.data, self._device)

    def _merge(
        self, name: str, part: Model, weights: list[torch.Tensor], dtype: torch.dtype
    ) -> None:
        for weight in (each for each in weights if each.dtype == self._dtype):
            weight.data = weight.data.to(dtype)
        expected = {
            path: _response(layer)
            for path, layer in part.named_modules()
            if isinstance(layer, LoraLayer) and isinstance(layer.get_base_layer(), _PLAIN_LAYERS)
        }
        self._tuner.model = part  # peft merges whatever is there
        self._tuner.merge_and_unload()
        # In 16 bits the logits of a whole model are too noisy to show that an adapter was lost.
        for path, wanted in expected.items():
            error = (_response(part.get_submodule(path)) - wanted).norm() / wanted.norm()
            if not error <= max(torch.finfo(dtype).eps / 2, _FP32_NOISE):
                layer = f"{name}.{path}".removeprefix(".")
                message = f"Merging changed what {layer} computes by {error:.2%}."
                raise JobError("ExportInvalid", f"{message} Use the adapter as is.")


@torch.no_grad()
def _response(layer: Model) -> torch.Tensor:
    """What a layer makes of a fixed input, computed in fp32."""
    plain: Model = layer.get_base_layer() if isinstance(layer, LoraLayer) else layer
    if isinstance(plain, torch.nn.Embedding):
        inputs = torch.linspace(0, plain.num_embeddings - 1, 16).long()[None]
    else:
        width = plain.weight.shape[0 if isinstance(plain, Conv1D) else 1]
        inputs = torch.randn(1, 16, width, generator=torch.Generator().manual_seed(0))
    return torch.as_tensor(deepcopy(layer).float().eval()(inputs))
