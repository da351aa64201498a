"""A narrow model with random weights, and with the very layers and code of a real one.

It takes a fraction of a second to build at any real size, and gives the same answer on every rank
and in `tunewright check`. In fp32 it also shows small faults, which the rounding of a real model in
bf16 would hide. Windows are shrunk too, so that a short probe is longer than they are.
"""

import math
import re
from copy import deepcopy
from typing import Any

import torch
from accelerate import init_empty_weights
from transformers import PreTrainedConfig

from tunewright_trainer.models import pretrained
from tunewright_trainer.models.tensors import Model

TOKENS = 64
"""A probe may use the ids below this."""

_WIDTHS = re.compile("intermediate|ffn|n_inner|d_ff$|ff_dim|mlp_dim")
_HEADS = re.compile("heads$|n_head$")
_REACH = re.compile("(?<!max_)window|chunk_size|floor_scale|index_topk|local_attention")
_WIDTH, _WINDOW = 16, 4
_MAX_WEIGHTS = 300_000_000
"""In memory; and four times as many in the matrices that each token passes through."""


def tiny_random_model(config: PreTrainedConfig) -> Model:
    """Raises whatever transformers makes of a configuration that does not shrink this way."""
    small = deepcopy(config)
    vars(small).pop("quantization_config", None)
    _shrink(small.get_text_config() if pretrained.is_multimodal(small) else small)
    small._attn_implementation = small._experts_implementation = "eager"
    with torch.random.fork_rng([]), torch.device("cpu"):
        torch.default_generator.manual_seed(0)  # and not those of the GPUs
        with init_empty_weights(include_buffers=False):
            model = pretrained.auto_class(small).from_config(small, dtype=torch.float32)
        _fill(model)
    return model.eval().requires_grad_(False)


def _shrink(config: PreTrainedConfig) -> None:
    """The size of a head stays, since kernels and rotary positions depend on it."""
    by_layer = config.to_dict().get("per_layer_config")
    config.per_layer_config = None
    heads = getattr(config, "num_attention_heads", None) or getattr(config, "num_heads", 1)
    factor = heads // 2 if heads % 2 == 0 else heads
    sizes = {name: value for name, value in vars(config).items() if type(value) is int}
    vocabularies = sorted({size for name, size in sizes.items() if "vocab" in name and size > 0})

    def shrunk(name: str, value: Any) -> Any:
        if type(value) is list and (_WIDTHS.search(name) or _HEADS.search(name)):
            return [shrunk(name, each) for each in value]
        if type(value) is float and re.match("attn.*softcap", name):
            return 1.0
        if type(value) is not int or value <= 0:
            return value
        if name == "pad_token_id":
            return 0
        if value in vocabularies and "vocab" in name:  # sizes that differ go on differing
            return TOKENS + 8 * vocabularies.index(value)
        if _REACH.search(name) and "pattern" not in name:
            return min(value, _WINDOW)
        if _WIDTHS.search(name):
            return min(value, _WIDTH)
        return max(1, value // factor) if _HEADS.search(name) else value

    width = config.hidden_size
    vars(config).update({name: shrunk(name, value) for name, value in vars(config).items()})
    config.hidden_size = max(1, width // factor)
    if getattr(config, "num_attention_heads", None) == heads:  # it has another name here
        config.hidden_size = width
    if by_layer is not None:
        config.per_layer_config = {
            layer: {name: shrunk(name, value) for name, value in own.items()}
            for layer, own in by_layer.items()
        }


def _fill(model: Model) -> None:
    """Layers share their weights, so that depth costs no memory. Other towers get none."""
    used, made = set(pretrained.text_modules(model).values()), {}
    weights = [weight for module in used for weight in module.parameters(recurse=False)]
    held = sum(shape.numel() for shape in {weight.shape for weight in weights})
    if max(held, sum(w.numel() for w in weights if w.ndim == 2) // 4) > _MAX_WEIGHTS:
        raise ValueError("its sizes have unknown names, so it cannot be made small")
    for path, module in model.named_modules():
        for name, empty in list(module.named_parameters(recurse=False)):
            key = path.rpartition(".")[2], name, empty.shape, module in used
            if key not in made:
                made[key] = (
                    _random(name, empty) if module in used else torch.zeros(()).expand_as(empty)
                )
            setattr(module, name, torch.nn.Parameter(made[key], requires_grad=False))
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.is_floating_point() and name in module.state_dict(keep_vars=True):
                buffer += 0.1 * torch.rand_like(buffer)  # a checkpoint may hold any values


def _random(name: str, empty: torch.Tensor) -> torch.Tensor:
    noise = torch.randn(empty.shape)
    if empty.ndim > 1:
        return noise / math.sqrt(max(1, empty.shape[-1]))
    return 0.1 * noise + 0.5 * ("bias" not in name)
