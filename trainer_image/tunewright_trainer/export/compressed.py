"""fp8, int8 and int4, in the format of compressed-tensors that vLLM serves.

The linear layers and experts in the language model's blocks are quantized. All else is stored in
16 bits: embeddings, the head, routers, recurrent layers and a vision tower. Each block has a file.
"""

import json
import re
from functools import partial
from typing import Any, ClassVar

import torch
from compressed_tensors.compressors.base import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from tunewright_trainer.data.rendering.prompt_format import PromptFormat
from tunewright_trainer.export import compressed_layers
from tunewright_trainer.export.compressed_layers import weights_to_quantize
from tunewright_trainer.export.formats import QuantizedFolder, QuantizedFormat, Unquantized
from tunewright_trainer.export.gptq import gptq
from tunewright_trainer.models import compressed, pretrained
from tunewright_trainer.models.blocks import independent_blocks, size_of, weights_by_part
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.quantization import COMPRESSED
from tunewright_trainer.models.shards import config_of
from tunewright_trainer.models.streaming import StreamedModel
from tunewright_trainer.models.tensors import Model, Weights
from tunewright_trainer.models.weight_files import INDEX, SINGLE_FILE

_GROUP_SIZES = (128, 64, 32)
_TOKENS_PER_WIDTH, _MOST_TOKENS = 16, 1 << 16


class Compressed(QuantizedFormat):
    """One scheme of the library."""

    scheme: ClassVar[compressed.CompressionScheme]
    description: ClassVar[str]

    def obstacle(self, model: Pretrained, prompts: PromptFormat) -> str | None:
        weights = weights_to_quantize(skeleton := pretrained.skeleton(model.config))
        kind = f"a {model.config.model_type} model"
        if compressed_layers.has_stacked_experts(skeleton):
            return f"the experts of {kind} are not stored as gated MLPs, each apart"
        if not weights:
            return f"{kind} has no plain linear layers in its blocks"
        step = 1 if self.scheme.rounds_inputs else _GROUP_SIZES[-1]
        for name, weight in weights.items():
            if (width := weight.shape[-1]) % step:
                layer = name.removesuffix(".weight")
                return f"{layer} has a width of {width}, which is no multiple of {step}"
        return None

    def size(self, model: Pretrained) -> int:
        skeleton = pretrained.skeleton_as_loaded(model.config, torch.bfloat16)
        total, group = size_of(skeleton.state_dict(keep_vars=True)), self._group_size(skeleton)
        for weight in weights_to_quantize(skeleton).values():
            scales = weight.numel() // (group or weight.shape[-1])
            total += weight.numel() * self.scheme.bits // 8 + 2 * scales - weight.nbytes
        return total

    def calibration_tokens(self, model: Pretrained) -> int:
        return min(_TOKENS_PER_WIDTH * model.width, _MOST_TOKENS)

    def working_memory(self, model: Pretrained) -> int:
        """Three copies of the largest weight. With GPTQ also a block's Hessians, three more while
        one is factored, and the widest activations."""
        weights = weights_to_quantize(skeleton := pretrained.skeleton(model.config))
        shapes = {name: weight.shape for name, weight in weights.items()}
        widest, tokens = max(each[-1] for each in shapes.values()), self.calibration_tokens(model)
        squares = sum(
            shape[-1] ** 2 * (shape[0] if name.endswith("down_proj") else 1)
            for name, shape in shapes.items()
        ) // len(independent_blocks(skeleton))
        calibrating = 4 * (squares + 3 * widest**2) + 12 * tokens * widest
        return 12 * max(each.numel() for each in shapes.values()) + calibrating * bool(tokens)

    def card(self, unquantized: str, source: Unquantized) -> str:
        note = f"It is quantized to {self.description}, and needs `compressed-tensors`.\n\n"
        return unquantized.replace("```", f"{note}```", 1)

    @torch.no_grad()
    def write(self, source: Unquantized, folder: QuantizedFolder) -> None:
        """The sample passes through the model once, and each block is stored as it is left."""
        is_fp16 = source.model.config.dtype == torch.float16
        streamed = source.streamed(torch.float32)
        writer = _Writer(self, streamed, torch.float16 if is_fp16 else torch.bfloat16, folder)
        if self.calibration_tokens(source.model):
            writer.calibrate(source.rows, source.device)
        writer.finish()

    def _group_size(self, model: Model) -> int | None:
        widths = [weight.shape[-1] for weight in weights_to_quantize(model).values()]
        fitting = (size for size in _GROUP_SIZES if not any(width % size for width in widths))
        return None if self.scheme.rounds_inputs else next(fitting, None)

    def settings(self, model: Model) -> dict[str, Any]:
        group = {"targets": ["Linear"], **self.scheme.settings(self._group_size(model))}
        return {
            "quant_method": COMPRESSED,
            "format": self.scheme.format,
            "quantization_status": "compressed",
            "config_groups": {"group_0": group},
            "ignore": compressed_layers.ignore_patterns(model),
        }


class Fp8(Compressed):
    """Its grid is fine enough for rounding to the nearest."""

    name, scheme = "fp8", compressed.FP8_DYNAMIC
    description = "FP8 weights, with activations in FP8 that are scaled token by token"

    def calibration_tokens(self, model: Pretrained) -> int:
        return 0


class Int8(Compressed):
    """By GPTQ."""

    name, scheme = "int8", compressed.W8A8
    description = "int8 weights, with activations in int8 that are scaled token by token (W8A8)"

    def card(self, unquantized: str, source: Unquantized) -> str:
        card = super().card(unquantized, source)
        weights = weights_to_quantize(pretrained.skeleton(source.model.config))
        if all(each.ndim == 2 for each in weights.values()):
            return card
        instead = "transformers cannot load experts in int8, so serve it with vLLM."
        return re.sub(r"^```python$.*?^```$", instead, card, count=1, flags=re.M | re.S)


class Int4(Compressed):
    """By GPTQ, in the largest groups that divide the width of every layer."""

    name, scheme, tolerance = "int4", compressed.W4A16, 0.8
    description = "int4 weights in groups, by GPTQ (W4A16)"


class _Writer:
    """Stores one model. A block that an earlier attempt has stored is only passed through."""

    def __init__(
        self, kind: Compressed, streamed: StreamedModel, dtype: torch.dtype, folder: QuantizedFolder
    ) -> None:
        self._streamed, self._dtype, self._folder = streamed, dtype, folder
        self._model, self._settings = streamed.model, kind.settings(streamed.model)
        self._skeleton = pretrained.skeleton_as_loaded(self._model.config, dtype)
        self._scheme = QuantizationScheme(**self._settings["config_groups"]["group_0"])
        self._compressor = BaseCompressor.get_value_from_registry(kind.scheme.format)
        self._chosen = weights_to_quantize(self._model)
        self._hessians: dict[torch.Tensor, list[torch.Tensor]] = {}
        self._largest = 2 ** (kind.scheme.bits - 1) - 1
        parts = list(weights_by_part(self._model))
        names = (f"model-{n + 1:05}-of-{len(parts):05}.safetensors" for n in range(len(parts)))
        self._files = dict(zip(parts, names, strict=True))

    def calibrate(self, rows: list[list[int]], device: torch.device) -> None:
        ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device)
        mask = torch.arange(ids.shape[1]) < torch.tensor(list(map(len, rows)))[:, None]
        mask, layers = mask.to(device), compressed_layers.layers_to_quantize(self._model)

        def observe(layer: Model, inputs: tuple[torch.Tensor]) -> None:
            seen = inputs[0].flatten(0, -2)
            seen = seen[mask.flatten()] if len(seen) == mask.numel() else seen
            for weight, found in _hessians(layer, seen).items():
                for hessian, earlier in zip(found, self._hessians.get(weight, ()), strict=False):
                    hessian.add_(earlier)
                self._hessians[weight] = found

        for name, block in self._streamed.blocks.items():
            if not self._folder.has(self._files[name]):
                block.register_forward_hook(partial(self._store, name))
                for layer in set(block.modules()) & set(layers.values()):
                    layer.register_forward_pre_hook(observe)
        self._streamed.load_on_call()
        self._model.base_model(input_ids=ids, attention_mask=mask.long(), use_cache=False)

    def finish(self) -> None:
        """With the blocks that no sample has reached, and all that is outside the blocks."""
        for part, file in self._files.items():
            if part in self._streamed.blocks and not self._folder.has(file):
                with self._streamed.loaded(part):
                    self._store(part)
            else:
                self._store(part)
        weight_map, total = dict[str, str](), 0
        for file in self._files.values():
            with (self._folder.location / file).open() as stream:
                header = stream.read(int.from_bytes(stream.read(8), "little"))
            weight_map |= dict.fromkeys(json.loads(header).keys() - {"__metadata__"}, file)
            total += self._folder.written.files[file] - 8 - len(header)
        config = config_of(self._model, self._skeleton, self._dtype)
        config.quantization_config = self._settings
        with self._folder.adding() as path:
            config.save_pretrained(path)
            index = {"metadata": {"total_size": total}, "weight_map": weight_map}
            (path / f"{SINGLE_FILE}{INDEX}").write_text(json.dumps(index, indent=2, sort_keys=True))

    def _store(self, part: str, *_: object) -> None:
        if self._folder.has(self._files[part]):
            return
        stored: Weights = {}
        experts: Weights = {}
        weights = weights_by_part(self._model)[part]
        for name, weight in remove_tied_weights_from_state_dict(weights, self._model).items():
            if name not in self._chosen:
                stored[name] = weight.to(self._skeleton.get_parameter_or_buffer(name).dtype)
            elif weight.ndim == 2:
                stored |= self._compressed(name, *self._calibrated(weight))
            else:  # servers want each expert apart, also if the source has them stacked
                apart = partial(revert_weight_conversion, self._skeleton)
                values, scales = (apart({name: each}) for each in self._calibrated(weight))
                for key in values:
                    experts |= self._compressed(key, values[key], scales[key])
        stored = revert_weight_conversion(self._model, stored) | experts
        with self._folder.adding() as local:
            on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in stored.items()}
            save_file(on_host, local / self._files[part], {"format": "pt"})

    def _calibrated(self, parameter: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weight, which GPTQ has rounded if the sample has reached it, and its scales."""
        weight, arguments = parameter.data.flatten(0, -2), self._scheme.weights
        groups = weight.unflatten(1, (-1, arguments.group_size or weight.shape[1]))
        scales = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments)[0].to(self._dtype)
        scales = scales.clamp(min=torch.finfo(self._dtype).tiny).float()
        if hessians := self._hessians.pop(parameter, None):
            parts = zip(weight.chunk(n := len(hessians)), scales.chunk(n), hessians, strict=True)
            weight = torch.cat([gptq(*each, self._nearest) for each in parts])
        return weight.view(parameter.shape), scales.view(*parameter.shape[:-1], -1)

    def _nearest(self, scaled: torch.Tensor) -> torch.Tensor:
        return scaled.round().clamp(-self._largest - 1, self._largest)

    def _compressed(self, name: str, weight: torch.Tensor, scales: torch.Tensor) -> Weights:
        found = self._compressor.compress({"weight": weight, "weight_scale": scales}, self._scheme)
        found = dict(found, weight_scale=scales.to(self._dtype))
        return {name.removesuffix("weight") + key: tensor for key, tensor in found.items()}


def _hessians(layer: Model, inputs: torch.Tensor) -> dict[torch.Tensor, list[torch.Tensor]]:
    """For each of its weights: one, or one for each expert. Every expert is given every token,
    since the few that are routed to a rare one would not fill its Hessian."""
    if isinstance(layer, torch.nn.Linear):
        return {layer.weight: [inputs.T @ inputs]}
    gated = (layer._apply_gate(inputs @ expert.T) for expert in layer.gate_up_proj)
    return {layer.gate_up_proj: [inputs.T @ inputs], layer.down_proj: [x.T @ x for x in gated]}
