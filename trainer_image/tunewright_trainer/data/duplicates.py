"""`data.dedupe`: of the rows that give the same tokens, only the first is kept."""

from collections.abc import Iterable, Iterator

import numpy as np

from tunewright_trainer.data.examples import SCHEMA
from tunewright_trainer.data.issues import Issue
from tunewright_trainer.data.tokenizing import TokenizedChunk


def without_duplicates(chunks: Iterable[TokenizedChunk]) -> Iterator[TokenizedChunk]:
    """The same answer with another label is another row."""
    seen: set[int] = set()
    for batch, origins, issues, warnings in chunks:
        extras = (batch[name].to_pylist() for name in batch.schema.names[len(SCHEMA) :])
        keys = map(
            hash, zip(origins.hashes.tolist(), origins.answers.tolist(), *extras, strict=True)
        )
        is_first = np.ones(len(batch), bool)
        for index, key in enumerate(keys):
            is_first[index] = key not in seen
            seen.add(key)
        repeated = dict.fromkeys(map(origins.place, np.flatnonzero(~is_first).tolist()))
        issues = [each for each in issues if each.place not in repeated]
        issues += (Issue(place, "duplicate", "an earlier row is the same") for place in repeated)
        yield TokenizedChunk(batch.filter(is_first), origins.select(is_first), issues, warnings)
