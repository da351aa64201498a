"""Puts a conversation's images back in their labels' places, as an endpoint takes them."""

import math
from base64 import b64encode
from io import BytesIO

from tunewright_api.base import Json
from tunewright_trainer.data.formats.conversation import Conversation, Sample
from tunewright_trainer.data.formats.providers.images import PASSED_ON
from tunewright_trainer.models.images import Image, decode


def images_of(sample: Sample | None) -> dict[str, Json]:
    """The parts with a URL, which only an endpoint can fetch."""
    return sample.template_args.get(PASSED_ON, {}) if isinstance(sample, Conversation) else {}


def image_parts(chat: Conversation, max_pixels: int | None) -> dict[str, Json]:
    """All of them, by their labels."""
    return images_of(chat) | {
        label: {"type": "image_url", "image_url": {"url": _data_url(image, max_pixels)}}
        for label, image in chat.images.items()
    }


def _data_url(image: Image, max_pixels: int | None) -> str:
    """Encoded anew, so that it is upright, on white, and without its file's metadata."""
    pixels, sink = decode(file := image.read()), BytesIO()
    if max_pixels and (scale := math.sqrt(max_pixels / math.prod(image.size))) < 1:
        pixels.thumbnail((max(1, pixels.width * scale), max(1, pixels.height * scale)))
    pixels.info.clear()
    pixels.save(sink, kind := "jpeg" if file.startswith(b"\xff\xd8") else "png", quality=95)
    return f"data:image/{kind};base64,{b64encode(sink.getvalue()).decode()}"
