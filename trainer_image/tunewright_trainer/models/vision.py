"""Gives a model's passes their images. A frozen tower computes each image's features once."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple, cast

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tunewright_api.run import digest
from tunewright_trainer.models.image_encoder import (
    ImageFeatures,
    encode,
    feature_arguments,
    positions_of,
    vision_weights,
)
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.packing import is_packed
from tunewright_trainer.models.prefetch import Prefetcher
from tunewright_trainer.models.processor import Processor, Tensors
from tunewright_trainer.models.tensors import Model, autocast
from tunewright_trainer.storage.node_cache import NodeCache

_DEFERRED = "image_arguments"
_THREADS = {"cpu": 1, "cuda": 4}
_SAMPLES = 4096
"""Of each weight, for the cache's key. Training changes a weight throughout."""


class ImageRow(NamedTuple):
    """A sequence of a pass."""

    ids: list[int]
    images: Sequence[Image]
    shared: int = 0
    """The tokens that it leaves to an earlier one: with all of its images, or with none."""


class Vision:
    """The tower and the projector of `model`, with the processor that makes their input."""

    in_lockstep = False
    """Whether passes without images need its `arguments` too."""

    def __init__(
        self, model: Model, processor: Processor, precision: str, cache: NodeCache | None = None
    ) -> None:
        self._model, self.processor, self._precision = model, processor, precision
        self._cache, self._device = cache, vision_weights(model)[0].device
        self._key = self._fingerprint() if cache else ""
        processor.token_types(torch.zeros(0))  # a first call changes its tokenizer's settings
        self._prefetcher = Prefetcher(self._stored_or_pixels, _THREADS[self._device.type])
        self.expect = self._prefetcher.expect

    def attach(self, model: Model) -> None:
        """Its passes may then have images. Hooks that gather its weights must be there already."""

        def resolve(_: Model, positional: Any, named: dict[str, Any]) -> tuple[Any, Any]:
            more = named.pop(_DEFERRED, dict)()
            return positional, named | more

        model.vision = self
        model.register_forward_pre_hook(resolve, with_kwargs=True)

    def arguments(
        self, model: Model, rows: Sequence[ImageRow], device: torch.device
    ) -> dict[str, Any]:
        """They are worked out within the model's call, where a sharded tower can be run."""
        return {_DEFERRED: partial(self._arguments, model, rows, device)}

    @torch.no_grad()
    def features(self, image: Image) -> ImageFeatures:
        """Without dropout, so a step is the same whether or not they were stored."""
        if isinstance(found := self._prefetcher.take(image), ImageFeatures):
            return found._replace(outputs=_on(self._device, found.outputs))
        was_training = self._model.training
        try:
            with autocast(self._precision, self._device):
                features = encode(self._model.eval(), found)
        finally:
            self._model.train(was_training)
        if self._cache:
            torch.save(_on(torch.device("cpu"), tuple(features)), content := BytesIO())
            self._cache.put(self._key + image.digest, content.getvalue())
        return features

    def _of_a_pass(self, images: list[Image]) -> list[ImageFeatures]:
        return list(map(self.features, images))

    def _arguments(
        self, model: Model, rows: Sequence[ImageRow], device: torch.device
    ) -> dict[str, Any]:
        token, axis = model.config.image_token_id, -1 if is_packed(model) else -2
        placed = [i for row in rows if token not in row.ids[: row.shared] for i in row.images]
        distinct = list(dict.fromkeys(placed))
        features = dict(zip(distinct, self._of_a_pass(distinct), strict=True))
        by_row = []
        for row in rows:
            types = self.processor.token_types(ids := torch.tensor([row.ids]))
            positions = positions_of(model, ids, types, [features[each] for each in row.images])
            by_token = types | {"position_ids": positions}
            by_row.append({name: each[..., row.shared :] for name, each in by_token.items()})
        joined = {name: torch.cat([each[name] for each in by_row], axis) for name in by_row[0]}
        return dict(_on(device, joined)) | feature_arguments([features[i] for i in placed])

    def _stored_or_pixels(self, image: Image) -> ImageFeatures | Tensors:
        if self._cache and (content := self._cache.get(self._key + image.digest)):
            with suppress(Exception):  # torch has many errors for a file that is damaged
                return ImageFeatures(*torch.load(BytesIO(content), weights_only=True))
        return self.processor.pixels(image)

    def _fingerprint(self) -> str:
        weights = hashlib.sha256()
        for weight in vision_weights(self._model):
            samples = weight.detach().flatten()[:: weight.numel() // _SAMPLES | 1]
            weights.update(str(weight.dtype).encode() + samples.float().cpu().numpy().tobytes())
        settings = self.processor.settings, self._model.config.to_json_string(), self._precision
        return digest(weights.hexdigest(), *settings, self._device.type, torch.__version__)[:16]


class TrainedVision(Vision):
    """Its tower runs in every pass, with a gradient.

    `most` gives the largest of the ranks' numbers, if they talk within a pass. Each then runs the
    tower as often, and at least once: on a blank image that adds zero, if it has no other.
    """

    def __init__(
        self, model: Model, processor: Processor, precision: str, most: Callable[[int], int] | None
    ) -> None:
        super().__init__(model, processor, precision)
        self._most, self.in_lockstep, self._zeros = most, bool(most), list[torch.Tensor]()
        model.get_input_embeddings().register_forward_hook(self._add_zeros)

    def _of_a_pass(self, images: list[Image]) -> list[ImageFeatures]:
        blanks = max(1, self._most(len(images))) - len(images) if self._most else 0
        found = [encode(self._model, cast(Tensors, self._prefetcher.take(each))) for each in images]
        for _ in range(blanks):
            outputs = tree_leaves(encode(self._model, self.processor.blank_pixels()).outputs)
            self._zeros += [(each * 0).sum() for each in outputs]
        return found

    def _add_zeros(self, _: Model, __: Any, embeddings: torch.Tensor) -> torch.Tensor:
        """Where an image would enter, so that the backward pass takes the same order."""
        zeros, self._zeros = self._zeros, []
        return sum(zeros, embeddings)


def _on(device: torch.device, tensors: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda each: each.to(device), tensors)
