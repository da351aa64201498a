"""torch and transformers make countless objects as they load, and keep nearly all of them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Hides them from the garbage collector, whose walks through them cost a process seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
