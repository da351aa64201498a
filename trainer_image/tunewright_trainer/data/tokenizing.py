"""Tokenizes a chunk. It is the same function in the driver's process and on Ray Data."""

import hashlib
import json
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tunewright_trainer.data.cells import UnusableRowError
from tunewright_trainer.data.chunks import Chunk
from tunewright_trainer.data.encoding import Encoded, Encoder
from tunewright_trainer.data.issues import Issue, Place
from tunewright_trainer.data.tokens import as_batch

_MOST_CHARACTERS = 20


class Origins(NamedTuple):
    """Of each usable row of a chunk: where it is from, and a hash of its tokens."""

    uri: str
    rows: NDArray[np.int32]
    lines: NDArray[np.int32]
    hashes: NDArray[np.uint64]

    def place(self, index: int) -> Place:
        return Place(self.uri, int(self.rows[index]), int(self.lines[index]) or None)


class Tokenized(NamedTuple):
    batch: pa.RecordBatch
    origins: Origins
    issues: list[Issue]


def tokenize(encoder: Encoder, chunk: Chunk) -> Tokenized:
    samples = [e.sample for e in chunk.entries if not isinstance(e.sample, UnusableRowError)]
    results = iter(encoder.encode(samples))
    kept, places, issues = list[Encoded](), list[tuple[int, int]](), list[Issue]()
    for row, line, sample in chunk.entries:
        result = sample if isinstance(sample, UnusableRowError) else next(results)
        place = Place(chunk.uri, row, line)
        if isinstance(result, UnusableRowError):
            issues.append(Issue(place, "dropped", str(result)))
            continue
        if result.truncated:
            issues.append(Issue(place, "truncated", encoder.why_cut))
        if lost := result.unspellable[:_MOST_CHARACTERS]:
            reason = f"the tokenizer cannot spell {json.dumps(lost, ensure_ascii=False)}"
            issues.append(Issue(place, "unspellable", reason))
        kept.append(result)
        places.append((row, line or 0))
    batch = as_batch(kept)
    rows, lines = np.array(places, np.int32).reshape(-1, 2).T
    return Tokenized(batch, Origins(chunk.uri, rows, lines, _hashes(batch["input_ids"])), issues)


def in_process(encoder: Encoder, chunks: Iterable[Chunk]) -> Iterator[Tokenized]:
    """The tokenizer has threads of its own. A second chunk keeps them busy while Python works."""
    with ThreadPoolExecutor(2) as pool:
        pending = deque[Future[Tokenized]]()
        for chunk in chunks:
            pending.append(pool.submit(tokenize, encoder, chunk))
            if len(pending) > 2:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


def _hashes(rows: pa.ListArray) -> NDArray[np.uint64]:
    ids = rows.values.to_numpy()
    spans = pairwise(rows.offsets.to_pylist())
    digests = (hashlib.blake2b(ids[a:b].data, digest_size=8).digest() for a, b in spans)
    return np.frombuffer(b"".join(digests), np.uint64)
