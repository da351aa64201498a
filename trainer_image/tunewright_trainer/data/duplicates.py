"""`data.dedupe`: of the rows that give the same tokens, only the first is kept."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tunewright_trainer.data.issues import Issue
from tunewright_trainer.data.tokenizing import TokenizedChunk, token_hashes


def without_duplicates(chunks: Iterable[TokenizedChunk]) -> Iterator[TokenizedChunk]:
    """Another label, or other turns to learn, make another row."""
    seen: set[int] = set()
    for batch, origins, issues, warnings in chunks:
        masks = token_hashes(batch["supervised"].cast(pa.list_(pa.int8())))
        keys = origins.hashes ^ origins.answers ^ masks
        is_first = np.ones(len(batch), bool)
        for index, key in enumerate(keys.tolist()):
            is_first[index] = key not in seen
            seen.add(key)
        repeated = dict.fromkeys(map(origins.place, np.flatnonzero(~is_first).tolist()))
        issues = [each for each in issues if each.place not in repeated]
        issues += (Issue(place, "duplicate", "an earlier row is the same") for place in repeated)
        yield TokenizedChunk(batch.filter(is_first), origins.select(is_first), issues, warnings)
