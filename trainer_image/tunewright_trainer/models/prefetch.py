"""Loads images on threads, a few ahead of their use, so that memory does not grow with them."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

from tunewright_trainer.models.images import Image

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """An error in loading an image is raised when that is taken."""

    def __init__(self, load: Callable[[Image], T], threads: int) -> None:
        self._load, self._ahead = load, 2 * threads
        self._pool = ThreadPoolExecutor(threads, "prefetch")
        self._expected, self._loading = dict[Image, None](), dict[Image, Future[T]]()

    def expect(self, images: Iterable[Image]) -> None:
        """In the order of their use. They take the place of those expected so far."""
        self._expected = dict.fromkeys(images)
        self._start_next()

    def take(self, image: Image) -> T:
        """It need not be expected."""
        self._expected.pop(image, None)
        loading = self._loading.pop(image, None)
        self._start_next()
        return loading.result() if loading else self._load(image)

    def _start_next(self) -> None:
        self._loading = {
            image: self._loading.get(image) or self._pool.submit(self._load, image)
            for image in islice(self._expected, self._ahead)
        }
