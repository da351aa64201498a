"""Cuts a stream of documents into blocks of one length."""

import numpy as np
import pyarrow as pa

from tunewright_trainer.data.tokens import SCHEMA, Indices


class Blocks:
    """What does not fill a block waits for the next documents, so there is one remainder in all."""

    def __init__(self, length: int) -> None:
        self._length, self._made = length, 0
        self.remainder = np.empty(0, np.int32)

    def add(self, documents: pa.RecordBatch) -> tuple[pa.RecordBatch, Indices]:
        """The blocks that are now full, and for each document the block in which it begins."""
        column, length = documents["input_ids"], self._length
        starts = len(self.remainder) + column.offsets.to_numpy()[:-1].astype(np.int64)
        positions = self._made + starts // length

        stream = np.concatenate([self.remainder, column.values.to_numpy()])
        count = len(stream) // length
        ids, self.remainder = np.split(stream, [count * length])
        self._made += count

        offsets = np.arange(count + 1, dtype=np.int32) * length
        supervised = np.arange(len(ids)) % length != 0  # nothing predicts a block's first token
        columns = [pa.ListArray.from_arrays(offsets, values) for values in (ids, supervised)]
        counts = np.full(count, length - 1, np.int32)
        return pa.record_batch([*columns, counts, [[length]] * count], schema=SCHEMA), positions
