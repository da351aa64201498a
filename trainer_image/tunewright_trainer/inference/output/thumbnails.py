"""Small copies of a row's images, which the report shows beside its answers."""

from collections.abc import Iterable
from itertools import islice

from tunewright_trainer.models.images import Image

_IN_A_ROW, _PIXELS = 4, 200 * 200


def thumbnails(images: Iterable[Image]) -> list[str]:
    return [each.data_url(_PIXELS, small=True) for each in islice(images, _IN_A_ROW)]
