"""Files of rows with images, read as a job with a vision-language model reads them."""

import base64
import io

import numpy as np
import PIL.Image

from support.training import local_run
from tunewright_trainer.data.formats.chunks import SampleReader
from tunewright_trainer.data.formats.row_images import ImageOptions, column_named
from tunewright_trainer.data.formats.row_kind import CONVERSATIONS
from tunewright_trainer.data.sources.listing import list_files

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def png(colour, kind="PNG"):
    PIL.Image.new("RGB", (8, 6), COLOURS[colour]).save(sink := io.BytesIO(), kind)
    return sink.getvalue()


def encoded(colour):
    return base64.b64encode(png(colour)).decode()


def with_files(folder):
    """red.png, and so on, also in scans/."""
    (folder / "scans").mkdir(parents=True, exist_ok=True)
    for colour in COLOURS:
        (folder / f"{colour}.png").write_bytes(png(colour))
        (folder / "scans" / f"{colour}.png").write_bytes(png(colour))
    return folder


def run_of(folder, rows, file="train.jsonl", **data):
    return local_run(folder, {"name": "org/model"}, rows, data, file=file)


def reader_of(run, taken_by="model", row_kind=CONVERSATIONS):
    data = run.spec.data
    options = ImageOptions.of(run, data.train, taken_by, column_named(run, data.train))
    listing = list_files(data.train, "train", run)
    return SampleReader(data, data.train, listing, row_kind=row_kind, images=options)


def samples(run, **how):
    reader = reader_of(run, **how)
    return [row.sample for chunk in reader.chunks(reader.first().layout) for row in chunk.entries]


def shown(sample):
    """Its messages, with each image as its colour in brackets; or why the row is dropped."""
    if isinstance(sample, Exception):
        return str(sample)
    text = " | ".join(message["content"] for message in sample.messages)
    for label, image in sample.images.items():
        pixel = tuple(np.asarray(image.decoded())[0, 0].tolist())
        text = text.replace(label, f"({next(n for n, own in COLOURS.items() if own == pixel)})")
    return text


def read(folder, rows, **settings):
    return list(map(shown, samples(run_of(folder, rows, **settings))))


def asking(*images, column="image"):
    return [{"prompt": "Q", "completion": "A", column: each} for each in images]
