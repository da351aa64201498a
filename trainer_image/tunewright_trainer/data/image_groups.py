"""Which image a row is about. Rows about one are held out together, and count as one."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

ImageId = TypeVar("ImageId", str, int)

_COMMON = 0.1
"""An image in more than this share of the rows may be an example or a blank form."""


def main_images(rows: Iterable[Iterable[ImageId]]) -> list[ImageId | None]:
    """For each row's images: the most frequent one that is not common, or else the rarest.

    So a scan wins over a form that comes with every scan, and over a crop that one row has.
    """
    images = list(map(set, rows))
    counts = Counter(image for own in images for image in own)

    def rank(image: ImageId) -> tuple[int, ImageId]:
        count = counts[image]
        return count if count > max(1, _COMMON * len(images)) else -count, image

    return [min(own, key=rank) if own else None for own in images]
