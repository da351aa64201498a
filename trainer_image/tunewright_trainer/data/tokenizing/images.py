"""Stores the images of a source's rows, and beside its tokens a table of which row has which.

So the tokens' file is the same with and without images, whichever row is the first to have one.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from tunewright_trainer.data.examples import IMAGE_SCHEMA
from tunewright_trainer.data.image_file import ImageWriter
from tunewright_trainer.data.rendering.images import ImageRenderer
from tunewright_trainer.data.rendering.renderer import Renderer
from tunewright_trainer.data.tokenizing.chunk import TokenizedChunk
from tunewright_trainer.data.tokenizing.origins import TracedRows


def storing_images(
    chunks: Iterable[TokenizedChunk], renderer: Renderer, files: ImageWriter, path: Path
) -> Iterator[TokenizedChunk]:
    table, start = None, 0
    with ExitStack() as stack:
        for chunk in chunks:
            uses = [
                (row, sequence, image)
                for row, own in enumerate(chunk.images, start)
                for sequence, images in enumerate(own)
                for image in images
            ]
            if uses:
                assert isinstance(renderer, ImageRenderer)
                records = files.add(image for *_, image in uses)
                lines = [
                    record | {"row": row, "sequence": sequence} | renderer.cost(image)._asdict()
                    for record, (row, sequence, image) in zip(records, uses, strict=True)
                ]
                table = table or stack.enter_context(pa.ipc.new_file(str(path), IMAGE_SCHEMA))
                table.write_table(pa.Table.from_pylist(lines, IMAGE_SCHEMA))
            start += len(chunk.batch)
            yield chunk


def count_images(sets: dict[str, TracedRows]) -> dict[str, int]:
    """The fields of a `DataSummary`."""
    lines = {role: each.rows.image_lines() for role, each in sets.items()}
    every = (
        line
        for some in lines.values()
        for part in some.to_batches(4096)
        for line in part.to_pylist()
    )
    is_scaled = {each["digest"]: math.prod(each["size"]) > each["pixels"] for each in every}
    tokens = sum(
        int(lines[r]["tokens"].to_numpy().sum()) for r in lines if r not in ("eval", "test")
    )
    counts = {"images": len(is_scaled), "scaled_images": sum(is_scaled.values())}
    return counts | {"image_tokens": tokens} if is_scaled else {}
