"""Writes a source's tokens to a file, and remembers where each row came from."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tunewright_trainer.data.blocks import Blocks
from tunewright_trainer.data.issues import Issue, IssueLog
from tunewright_trainer.data.limits import Limits
from tunewright_trainer.data.tokenizing import Origins, Tokenized
from tunewright_trainer.data.tokens import SCHEMA, Indices
from tunewright_trainer.data.warnings import RowWarnings
from tunewright_trainer.errors import JobError

_REASONS_SHOWN = 3


class Traced(NamedTuple):
    origins: Origins
    positions: Indices
    """Where each of those rows is in the file of tokens."""


def write_tokens(
    path: Path,
    uri: str,
    chunks: Iterable[Tokenized],
    limits: Limits,
    log: IssueLog,
    warnings: RowWarnings,
) -> list[Traced]:
    """Raises if that leaves no row."""
    blocks = Blocks(limits.length) if limits.concatenate else None
    traces, written, earlier = list[Traced](), 0, log.counts.total()
    with pa.ipc.new_file(str(path), SCHEMA) as writer:
        for batch, origins, issues, found in chunks:
            log.add(issues)
            warnings.update(found)
            if not batch.num_rows:
                continue
            positions = np.arange(written, written + batch.num_rows)
            if blocks:
                batch, positions = blocks.add(batch)
            writer.write_batch(batch)
            written += batch.num_rows
            traces.append(Traced(origins, positions))
    if not traces:
        first = islice(log, earlier, earlier + _REASONS_SHOWN)
        reasons = " ".join(f"{i.place.within_file.capitalize()}: {i.reason}." for i in first)
        count = log.counts.total() - earlier
        raise JobError("DataInvalid", f"None of the {count} row(s) of {uri} can be used. {reasons}")
    if blocks and (left := len(blocks.remainder)):
        reason = f"the last {left} token(s) do not fill a block of {limits.length}"
        if not written:
            raise JobError("DataInvalid", f"In {uri}, {reason}. Lower data.maxLength, or add text.")
        log.add([Issue(traces[-1].origins.place(-1), "dropped", reason)])
    return traces
