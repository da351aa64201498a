"""Whether rows with images can be packed, by a trial on a tiny random model of their kind.

An image changes its tokens' positions, or what they attend to. Its features only replace their
embeddings, one by one, so the probe does without a tower.
"""

import inspect
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch
from transformers import PreTrainedConfig

from tunewright_trainer.models import probing
from tunewright_trainer.models.image_encoder import ImageFeatures, positions_of
from tunewright_trainer.models.inputs import packed_inputs
from tunewright_trainer.models.pretrained import skeleton
from tunewright_trainer.models.processor import Tensors
from tunewright_trainer.models.tensors import HOST, Model
from tunewright_trainer.models.tiny_random import tiny_random_model

_START, _HEIGHT, _WIDTH = 2, 2, 3
"""Of the image in each row, in tokens."""
IMAGE_TOKENS = _HEIGHT * _WIDTH


class ProbeRow(NamedTuple):
    """As `positions_of` takes it."""

    ids: torch.Tensor
    token_types: Tensors
    image: ImageFeatures


def training_paths(config: PreTrainedConfig, has_images: bool | None) -> probing.FastPaths:
    paths = probing.fast_paths(config)
    if has_images and not paths.against_packing and (problem := _against_packing(config)):
        return replace(paths, against_packing=problem, shares_prefixes=False)
    return paths


def image_rows(model: Model) -> list[ProbeRow]:
    """Each has a made-up image, in those arguments that the model takes."""
    taken, rows = inspect.signature(model.forward).parameters, []
    merge = getattr(getattr(model.config, "vision_config", None), "spatial_merge_size", 1)
    grid = torch.tensor([[1, _HEIGHT * merge, _WIDTH * merge]])
    shape = {"image_grid_thw": grid} if "image_grid_thw" in taken else {}
    for ids in (torch.tensor([row]) for row in probing.ROWS[::2]):
        (is_image := torch.zeros_like(ids))[0, _START : _START + IMAGE_TOKENS] = 1
        types = {name: is_image for name in taken if name.endswith("token_type_ids")}
        rows.append(ProbeRow(ids, types, ImageFeatures({}, shape)))
    return rows


@probing.by_config
def against_any_image(config: PreTrainedConfig) -> str | None:
    if "mm_encoder_outputs" not in inspect.signature(skeleton(config).forward).parameters:
        return "its vision tower cannot be run apart from its language model"
    with suppress(Exception):  # then it has no small copy, and its rows are padded
        ids, types, image = image_rows(model := tiny_random_model(config))[0]
        first, other = (
            model(each, **types, **image.shape).logits[0, :-1]
            for each in (ids, torch.cat([ids[:, :-1], ids[:, :1]], 1))
        )
        if probing.error_of(other, first) > probing.TOLERANCE:
            return "its text attends to the tokens that follow"
    return None


@probing.by_config
def _against_packing(config: PreTrainedConfig) -> str | None:
    try:
        rows = image_rows(model := tiny_random_model(config))
        alone = [model(r.ids, **r.token_types, **r.image.shape).logits[0] for r in rows]
        probing.enable_fast_paths(model, probing.fast_paths(config))
        inputs = packed_inputs([row.ids[0].tolist() for row in rows], HOST, by_row=True)
        own = [t | {"position_ids": positions_of(model, ids, t, [image])} for ids, t, image in rows]
        inputs |= {name: torch.cat([each[name] for each in own], -1) for name in own[0]}
        packed = model(**inputs, use_cache=False).logits[0]
    except Exception as error:
        return probing.failure("the small copy of the model took no image", error)
    if probing.error_of(packed, torch.cat(alone)) <= probing.TOLERANCE:
        return None
    return "packed rows with images get other logits, as when an image's tokens see each other"
