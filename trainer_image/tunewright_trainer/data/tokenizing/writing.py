"""Writes a source's tokens to a file, and remembers where each row came from."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import compress, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from tunewright_api.status import JobWarning
from tunewright_trainer.data.examples import SCHEMA, SOURCE, Indices, TokenRows
from tunewright_trainer.data.issues import Issue, IssueLog, RowLocation, RowWarnings
from tunewright_trainer.data.prompt_hashes import hash_of
from tunewright_trainer.data.rendering.limits import Limits
from tunewright_trainer.data.rendering.message_format import NO_TOOLS
from tunewright_trainer.data.tokenizing.chunk import TokenizedChunk
from tunewright_trainer.data.tokenizing.origins import TracedRows, places_of, token_hashes
from tunewright_trainer.errors import JobError

_REASONS_SHOWN = 3
_TOOLS_DROPPED = JobWarning.of("ToolsUnsupported", f"Rows with tools are dropped, as {NO_TOOLS}.")


def write_tokens(
    path: Path,
    uri: str,
    chunks: Iterable[TokenizedChunk],
    limits: Limits,
    log: IssueLog,
    warnings: RowWarnings,
) -> TracedRows:
    """Raises if that leaves no row, or if the template cannot write what most rows are about."""
    blocks = BlockConcatenator(limits.length) if limits.concatenate else None
    traces, written, earlier = list[pa.Table](), 0, log.counts.total()
    without_tools: list[RowLocation] = []
    with ExitStack() as stack:
        for batch, origins, issues, found, _ in chunks:
            log.add(issues)
            without_tools += (issue.place for issue in issues if issue.reason == NO_TOOLS)
            warnings.update(found)
            if not batch.num_rows:
                continue
            positions = np.arange(written, written + batch.num_rows)
            if blocks:
                batch, positions = blocks.add(batch)
            if not traces:  # the first rows show which extras there are
                writer = stack.enter_context(pa.ipc.new_file(str(path), batch.schema))
            writer.write_batch(batch)
            written += batch.num_rows
            traces.append(origins.append_column("position", pa.array(positions)))
    if without_tools:
        if len(without_tools) >= sum(map(len, traces)):
            message = f"{len(without_tools):,} row(s) of {uri} have tools, and {NO_TOOLS}."
            raise JobError("DataInvalid", message)
        warnings.add(_TOOLS_DROPPED, without_tools[0], len(without_tools))
    if not traces:
        first = islice(log, earlier, earlier + _REASONS_SHOWN)
        reasons = " ".join(f"{i.place.within_file.capitalize()}: {i.reason}." for i in first)
        count = log.counts.total() - earlier
        raise JobError("DataInvalid", f"None of the {count} row(s) of {uri} can be used. {reasons}")
    if blocks and (left := len(blocks.remainder)):
        reason = f"the last {left} token(s) do not fill a block of {limits.length}"
        if not written:
            raise JobError("DataInvalid", f"In {uri}, {reason}. Lower data.maxLength, or add text.")
        [last] = places_of(traces[-1], [len(traces[-1]) - 1])
        log.add([Issue(last, "dropped", reason)])
    return TracedRows(TokenRows.open(path), pa.concat_tables(traces))


def without_duplicates(chunks: Iterable[TokenizedChunk]) -> Iterator[TokenizedChunk]:
    """For `data.dedupe`: of the rows that give the same tokens, only the first.
    Another label, or other turns to learn, make another row. So do cells that rewards get."""
    seen: set[int] = set()
    for batch, origins, issues, warnings, images in chunks:
        masks = token_hashes(batch["supervised"].cast(pa.list_(pa.int8())))
        keys = origins["tokens"].to_numpy() ^ origins["answer"].to_numpy() ^ masks
        if SOURCE[1] in batch.schema.names:
            rows = batch[SOURCE[1]].to_pylist()
            keys ^= np.array([hash_of(row.encode()) for row in rows], np.uint64)
        is_first = np.ones(len(batch), bool)
        for index, key in enumerate(keys.tolist()):
            is_first[index] = key not in seen
            seen.add(key)
        repeated = dict.fromkeys(places_of(origins, np.flatnonzero(~is_first)))
        issues = [each for each in issues if each.place not in repeated]
        issues += (Issue(place, "duplicate", "an earlier row is the same") for place in repeated)
        yield TokenizedChunk(
            batch.filter(is_first),
            origins.filter(is_first),
            issues,
            warnings,
            list(compress(images, is_first)),
        )


class BlockConcatenator:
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
