"""fp8, int8 and int4, in the format of compressed-tensors that vLLM serves.

The linear layers in the language model's blocks are quantized. All else is stored in 16 bits:
embeddings, the head, recurrent layers and a vision tower. Each block has a file of its own.
"""

import json
import re
from collections.abc import Iterator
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
from tunewright_trainer.export.formats import QuantizedFolder, QuantizedFormat, Unquantized
from tunewright_trainer.export.gptq import gptq
from tunewright_trainer.models import compressed, pretrained
from tunewright_trainer.models.blocks import independent_blocks, size_of, weights_by_part
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.models.quantization import COMPRESSED
from tunewright_trainer.models.recurrent import mixers_of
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
        layers = _layers(skeleton := pretrained.skeleton(model.config))
        named = pretrained.text_modules(skeleton).items()
        if any("expert" in f"{name} {type(each).__name__}".lower() for name, each in named):
            return "it is a mixture of experts"
        if not layers:
            return f"a {model.config.model_type} model has no plain linear layers in its blocks"
        step = 1 if self.scheme.rounds_inputs else _GROUP_SIZES[-1]
        for name, layer in layers.items():
            if layer.in_features % step:
                return f"{name} has a width of {layer.in_features}, which is no multiple of {step}"
        return None

    def size(self, model: Pretrained) -> int:
        skeleton = pretrained.skeleton_as_loaded(model.config, torch.bfloat16)
        total, group = size_of(skeleton.state_dict(keep_vars=True)), self._group_size(skeleton)
        for weight in (layer.weight for layer in _layers(skeleton).values()):
            scales = weight.numel() // (group or weight.shape[1])
            total += weight.numel() * self.scheme.bits // 8 + 2 * scales - weight.nbytes
        return total

    def calibration_tokens(self, model: Pretrained) -> int:
        return min(_TOKENS_PER_WIDTH * model.width, _MOST_TOKENS)

    def working_memory(self, model: Pretrained) -> int:
        """A block's Hessians, three more while one is factored, and the widest activations."""
        layers = _layers(skeleton := pretrained.skeleton(model.config)).values()
        widths = [layer.in_features for layer in layers]
        widest, blocks = max(widths, default=0), max(1, len(independent_blocks(skeleton)))
        tokens, squares = self.calibration_tokens(model), sum(w * w for w in widths) // blocks
        return (4 * (squares + 3 * widest**2) + 12 * tokens * widest) * bool(tokens)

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
        widths = [layer.in_features for layer in _layers(model).values()]
        fitting = (size for size in _GROUP_SIZES if not any(width % size for width in widths))
        return None if self.scheme.rounds_inputs else next(fitting, None)

    def settings(self, model: Model) -> dict[str, Any]:
        group = {"targets": ["Linear"], **self.scheme.settings(self._group_size(model))}
        return {
            "quant_method": COMPRESSED,
            "format": self.scheme.format,
            "quantization_status": "compressed",
            "config_groups": {"group_0": group},
            "ignore": sorted(set(_ignored(model))),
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
        self._layers, self._hessians = _layers(self._model), dict[Model, torch.Tensor]()
        self._largest = 2 ** (kind.scheme.bits - 1) - 1
        parts = list(weights_by_part(self._model))
        names = (f"model-{n + 1:05}-of-{len(parts):05}.safetensors" for n in range(len(parts)))
        self._files = dict(zip(parts, names, strict=True))

    def calibrate(self, rows: list[list[int]], device: torch.device) -> None:
        ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device)
        mask = torch.arange(ids.shape[1]) < torch.tensor(list(map(len, rows)))[:, None]
        mask = mask.to(device)

        def observe(layer: Model, inputs: tuple[torch.Tensor]) -> None:
            seen = inputs[0][mask] if inputs[0].shape[:2] == mask.shape else inputs[0]
            seen = seen.reshape(-1, layer.in_features)
            self._hessians[layer] = seen.T @ seen + self._hessians.get(layer, 0)

        for name, block in self._streamed.blocks.items():
            if not self._folder.has(self._files[name]):
                block.register_forward_hook(partial(self._store, name))
                for layer in set(block.modules()) & set(self._layers.values()):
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
        weights = weights_by_part(self._model)[part]
        for name, weight in remove_tied_weights_from_state_dict(weights, self._model).items():
            path, _dot, own = name.rpartition(".")
            if own == "weight" and path in self._layers:
                found = self._compressed(self._layers[path])
                stored |= {f"{path}.{key}": tensor for key, tensor in found.items()}
            else:
                stored[name] = weight.to(self._skeleton.get_parameter_or_buffer(name).dtype)
        stored = revert_weight_conversion(self._model, stored)
        with self._folder.adding() as local:
            on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in stored.items()}
            save_file(on_host, local / self._files[part], {"format": "pt"})

    def _compressed(self, layer: Model) -> Weights:
        weight, arguments = layer.weight.data, self._scheme.weights
        groups = weight.unflatten(1, (-1, arguments.group_size or layer.in_features))
        scales = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments)[0].to(self._dtype)
        scales = scales.clamp(min=torch.finfo(self._dtype).tiny).float()
        if (hessian := self._hessians.pop(layer, None)) is not None:
            bounds = -self._largest - 1, self._largest
            weight = gptq(weight, scales, hessian, lambda each: each.round().clamp(*bounds))
        found = self._compressor.compress({"weight": weight, "weight_scale": scales}, self._scheme)
        return dict(found, weight_scale=scales.to(self._dtype))


def _layers(model: Model) -> dict[str, Model]:
    """Those to quantize, by name."""
    inside = {each for block in independent_blocks(model).values() for each in block.modules()}
    inside -= {each for mixer in mixers_of(model) for each in mixer.modules()}
    named = pretrained.text_modules(model).items()
    return {name: each for name, each in named if each in inside and type(each) is torch.nn.Linear}


def _ignored(model: Model) -> Iterator[str]:
    """The largest modules with linear layers of which none is quantized. Each server has its own
    prefixes, so a pattern has only the end of the name: from its block's list, if it is in one."""
    quantized = set(_layers(model).values())

    def below(name: str, module: Model) -> Iterator[str]:
        if not quantized.isdisjoint(module.modules()):
            for own, child in module.named_children():
                yield from below(f"{name}.{own}", child)
        elif any(isinstance(each, torch.nn.Linear) for each in module.modules()):
            yield name

    for name in below("", model):
        end = re.search(r"\w+\.\d+(\..*)?$|\w+$", name)
        yield rf"re:(.*\.)?{re.escape(end[0] if end else name)}(\..*)?$"
