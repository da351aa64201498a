"""Rows that share an image are held out together, and count as one piece of evidence.

Ten scans with many crops each look just like ten forms with many scans each, so both make ten
groups. Only an image that nearly all rows have is taken for an example or a blank form.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

ImageId = TypeVar("ImageId", str, int)

_NEARLY_ALL = 0.9


def common_images(rows: Sequence[Iterable[ImageId]]) -> set[ImageId]:
    """Among the rows that have any."""
    counts, total = Counter(image for own in rows for image in set(own)), sum(map(bool, rows))
    return {image for image, count in counts.items() if count >= _NEARLY_ALL * total}


def image_groups(
    rows: Sequence[Iterable[ImageId]], common: Collection[ImageId] | None = None
) -> list[ImageId | None]:
    """For each row's images: the least of all that are linked to them through other rows.

    A `common` one links only the rows that have no other. By default those are these rows' own.
    """
    common, parents = common_images(rows) if common is None else common, dict[ImageId, ImageId]()

    def root(image: ImageId) -> ImageId:
        while (parent := parents.get(image, image)) != image:
            parents[image] = image = parents.get(parent, parent)
        return image

    linked = [[each for each in own if each not in common] or list(own) for own in rows]
    for own in filter(None, linked):
        roots = set(map(root, own))
        parents |= dict.fromkeys(roots, min(roots))
    return [root(own[0]) if own else None for own in linked]
