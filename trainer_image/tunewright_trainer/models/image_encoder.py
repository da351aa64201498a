"""Runs a model's vision tower apart from its language model, so that the features can be kept."""

import inspect
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from tunewright_trainer.models.pretrained import text_modules
from tunewright_trainer.models.processor import Tensors
from tunewright_trainer.models.tensors import Model

_NOT_READ = ("last_hidden_state", "hidden_states", "attentions")


class ImageFeatures(NamedTuple):
    """All that the language model needs of one image."""

    outputs: dict[str, Any]
    """Of the tower and the projector: tensors, or lists of them, or a list for each layer."""
    shape: Tensors
    """The processor's small outputs, such as the grid from which M-RoPE's positions follow."""


def encode(model: Model, pixels: Tensors) -> ImageFeatures:
    """Each image passes alone, so its features do not depend on its batch."""
    base = _with_tower(model)
    taken = inspect.signature(base.get_image_features).parameters
    weight = base.get_input_embeddings().weight  # the tower's may be offloaded until they are used
    given = {name: value.to(weight.device) for name, value in pixels.items() if name in taken}
    outputs = base.get_image_features(**given, return_dict=True)
    return ImageFeatures(
        {name: value for name, value in outputs.items() if name not in _NOT_READ},
        {name: value for name, value in pixels.items() if name.endswith("_thw")},
    )


def feature_arguments(features: Sequence[ImageFeatures]) -> dict[str, Any]:
    """For a pass whose tokens have the placeholders of these images, in this order."""
    if not features:
        return {}
    joined = BaseModelOutputWithPooling()
    for name in features[0].outputs:
        joined[name] = _joined([each.outputs[name] for each in features])
    return {"mm_encoder_outputs": {"image": joined}}


def positions_of(
    model: Model, ids: torch.Tensor, token_types: Tensors, features: Sequence[ImageFeatures]
) -> torch.Tensor:
    """Of one sequence, as (1, token), or with M-RoPE as (axis, 1, token). The model is left as
    it was: M-RoPE's offset would otherwise stay in it, and shift the next pass."""
    shapes = {
        name: torch.cat([each.shape[name] for each in features]).to(ids.device)
        for name in (features[0].shape if features else ())
    }
    positions: torch.Tensor = model._prepare_position_ids_for_generation(ids, token_types | shapes)
    if hasattr(base := _with_tower(model), "rope_deltas"):
        base.rope_deltas = None
    return positions


def vision_modules(model: Model) -> dict[str, torch.nn.Module]:
    """By name: those of the tower and the projector, and those around them."""
    text = text_modules(model)
    return {n: each for n, each in model.named_modules() if n not in text and "audio" not in n}


def vision_weights(model: Model) -> list[torch.nn.Parameter]:
    return [w for each in vision_modules(model).values() for w in each.parameters(recurse=False)]


def _with_tower(model: Model) -> Any:
    """The innermost module that has both the tower and the language model."""
    return [each for each in model.modules() if hasattr(type(each), "get_image_features")][-1]


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], torch.Tensor):
        return torch.cat(parts)
    if isinstance(parts[0][0], torch.Tensor):
        return list(chain(*parts))
    return [_joined(list(layer)) for layer in zip(*parts, strict=True)]
