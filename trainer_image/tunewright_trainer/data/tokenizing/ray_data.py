"""Tokenizes a large source on all the cluster's cores.

One task reads, as only a reader from the top knows lines and can keep to a limit. It runs beside
the driver, where anything downloaded already is. Chunks travel pickled, so that Ray Data never
guesses a type, and come back in order. The driver tokenizes those with images, as only it has the
model's processor, and the reader has done most of their work in decoding them.
"""

import os
import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import ray
import ray.data

from tunewright_trainer.data.formats.chunks import Chunk, SampleReader
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.data.image_file import has_images
from tunewright_trainer.errors import JobError
from tunewright_trainer.runtime import nodes
from tunewright_trainer.runtime.bootstrap import unpickled
from tunewright_trainer.runtime.garbage_collection import rare_collections
from tunewright_trainer.runtime.ray_data import NO_RETRY, as_block, dataset_of, items_of

if TYPE_CHECKING:  # the reading task is spared transformers
    from tunewright_trainer.data.rendering.renderer import Renderer
    from tunewright_trainer.data.tokenizing.chunk import Encode, TokenizedChunk

_MAX_ACTORS = 16
"""About as many as one reader can feed."""
_ACTOR_MEMORY = 1 << 30


def on_ray_data(
    encode: "Encode", renderer: "Renderer", reader: SampleReader, layout: Layout
) -> Iterator["TokenizedChunk"]:
    start = dataset_of([(reader, layout)])
    start.context.execution_options.preserve_order = True
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    cores = nodes.total("CPU")
    actors = max(1, int(min(cores, nodes.total("memory") / _ACTOR_MEMORY, _MAX_ACTORS)))
    # Ray Data would retry for ever when memory runs out, and has no other way to turn that off.
    tokenized = start.map_batches(
        _read, batch_format="pyarrow", num_cpus=0, label_selector=here, max_retries=0
    ).map_batches(
        _Tokenize,
        fn_constructor_args=[pickle.dumps((encode, renderer))],
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=min(1, cores),
        **NO_RETRY,
    )
    refusal = None
    # To the end even after an error, so that Ray Data's threads are done before Ray may stop.
    for block in tokenized.iter_batches(batch_size=None, batch_format="pyarrow"):
        for item in items_of(block):
            if isinstance(item, Chunk):
                item = _tokenized(encode, renderer, item)
            if isinstance(item, JobError):
                refusal = refusal or item
            else:
                yield item
    if refusal:
        raise refusal


def _read(block: pa.Table) -> Iterator[pa.Table]:
    [(reader, layout)] = items_of(block)
    try:
        yield from map(as_block, reader.chunks(layout))
    except JobError as error:  # as data, so that it keeps its reason and is not retried
        yield as_block(error)


class _Tokenize:
    def __init__(self, pickled: bytes) -> None:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # an actor has one core
        self._encode, self._renderer = unpickled(pickled)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for item in items_of(block):
            is_left = isinstance(item, JobError) or has_images(e.sample for e in item.entries)
            yield as_block(item if is_left else _tokenized(self._encode, self._renderer, item))


def _tokenized(encode: "Encode", renderer: "Renderer", chunk: Chunk) -> "TokenizedChunk | JobError":
    from tunewright_trainer.data.tokenizing.chunk import tokenize

    try:
        with rare_collections():
            return tokenize(encode, renderer, chunk)
    except JobError as error:
        return error
