"""The shapes in which rows give their images."""

import json
import pickle
import unicodedata

import numpy as np
import PIL.Image
import pytest

from support.image_rows import (
    asking,
    encoded,
    png,
    read,
    reader_of,
    run_of,
    samples,
    shown,
    with_files,
)
from support.tables import as_csv, as_parquet
from support.vision import file_of
from tunewright_trainer.data.formats.guessing import propose
from tunewright_trainer.data.formats.row_kind import RowKind
from tunewright_trainer.data.issues import RowLocation
from tunewright_trainer.errors import JobError
from tunewright_trainer.models import images

DATA_URL = f"data:image/png;base64,{encoded('red')}"
QUESTION, SLOT = {"type": "text", "text": "Q"}, {"type": "image"}


@pytest.fixture
def folder(tmp_path):
    return with_files(tmp_path)


def chat(content, answer="A", **columns):
    said = [{"role": "user", "content": content}, {"role": "assistant", "content": answer}]
    return {"messages": said, **columns}


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}},
        {"type": "image_url", "image_url": "red.png"},
        {"type": "image_url", "value": "red.png"},
        {"type": "input_image", "image_url": DATA_URL},
        {"type": "image", "source": {"type": "base64", "data": encoded("red")}},
        {"type": "image", "source": {"type": "url", "url": "scans/red.png"}},
        {"type": "image", "image": "red.png", "text": None},
        {"type": "image", "path": "./red.png"},
        {"type": "image", "base64": encoded("red")},
        {"image": "red.png"},
        {"image": {"format": "png", "source": {"bytes": encoded("red")}}},
        {"image": {"format": "png", "source": {"s3Location": {"uri": "red.png"}}}},
        {"inlineData": {"mimeType": "image/png", "data": encoded("red")}},
        {"file_data": {"mime_type": "image/png", "file_uri": "red.png"}},
    ],
    ids=lambda part: json.dumps(part)[:50],
)
def test_each_providers_part_is_an_image_in_its_place(folder, part):
    rows = [chat("Text"), chat([QUESTION, part, QUESTION])]
    assert read(folder, rows) == ["Text | A", "Q(red)Q | A"]
    table = as_csv([{"messages": json.dumps(row["messages"])} for row in rows])
    assert read(folder, table, file="rows.csv") == ["Text | A", "Q(red)Q | A"]


def test_geminis_contents_and_a_logged_request(folder):
    parts = [{"fileData": {"mimeType": "image/png", "fileUri": "blue.png"}}, {"text": "Q"}]
    contents = [{"parts": parts}, {"role": "model", "parts": [{"text": "A"}]}]
    assert read(folder, [{"contents": contents}]) == ["(blue)Q | A"]
    logged = {"request": {"contents": contents[:1]}, "response": contents[1]}
    assert read(folder, [logged]) == ["(blue)Q | A"]


def test_the_columns_images_fill_the_placeholders_or_precede_the_question(folder):
    two, turns = ["red.png", "blue.png"], [{"from": "human", "value": "<image>\nQ"}]
    rows = [
        chat([SLOT, QUESTION, SLOT], images=two),
        chat([SLOT | {"index": 1}, SLOT | {"index": 0}], images=two),
        chat("<image> or <image>?", images=two),
        chat("Q", images=two),
        chat("Q", images=[]),
        chat("Q"),
        chat([SLOT, {"type": "text", "text": "<image>"}], images=two[:1]),
        chat("<image>", "Write <image>.", images=two[:1]),
        {"messages": [*turns, {"from": "gpt", "value": "A"}], "image": "scans/green.png"},
    ]
    assert read(folder, rows) == [
        "(red)Q(blue) | A",
        "(blue)(red) | A",
        "(red) or (blue)? | A",
        "(red)(blue)Q | A",
        "Q | A",
        "Q | A",
        "(red)<image> | A",
        "(red) | Write <image>.",
        "(green)\nQ | A",
    ]


def test_placeholders_and_images_that_differ_in_number_name_their_row(folder):
    rows = [
        chat("<image><image>", images=["red.png"]),
        chat("<image>", images=["red.png", "blue.png"]),
        chat("<image>"),
        chat([SLOT], images=[]),
        chat([{"type": "image", "image": "red.png"}], images=["blue.png"]),
    ]
    counts = [(2, 1), (1, 2), (1, 0), (1, 0), (0, 1)]
    expected = [f"the row has {a} image placeholder(s) and {b} image(s)" for a, b in counts]
    assert read(folder, rows) == expected


def test_only_the_user_can_show_an_image(folder):
    part = {"type": "image", "image": "red.png"}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [part]}
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]}
    asked, answer = chat("Q")["messages"]
    rows = [
        chat("Q", [part]),
        chat("Q", "<image>", images=["red.png"]),
        {"messages": [{"role": "system", "content": [part]}, asked, answer]},
        {"messages": [asked, call, {"role": "user", "content": [result]}, answer]},
    ]
    for found, role in zip(read(folder, rows), ["assistant"] * 2 + ["system", "tool"], strict=True):
        assert found.startswith(f"a message of the {role} has an image")


@pytest.mark.parametrize(
    "cell",
    [
        '["scans/red.png", "blue.png"]',
        '["scans\\\\red.png", "scans\\\\blue.png"]',
        '["scans\\red.png", "scans\\blue.png"]',
        "['scans\\\\red.png', 'blue.png']",
        "['red.png'\n 'blue.png']",
        "[red.png, blue.png]",
        ".\\scans\\red.png; blue.png;",
        " red.png,blue.png ",
        "red.png\r\nblue.png",
        f'["{DATA_URL}", "{encoded("blue")}"]',
    ],
    ids=lambda cell: cell[:40],
)
def test_a_spreadsheets_cell_lists_file_names(folder, cell):
    table = as_csv(asking(cell, "", "green.png", column="Scan"))
    found = read(folder, table, file="rows.csv", columns={"images": "scan"})
    assert found == ["(red)(blue)Q | A", "Q | A", "(green)Q | A"]


@pytest.mark.parametrize(("stored", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_name_is_found_in_either_normal_form(folder, stored, written):
    (folder / unicodedata.normalize(stored, "reçu, 1.png")).write_bytes(png("red"))
    assert read(folder, asking(unicodedata.normalize(written, "reçu, 1.png"))) == ["(red)Q | A"]


@pytest.mark.parametrize(
    "cell",
    [
        png("red"),
        [png("red", "TIFF")],
        {"bytes": png("red"), "path": "absent.png"},
        [{"bytes": None, "path": "red.png"}],
    ],
    ids=["bytes", "a list", "a struct", "a path"],
)
def test_parquet_holds_the_file_or_its_path(folder, cell):
    found = read(folder, as_parquet(asking(cell, None)), file="rows.parquet")
    assert found == ["(red)Q | A", "Q | A"]


def test_an_image_folder_has_its_rows_in_a_metadata_file(folder):
    (folder / "scans/metadata.csv").write_bytes(as_csv([{"file_name": "red.png", "text": "Red."}]))
    source = {"train": {"uri": str(folder / "scans")}}
    with pytest.raises(JobError, match=r'promptTemplate such as "{file_name}Describe'):
        read(folder, [], **source)
    listing = reader_of(run_of(folder, [], **source)).listing
    proposed = propose(source["train"], listing, [], [])
    assert proposed.has_images
    assert read(folder, [], **proposed.data) == ["(red)Describe this image. | Red."]


def test_a_template_places_a_column_of_a_usual_name(folder):
    table = as_csv([{"file_name": "red.png", "text": "Red."}])
    data = {"columns": {"completion": "text"}, "promptTemplate": "{file_name}Describe it."}
    assert read(folder, table, file="metadata.csv", **data) == ["(red)Describe it. | Red."]
    data = {"columns": {"completion": "completion"}, "promptTemplate": "{prompt} {Image}"}
    assert read(folder, asking("red.png"), **data) == ["Q (red) | A"]
    assert read(folder, asking("nginx"), **data) == ["Q nginx | A"]
    assert shown(*samples(run_of(folder, asking("a.png"), **data), taken_by=None)) == "Q a.png | A"


def test_ollamas_images_are_in_their_message_and_a_repeated_column_counts_once(folder):
    (ollamas := chat("Q"))["messages"][0]["images"] = [encoded("red"), "blue.png"]
    assert read(folder, [ollamas]) == ["(red)(blue)Q | A"]
    assert read(folder, [chat("Q", image="red.png", images=["red.png"])]) == ["(red)Q | A"]


def test_init_finds_a_column_of_images_under_any_name(folder):
    rows = [{"Scan": "red.png", "Question": "Q", "Answer": "yes"}] * 30
    listing = reader_of(run := run_of(folder, as_csv(rows), "rows.csv")).listing
    proposed = propose({"uri": run.spec.data.train.uri}, listing, [], [])
    columns = {"prompt": "Question", "completion": "Answer", "images": "Scan"}
    assert (proposed.objective, proposed.data["columns"]) == ("sft", columns)
    (folder / "red.png").unlink()
    assert not propose({"uri": run.spec.data.train.uri}, listing, [], []).has_images


def test_both_answers_of_a_pair_have_the_image(folder):
    asked = [{"role": "user", "content": [QUESTION, SLOT]}]
    good, bad = ([{"role": "assistant", "content": [QUESTION | {"text": t}]}] for t in "AB")
    rows = [
        {"prompt": asked, "chosen": good, "rejected": bad, "images": ["red.png"]},
        {"prompt": "Q<image>", "chosen": "A", "rejected": "B", "images": ["red.png"]},
    ]
    for pair in samples(run_of(folder, rows), row_kind=RowKind("dpo", pairs=True)):
        assert (shown(pair), shown(pair.rejected)) == ("Q(red) | A", "Q(red) | B")


@pytest.mark.parametrize("taken_by", [None, "model"])
def test_text_that_only_looks_like_images_stays_text(folder, taken_by):
    label, answer = f"[image {'0' * 32}]", '{"type": "image", "url": "red.png"}'
    rows = [
        {"prompt": f"<image> {label}", "completion": answer, "image": cell, "file_name": "red.png"}
        for cell in ("nginx:1.27", "https://example.org/nginx", 3, {"tag": "a"}, ["a"], None)
    ]
    found = samples(run_of(folder, rows), taken_by=taken_by)
    assert list(map(shown, found)) == [f"<image> {label} | {answer}"] * 6
    run = run_of(folder, asking("red.png"), columns={"prompt": "image"})
    assert shown(*samples(run, taken_by=taken_by)) == "red.png | A"


def test_a_text_model_is_not_trained_without_the_images_unless_they_are_ignored(folder):
    rows = asking(*[None] * 30, "red.png")
    with pytest.raises(JobError, match=r'"image" of .* holds images.*data\.ignoreColumns'):
        samples(run_of(folder, rows), taken_by=None)
    found = samples(run_of(folder, rows, ignoreColumns=["Image"]), taken_by=None)
    assert set(map(shown, found)) == {"Q | A"}


def test_a_misspelt_column_is_refused_and_one_that_begins_late_is_not(folder):
    rows = [{"prompt": "Q", "completion": "A"}] * 30 + asking("red.png", column="Scan")
    assert read(folder, rows, columns={"images": "Scan"})[-1] == "(red)Q | A"
    with pytest.raises(JobError, match=r"columns\.images.*did you mean Scan"):
        read(folder, rows[-1:], columns={"images": "Scans"})


def test_an_image_is_upright_and_on_white_and_a_broken_one_costs_only_its_row(folder):
    pixels = np.zeros((2, 3, 4), np.uint8)
    pixels[0, 0] = 255, 0, 0, 255
    (exif := PIL.Image.Exif())[0x0112] = 6  # turn it clockwise to show it
    (folder / "turned.png").write_bytes(file_of(PIL.Image.fromarray(pixels), exif=exif))
    (folder / "cut.png").write_bytes(png("red")[:-30])
    (folder / "page.png").write_text("<html>")
    names = "turned.png", "cut.png", "page.png", "gone.png", "IMG_1", {"file_id": "f"}
    turned, *others = samples(run_of(folder, asking(*names)))
    expected = np.full((3, 2, 3), 255)
    expected[0, 1] = 255, 0, 0
    assert np.array_equal(*(each.decoded() for each in turned.images.values()), expected)
    starts = ['"cut.png" is damaged', '"page.png" is no JPEG', '"gone.png" is not in', '"IMG_1" is']
    assert all(start in str(row) for row, start in zip(others, [*starts, "file_id"], strict=True))


def test_each_image_is_decoded_once_whichever_pass_reads_it(folder, monkeypatch):
    decoded, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda file: decoded.append(file) or decode(file))
    reader = reader_of(run_of(folder, asking(*["red.png"] * 30, *["blue.png", DATA_URL] * 50)))
    [chunk, _] = reader.chunks(reader.first().layout)
    places = {RowLocation(chunk.uri, number, number) for number in (31, 130)}
    (_, first, of_first), (_, last, of_last) = reader.rows_at(places)
    assert len(decoded) == 3
    assert (of_first["image"], shown(first), shown(last)) == (
        "blue.png",
        "(blue)Q | A",
        "(red)Q | A",
    )
    assert of_last["prompt"] == "Q"
    assert shown(pickle.loads(pickle.dumps(last))) == "(red)Q | A"


def test_rows_that_are_kept_hold_none_of_their_bytes(folder):
    noise = np.random.default_rng(0).integers(256, size=(60, 100, 100, 3), dtype=np.uint8)
    files = [file_of(PIL.Image.fromarray(each), "BMP") for each in noise]
    reader = reader_of(run_of(folder, as_parquet(asking(*files)), "rows.parquet"))
    uri = reader.first().uri
    kept = list(reader.rows_at({RowLocation(uri, n, None) for n in range(1, 61)}))
    assert len(pickle.dumps((reader, kept))) < 0.03 * sum(map(len, files))
    assert [image.read() for _, chat, _ in kept for image in chat.images.values()] == files


def test_images_are_fetched_only_a_few_rows_ahead(folder):
    file, taken = reader_of(run_of(folder, asking("red.png"))).first(), []
    rows = (taken.append(n) or (n, file.top[0]) for n in range(1, 1000))
    leads = [file.sample(row.cells) and len(taken) - number for number, row in file.ahead(rows)]
    assert 8 <= max(leads) <= 64
