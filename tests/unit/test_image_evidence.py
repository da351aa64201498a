"""Which rows with images count as seen, and which belong together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from support.image_rows import reader_of, run_of, samples, with_files
from tunewright_trainer.data.image_groups import image_groups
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


@pytest.mark.parametrize(("scans", "questions"), [(50, 1), (50, 4), (2, 20), (8, 20)])
@pytest.mark.parametrize("beside", ["form", "crop {row}", "form, crop {row}"])
def test_a_row_goes_by_its_scan(beside, scans, questions):
    own = [f"scan {n}" for n in range(scans) for _ in range(questions)]
    found = image_groups([[*beside.format(row=n).split(", "), each] for n, each in enumerate(own)])
    assert len(set(found)) == len(set(zip(found, own, strict=True))) == scans


@given(st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=3), min_size=1, max_size=12))
def test_groups_are_the_connected_components_of_shared_images(rows):
    _, meant = connected_components(np.array([[len({*a} & {*b}) for a in rows] for b in rows]))
    found = image_groups(rows, common=())
    assert len(set(found)) == len(set(meant)) == len(set(zip(found, meant, strict=True)))
