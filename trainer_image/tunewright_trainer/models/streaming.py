"""A model whose blocks hold their weights only while they are needed.

`from_pretrained` loads all or nothing. This takes its steps for one block at a time, with its
renaming and conversion of weights, so that memory does not grow with the number of layers.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate import init_empty_weights
from transformers import GenerationConfig, PreTrainedConfig
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    convert_and_load_state_dict_in_model,
    dot_natural_key,
    rename_source_key,
)
from transformers.modeling_utils import LoadStateDictConfig
from transformers.pytorch_utils import Conv1D

from tunewright_trainer.models import pretrained
from tunewright_trainer.models.blocks import REST, independent_blocks, part_of, weights_by_part
from tunewright_trainer.models.head import complete_head, output_weights
from tunewright_trainer.models.quantization import FOUR_BITS, GGUF, Quantized, drop_quantization
from tunewright_trainer.models.tensors import HOST, Model, Weights
from tunewright_trainer.models.weight_files import WeightFiles, ensure_complete
from tunewright_trainer.runtime.garbage_collection import release_freed_memory
from tunewright_trainer.storage.location import Location

if TYPE_CHECKING:
    from tunewright_trainer.models.gguf_file import GgufFile


class StreamedModel:
    """All that is outside the blocks is loaded at once. A block that is not loaded holds NaN."""

    def __init__(
        self,
        settings: Path,
        name: str,
        dtype: torch.dtype,
        device: torch.device = HOST,
        *,
        variant: pretrained.Variant = pretrained.AS_STORED,
        weights: Location | None = None,
        inspect: Callable[[Weights], None] = lambda part: None,
    ) -> None:
        """`weights` is their folder, if that is not `settings`. `inspect` sees all that is read."""
        config = pretrained.read_config(settings, text_only=variant.text_only)
        self._head, self._stored = variant.head, config
        config = variant.head.applied_to(config) if variant.head else config
        quantized = Quantized.of(config)
        self._files = _files_of(weights or Location.local(settings), name, config)
        self._in_four_bits = bool(quantized and quantized.method == FOUR_BITS)
        self._scheme = quantized and quantized.scheme
        self._transposed: set[str] = set()
        """bitsandbytes stores the weight of a `Conv1D` as that of a linear layer."""
        self._name, self._dtype, self._device, self._inspect = name, dtype, device, inspect
        # peft renames the layers of `model`, so transformers fills a second one.
        self._skeleton = pretrained.skeleton_as_loaded(drop_quantization(config), dtype)
        self._conversions: list[Any] = get_model_conversion_mapping(self._skeleton)
        self.model = self._without_weights(settings)
        self.blocks = independent_blocks(self.model)
        self._parts, self._sources = weights_by_part(self.model), self._sources_by_part()
        self.model._weight_conversions = [each for each in self._conversions if each.was_used()]
        self._load_rest()
        pretrained.resize_embeddings(self.model, variant)

    def load(self, block: str, device: torch.device | None = None) -> list[torch.Tensor]:
        """Returns the tensors that it has filled."""
        release_freed_memory()
        found, missing = self._read(block, device or self._device)
        self._ensure_optional(missing)
        self._inspect(found)
        for name, weight in found.items():
            self._parts[block][name].data = weight
        return [self._parts[block][name] for name in found]

    def load_for_good(self, block: str) -> list[torch.Tensor]:
        """It keeps no hold on the weights, which FSDP replaces with shards of them."""
        weights = self.load(block)
        del self._parts[block]
        return weights

    def unload(self, block: str) -> None:
        for weight in self._parts[block].values():
            if isinstance(weight, torch.nn.Parameter):
                weight.data = _stand_in(weight, self._device)

    @contextmanager
    def loaded(self, block: str) -> Iterator[list[torch.Tensor]]:
        yield self.load(block)
        self.unload(block)

    def load_on_call(self) -> set[str]:
        """From now on a block is loaded for each call. Returns those that are yet to be called."""
        uncalled = set(self.blocks)

        def hook(name: str, block: torch.nn.Module) -> None:
            def before(*_: object) -> None:
                self.load(name)
                uncalled.discard(name)

            block.register_forward_pre_hook(before)
            block.register_forward_hook(lambda *_: self.unload(name))

        for name, block in self.blocks.items():
            hook(name, block)
        return uncalled

    def _without_weights(self, settings: Path) -> Model:
        """Tables that a model computes for itself, such as RoPE's, are real."""
        config = deepcopy(self._skeleton.config)
        with torch.random.fork_rng([]), init_empty_weights(include_buffers=False):
            model = pretrained.auto_class(config).from_config(config, dtype=self._dtype)
        for name, empty in self._skeleton.named_parameters(remove_duplicate=False):
            _replace(model, name, _stand_in(empty, self._device))
        if (settings / "generation_config.json").exists() and model.can_generate():
            model.generation_config = GenerationConfig.from_pretrained(settings)
        return model.to(self._device).eval()

    def _sources_by_part(self) -> dict[str, list[str]]:
        renamings = [each for each in self._conversions if isinstance(each, WeightRenaming)]
        converters = [each for each in self._conversions if isinstance(each, WeightConverter)]
        prefix, wanted = self._skeleton.base_model_prefix, self._skeleton.state_dict()
        ways: list[tuple[Any, Any]] = [(renamings, converters), ([], [])]
        sources, packed = defaultdict(list), set()
        for key in sorted(self._files.stored_as, key=dot_natural_key):
            targets = (rename_source_key(key, *way, prefix, wanted)[0] for way in ways)
            if target := next((each for each in targets if each in wanted), None):
                sources[part_of(target, self.blocks)].append(key)
                is_packed = len(self._files.stored_as[key]) > 1
                layer = self.model.get_submodule(target.rpartition(".")[0])
                if is_packed and self._in_four_bits and isinstance(layer, Conv1D):
                    self._transposed.add(key)
                if is_packed:
                    packed.add(layer)
        if self._scheme:
            for layer in packed:
                self._scheme.adapt(layer)
        return sources

    def _read(self, part: str, device: torch.device) -> tuple[Weights, set[str]]:
        """Also the names of the part's tensors that the files lack."""
        skeleton, stored = self._skeleton, self._files.read(self._sources[part], self._dtype)
        stored |= {key: stored[key].T.contiguous() for key in self._transposed & stored.keys()}
        how = LoadStateDictConfig(
            device_map={"": device},
            dtype=self._dtype,
            dtype_plan=skeleton._get_dtype_plan(self._dtype),
            weight_mapping=self._conversions,
        )
        report, _ = convert_and_load_state_dict_in_model(skeleton, stored, how)
        mismatched = {name for name, *_ in report.mismatched_keys} | report.conversion_errors.keys()
        resized = mismatched & output_weights(skeleton).keys() if self._head else set()
        ensure_complete(self._name, set(), mismatched - resized)
        missing = self._parts[part].keys() & (report.missing_keys | resized)
        found = {}
        for name in (each for each in self._parts[part] if each not in missing):
            found[name] = skeleton.get_parameter_or_buffer(name).data
            _replace(skeleton, name, found[name].to("meta"))
        return found, missing

    def _load_rest(self) -> None:
        """The files decide what is tied: FLAN-T5 has a head of its own, whatever it claims."""
        found, missing = self._read(REST, self._device)
        on_host = self._device.type == "cpu"
        for name in list(found):  # copied, since a file that is mapped keeps its room on the disk
            self._parts[REST][name].data = found.pop(name).to(self._device, copy=on_host)
        self.model.tie_weights(missing_keys=missing, recompute_mapping=False)
        if self._head:
            missing -= complete_head(self.model, self._head, self._stored, missing)
        self._ensure_optional(missing)
        self._inspect(weights_by_part(self.model)[REST])
        del self._parts[REST]

    def _ensure_optional(self, missing: set[str]) -> None:
        """Some models need not store what they can compute, such as sinusoidal positions."""
        optional = self.model._keys_to_ignore_on_load_missing or ()
        needed = {name for name in missing if not any(re.search(p, name) for p in optional)}
        ensure_complete(self._name, needed, set())
        for name in missing:
            if isinstance(
                weight := self._parts[part_of(name, self.blocks)][name], torch.nn.Parameter
            ):
                weight.data = torch.zeros(weight.shape, dtype=weight.dtype, device=self._device)
                self.model._init_weights(self.model.get_submodule(name.rpartition(".")[0]))


def _files_of(folder: Location, name: str, config: PreTrainedConfig) -> "WeightFiles | GgufFile":
    if (quantized := Quantized.of(config)) and quantized.method == GGUF:
        from tunewright_trainer.models.gguf_file import GgufFile  # only such a model needs gguf

        return GgufFile(folder, name, config)
    return WeightFiles(folder, name, quantized)


def _stand_in(weight: torch.Tensor, device: torch.device) -> torch.Tensor:
    """It takes no memory. On the meta device, peft would put an adapter there too."""
    filler = torch.nan if weight.is_floating_point() else 0
    return torch.full((), filler, dtype=weight.dtype, device=device).expand(weight.shape)


def _replace(model: Model, name: str, tensor: torch.Tensor) -> None:
    path, _, own = name.rpartition(".")
    if isinstance(getattr(module := model.get_submodule(path), own), torch.nn.Parameter):
        tensor = torch.nn.Parameter(tensor, requires_grad=tensor.is_floating_point())
    setattr(module, own, tensor)
