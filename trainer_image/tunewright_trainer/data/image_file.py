"""Images in a run directory: their files one after another in one, which is read by range."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tunewright_api.base import Json
from tunewright_trainer.data.formats.conversation import Conversation
from tunewright_trainer.models.images import Image
from tunewright_trainer.storage.location import Location

FILE_NAME = "images.bin"
_AT_ONCE = 8


class ImageWriter:
    """Stores each image once. Without any, it makes no file."""

    def __init__(self, path: Path) -> None:
        self.path, self._ranges = path, dict[str, tuple[int, int]]()

    def add(self, images: Iterable[Image]) -> list[Json]:
        """For each, the record that `stored_image` takes."""
        images = list(images)
        new = {each.digest: each for each in images}
        unknown = [each for name, each in new.items() if name not in self._ranges]
        for some in (unknown[at : at + _AT_ONCE] for at in range(0, len(unknown), _AT_ONCE)):
            with ThreadPoolExecutor(_AT_ONCE) as pool, self.path.open("ab") as file:
                for image, content in zip(some, pool.map(lambda e: e.read(), some), strict=True):
                    self._ranges[image.digest] = file.tell(), file.write(content)
        return [{"digest": e.digest, "size": e.size, "at": self._ranges[e.digest]} for e in images]


def has_images(samples: Iterable[object]) -> bool:
    return any(isinstance(each, Conversation) and each.images for each in samples)


def stored_image(record: Json, file: Location) -> Image:
    width, height = record["size"]
    return Image(record["digest"], (width, height), partial(file.read_range, *record["at"]))


def stored_images(records: Iterable[Json], file: Location) -> dict[str, Image]:
    """By their labels."""
    return {(image := stored_image(each, file)).label: image for each in records}
