"""Tokenizes a chunk. It is the same function in the driver's process and on Ray Data."""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tunewright_api.findings import UNKNOWN_TOKENS
from tunewright_api.status import JobWarning
from tunewright_trainer.data.examples import SOURCE, as_batch
from tunewright_trainer.data.formats.cells import UnusableRowError
from tunewright_trainer.data.formats.chunks import Chunk
from tunewright_trainer.data.formats.conversation import Sample
from tunewright_trainer.data.image_file import has_images
from tunewright_trainer.data.issues import Issue, RowLocation, RowWarnings
from tunewright_trainer.data.prompt_hashes import hash_of
from tunewright_trainer.data.rendering import omissions
from tunewright_trainer.data.rendering.renderer import RenderedRow, Renderer
from tunewright_trainer.data.rendering.template_text import reads
from tunewright_trainer.data.tokenizing.origins import origins_of, places_of, token_hashes
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.images import Image
from tunewright_trainer.runtime.garbage_collection import rare_collections

Encode = Callable[[Renderer, list[Sample]], list[RenderedRow | UnusableRowError]]
"""An objective's `encode`."""

_MAX_CHARACTERS = 20
_CHUNKS_AT_ONCE = 3


class TokenizedChunk(NamedTuple):
    """A chunk's token ids, with what was found in its rows."""

    batch: pa.RecordBatch
    origins: pa.Table
    issues: list[Issue]
    warnings: RowWarnings
    images: list[list[tuple[Image, ...]]]
    """Of each sequence of each row. Empty if the chunk has none."""


def tokenize(encode: Encode, renderer: Renderer, chunk: Chunk) -> TokenizedChunk:
    """Raises for a token that the model cannot take."""
    samples = [e.sample for e in chunk.entries if not isinstance(e.sample, UnusableRowError)]
    results, has_any = iter(encode(renderer, samples)), has_images(samples)
    kept, usable, issues = list[RenderedRow](), [], list[Issue]()
    for place, sample, group in chunk.entries:
        if isinstance(sample, UnusableRowError):
            issues.append(Issue(place, "dropped", str(sample)))
        elif isinstance(result := next(results), UnusableRowError):
            issues.append(Issue(place, "dropped", str(result)))
        else:
            issues += _issues_of(result, place, renderer)
            for warning in _warnings_of(result, sample, renderer):
                chunk.warnings.add(warning, place)
            kept.append(result)
            usable.append((place, sample, group, result.keys))
    batch = as_batch([each.sequences for each in kept], [each.extras for each in kept])
    if any(each.source for each in kept):
        columns = [str(place) for place, *_ in usable], [each.source for each in kept]
        for name, column in zip(SOURCE, columns, strict=True):
            batch = batch.append_column(name, pa.array(column, pa.large_string()))
    origins = origins_of(chunk.uri, usable, renderer.format.layout)
    hashes = token_hashes(batch["input_ids"])
    images = [[each.images for each in row.sequences] for row in kept if has_any]
    for number, own in enumerate(images):
        if labels := "".join(image.label for some in own for image in some):
            hashes[number] ^= np.uint64(hash_of(labels.encode()))
    origins = origins.append_column("tokens", pa.array(hashes))
    _ensure_embedded(batch["input_ids"], origins, renderer)
    return TokenizedChunk(batch, origins, issues, chunk.warnings, images)


def in_process(
    encode: Encode, renderer: Renderer, chunks: Iterable[Chunk]
) -> Iterator[TokenizedChunk]:
    """The tokenizer has threads of its own. Further chunks keep them busy while Python works."""
    with rare_collections(), _rare_switches(), ThreadPoolExecutor(_CHUNKS_AT_ONCE) as pool:
        pending = deque[Future[TokenizedChunk]]()
        for chunk in chunks:
            pending.append(pool.submit(tokenize, encode, renderer, chunk))
            if len(pending) > _CHUNKS_AT_ONCE:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


@contextmanager
def _rare_switches() -> Iterator[None]:
    """Chunks that took turns at the GIL would all reach the tokenizer late, and at once."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(0.05)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def _issues_of(row: RenderedRow, place: RowLocation, renderer: Renderer) -> Iterator[Issue]:
    if row.truncated:
        yield Issue(place, "truncated", renderer.truncation_reason)
    if lost := row.unknown_characters[:_MAX_CHARACTERS]:
        reason = f"the unknown token replaces {json.dumps(lost, ensure_ascii=False)}"
        yield Issue(place, UNKNOWN_TOKENS, reason)
    if row.omitted:
        parts = " and the ".join(map(omissions.omitted_part, row.omitted))
        yield Issue(place, "incomplete", f"the chat template drops or changes the {parts}")


def _warnings_of(row: RenderedRow, sample: Sample, renderer: Renderer) -> Iterator[JobWarning]:
    for role in row.omitted:
        is_lost = role == "system" and omissions.drops_system(renderer.message_format({}).template)
        yield omissions.SYSTEM_DROPPED if is_lost else omissions.omitted_message(role)
    for name in () if isinstance(sample, str) else sample.template_args:
        if not reads(renderer.format.chat_template, name):
            yield omissions.ignored_variable(name)
    if row.reasoning_as_text:
        yield omissions.REASONING_AS_TEXT


def _ensure_embedded(rows: pa.ListArray, origins: pa.Table, renderer: Renderer) -> None:
    ids, size = rows.values.to_numpy(), renderer.limits.vocabulary
    if size and len(beyond := np.flatnonzero(ids >= size)):
        row = int(np.searchsorted(rows.offsets.to_numpy(), beyond[0], "right")) - 1
        token, [place] = int(ids[beyond[0]]), places_of(origins, [row])
        raise JobError(
            "ModelUnsupported",
            f"{place} has the token {renderer.tokenizer.convert_ids_to_tokens(token)} "
            f"(id {token}), and the model has embeddings for only {size} tokens. It was added to "
            "the tokenizer alone: call model.resize_token_embeddings(len(tokenizer)) and save the "
            "model again, or remove the token from the tokenizer or the data.",
        )
