"""The ways to keep related rows on one side of a split, from the strictest on."""

from collections.abc import Iterator

import numpy as np

from tunewright_api.status import JobWarning
from tunewright_trainer.data import dataset_warnings
from tunewright_trainer.data.image_groups import image_groups
from tunewright_trainer.data.prompt_hashes import Hashes
from tunewright_trainer.data.tokenizing.origins import TracedRows, token_hashes


def group_keys(
    source: TracedRows, *, concatenated: bool
) -> Iterator[tuple[Hashes, JobWarning | None]]:
    """A key for each row, with the warning that a split by those keys deserves."""
    if concatenated:
        yield np.concatenate([*map(token_hashes, source.rows.table["input_ids"].chunks)]), None
        return
    overlap = None
    if images := source.images():
        rows = zip(image_groups(images), source.hashes("opening").tolist(), strict=True)
        yield np.array([group or opening for group, opening in rows], np.uint64), None
        overlap = dataset_warnings.images_on_both_sides()
    # Chats that begin alike have an answer in common, unless too many do to part them.
    yield source.hashes("opening"), overlap
    yield source.hashes("prompt"), dataset_warnings.prompts_on_both_sides()
