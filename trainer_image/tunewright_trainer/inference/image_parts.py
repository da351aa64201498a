"""Puts a conversation's images back in their labels' places, as an endpoint takes them."""

from tunewright_api.base import Json
from tunewright_trainer.data.formats.conversation import Conversation, Sample
from tunewright_trainer.data.formats.providers.images import PASSED_ON


def images_of(sample: Sample | None) -> dict[str, Json]:
    """The parts with a URL, which only an endpoint can fetch."""
    return sample.template_args.get(PASSED_ON, {}) if isinstance(sample, Conversation) else {}


def image_parts(chat: Conversation, max_pixels: int | None) -> dict[str, Json]:
    """All of them, by their labels."""
    return images_of(chat) | {
        label: {"type": "image_url", "image_url": {"url": image.data_url(max_pixels)}}
        for label, image in chat.images.items()
    }
