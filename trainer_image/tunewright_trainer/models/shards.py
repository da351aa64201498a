"""Saves a model in transformers' format a shard at a time, where `save_pretrained` needs it all."""

import json
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import cache

import torch
from safetensors.torch import save_file
from transformers import PreTrainedConfig
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from tunewright_trainer.models import pretrained
from tunewright_trainer.models.blocks import size_of, weights_by_part
from tunewright_trainer.models.tensors import Model, Weights
from tunewright_trainer.models.weight_files import INDEX, SINGLE_FILE
from tunewright_trainer.runtime.garbage_collection import release_freed_memory
from tunewright_trainer.storage.artifacts import Staging
from tunewright_trainer.storage.location import Location

SHARD_BYTES = 512 << 20
"""A larger part has a shard to itself."""


def save_model(
    model: Model,
    parts: Iterable[Weights],
    folder: Location,
    dtype: torch.dtype,
    inspect: Callable[[Weights], None] = lambda part: None,
    sha256: dict[str, str] | None = None,
) -> dict[str, int]:
    """Returns the size of each file.

    `parts` come as `weights_by_part` has them. `model` lends only its settings, and may be sharded.
    `inspect` sees each part as it is stored, and `sha256` gets the hash of each file.
    """
    skeleton = pretrained.skeleton_as_loaded(model.config, dtype)
    dtypes = {name: weight.dtype for name, weight in skeleton.state_dict().items()}
    lengths = _parts_per_shard(map(size_of, weights_by_part(skeleton).values()))
    parts, files, weight_map, total = iter(parts), dict[str, int](), dict[str, str](), 0
    config = config_of(model, skeleton, dtype)
    for number, length in enumerate(lengths, start=1):
        name = f"model-{number:05}-of-{len(lengths):05}.safetensors" if lengths[1:] else SINGLE_FILE
        shard: Weights = {}
        for _ in range(length):
            inspect(part := _cast(next(parts), dtypes))
            if _has_own_head(part, skeleton):
                config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
            part = revert_weight_conversion(model, remove_tied_weights_from_state_dict(part, model))
            shard |= {key: weight.contiguous() for key, weight in part.items()}
            del part
            release_freed_memory()
        with Staging(folder).committing(files, sha256) as path:
            save_file(shard, path / name, {"format": "pt"})
        weight_map |= dict.fromkeys(shard, name)
        total += size_of(shard)

    with Staging(folder).committing(files, sha256) as path:
        config.save_pretrained(path)
        if skeleton.can_generate():
            model.generation_config.save_pretrained(path)
        if lengths[1:]:
            index = {"metadata": {"total_size": total}, "weight_map": weight_map}
            (path / f"{SINGLE_FILE}{INDEX}").write_text(json.dumps(index, indent=2, sort_keys=True))
    return files


def _has_own_head(part: Weights, skeleton: Model) -> bool:
    """Though the config says that it is tied. transformers then believes the files, and servers
    the config. In T5 that setting also scales the logits, so it stays."""
    tied = skeleton.get_expanded_tied_weights_keys()
    head, embeddings = part.get("lm_head.weight"), part.get(tied.get("lm_head.weight"))
    if skeleton.config.is_encoder_decoder or head is None or embeddings is None:
        return False
    return head is not embeddings and not torch.equal(head, embeddings)


def _parts_per_shard(sizes: Iterable[int]) -> list[int]:
    lengths, filled = list[int](), SHARD_BYTES + 1
    for size in sizes:
        if filled + size > SHARD_BYTES:
            lengths.append(filled := 0)
        lengths[-1] += 1
        filled += size
    return lengths


def _cast(part: Weights, dtypes: dict[str, torch.dtype]) -> Weights:
    @cache  # tied weights stay tied
    def cast(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return weight.detach().to(dtype).cpu()

    return {name: cast(weight, dtypes[name]) for name, weight in part.items()}


def config_of(model: Model, skeleton: Model, dtype: torch.dtype) -> PreTrainedConfig:
    config: PreTrainedConfig = deepcopy(model.config)
    config.architectures = [type(skeleton).__name__]
    for each in filter(None, (config, *(getattr(config, name) for name in config.sub_configs))):
        each.dtype = dtype
    return config
