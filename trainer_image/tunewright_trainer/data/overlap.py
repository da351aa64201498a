"""Finds the eval and test rows that are also trained on, which would flatter the model.

Two rows are the same if their tokens are. Under `concatenate` it is documents that are compared,
and each belongs to the block in which it begins.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tunewright_trainer.data.issues import Issue, Place
from tunewright_trainer.data.tokenizing import Origins
from tunewright_trainer.data.tokens import Indices, TokenRows
from tunewright_trainer.data.writing import Traced


class Members(NamedTuple):
    """A set, and the traces of the file that it is a part of."""

    rows: TokenRows
    traces: list[Traced]

    def chunks(self) -> Iterator[tuple[Origins, Indices]]:
        belongs = np.zeros(self.rows.table.num_rows + 1, bool)  # one more, for a remainder
        belongs[self.rows.indices] = True
        for origins, positions in self.traces:
            yield origins, np.flatnonzero(belongs[positions])


def overlaps(train: Members, held_out: Members, name: str) -> Iterator[Issue]:
    suspects = {h for origins, own in held_out.chunks() for h in origins.hashes[own].tolist()}
    twins: dict[int, Place] = {}
    for origins, own in train.chunks() if suspects else ():
        for index, value in zip(own.tolist(), origins.hashes[own].tolist(), strict=True):
            if value in suspects and value not in twins:
                twins[value] = origins.place(index)
    for origins, own in held_out.chunks():
        for index, value in zip(own.tolist(), origins.hashes[own].tolist(), strict=True):
            if value in twins:
                reason = f"this {name} row is also trained on: {twins[value]}"
                yield Issue(origins.place(index), "overlapping", reason)
