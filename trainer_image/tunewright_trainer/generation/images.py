"""The arguments that give a pass of either engine its images."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.functional import pad

from tunewright_trainer.generation.decoding import ImageToken, Request, Token
from tunewright_trainer.generation.prefixes import Segment
from tunewright_trainer.models.image_encoder import ImageFeatures, feature_arguments, positions_of
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.tensors import Model
from tunewright_trainer.models.vision import Vision


class ImageInputs:
    """For a model that has been given a `Vision`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._shapes: dict[tuple[int, int], ImageFeatures] = {}
        """By an image's size: what M-RoPE needs of it, also when its prefix is cached."""

    def of_batch(self, requests: list[Request], ids: torch.Tensor) -> dict[str, Any]:
        """`ids` are their prompts, padded on the left."""
        if not (images := [each for row in requests for each in row.images]):
            return {}
        arguments = self._with_features(images, ids)
        rows = (self._positions(row.prompt, row.images) for row in requests)
        positions = [pad(each, (ids.shape[1] - each.shape[-1], 0)) for each in rows]
        return arguments | {"position_ids": torch.cat(positions, -2).to(ids.device)}

    def of_segments(self, segments: list[Segment], ids: torch.Tensor) -> dict[str, Any]:
        """For their first pass, whose tokens are `ids`. It leaves each one's `shift` in it."""
        arguments = self._with_features(images_in(segments), ids[None])
        if not any(each.shape for each in self._shapes.values()):
            return arguments
        positions = []
        for segment in segments:
            tokens = [int(each) for part in segment.path for each in part.tokens]
            text = self._model.config.image_token_id - 1  # whose position is that of the answer
            own = self._positions([*tokens, text], images_in(segment.path))
            segment.shift = int(own[-1, 0, -1]) - len(tokens)
            positions.append(own[..., segment.offset : -1])
        return arguments | {"position_ids": torch.cat(positions, -1).to(ids.device)}

    def _with_features(self, images: list[Image], ids: torch.Tensor) -> dict[str, Any]:
        found = {each: self._model.vision.features(each) for each in dict.fromkeys(images)}
        self._shapes |= {image.size: ImageFeatures({}, own.shape) for image, own in found.items()}
        features = [found[each] for each in images if found[each].outputs]
        return {**self._model.vision.processor.token_types(ids), **feature_arguments(features)}

    def _positions(self, tokens: list[int], images: Iterable[Image]) -> torch.Tensor:
        types = self._model.vision.processor.token_types(ids := torch.tensor([tokens]))
        return positions_of(self._model, ids, types, [self._shapes[each.size] for each in images])


def has_vision(model: Model) -> bool:
    return isinstance(getattr(model, "vision", None), Vision)


def marked(model: Model, request: Request) -> list[Token]:
    token, processor = model.config.image_token_id, model.vision.processor
    counts = ((each, processor.count(token, each.size)) for each in request.images)
    marks = (ImageToken(token, image, n) for image, count in counts for n in range(count))
    return [next(marks) if each == token else each for each in request.prompt]


def images_in(segments: Iterable[Segment]) -> list[Image]:
    tokens = (token for each in segments for token in each.tokens)
    return [each.image for each in tokens if type(each) is ImageToken and not each.number]
