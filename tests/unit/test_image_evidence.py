"""Which rows with images count as seen, and which belong together."""

import numpy as np
import pytest

from support.image_rows import reader_of, run_of, samples, with_files
from tunewright_trainer.data.image_groups import main_images
from tunewright_trainer.data.prompt_hashes import among, hashes_of, keys_of, turn_hashes


def chat(images, *said):
    turns = [{"role": ("user", "assistant")[n % 2], "content": s} for n, s in enumerate(said)]
    return {"messages": turns, "images": [f"{each}.png" for each in images.split()]}


def cells(image, template):
    row = {"Q": "Is it paid?", "A": "yes", "image": f"{image}.png"}
    return row, {"promptTemplate": template, "columns": {"completion": "A"}}


ASKED = chat("red", "<image>Is it paid?", "yes"), {}
LATER = chat("red", "<image>Hello", "Hi", "Is it paid?", "yes"), {}
SECOND = chat("blue red", "<image>Hello", "Hi", "<image>Is it paid?", "yes"), {}


@pytest.mark.parametrize(
    ("trained", "tested", "is_seen"),
    [
        (ASKED, (chat("red", "is it paid? <image>", "yes"), {}), True),
        (LATER, ASKED, True),
        (ASKED, LATER, True),
        (SECOND, ASKED, True),
        (cells("red", "Question: {Q}"), cells("red", "Say: {Q} Thanks."), True),
        (cells("red", "Look at {image} and say: {Q}"), ASKED, True),
        (ASKED, (chat("green", "<image>Is it paid?", "yes"), {}), False),
        (ASKED, (chat("red", "<image>Is it signed?", "yes"), {}), False),
        (LATER, (chat("green", "<image>Hello", "Hi", "Is it paid?", "yes"), {}), False),
        (cells("red", "Question: {Q}"), cells("green", "Say: {Q}"), False),
    ],
)
def test_a_row_is_seen_if_its_question_was_asked_of_its_pixels(tmp_path, trained, tested, is_seen):
    def read(row, data):
        run = run_of(with_files(tmp_path), [row], **data)
        return *samples(run), reader_of(run).first().layout

    seen = hashes_of([np.array(list(turn_hashes(*read(*trained))), np.uint64)])
    assert among([keys_of(*read(*tested))], seen).tolist() == [is_seen]


@pytest.mark.parametrize("questions", [1, 4])
@pytest.mark.parametrize("beside", ["form", "form {kind}", "crop {row}"])
def test_a_row_goes_by_its_scan(beside, questions):
    scans = [f"scan {n}" for n in range(50) for _ in range(questions)]
    rows = [[beside.format(kind=n % 3, row=n), scan] for n, scan in enumerate(scans)]
    found = main_images(rows)
    assert len(set(found)) == len(set(zip(found, scans, strict=True))) == 50


def test_the_order_of_images_makes_no_other_group():
    assert main_images(["ab", "ba", "", "c"]) == ["a", "a", None, "c"]
