"""Rows with images through whole jobs: from a bucket, to an endpoint, and when an image changes."""

import base64
import gzip
import io
import json

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from support import inference
from support.endpoint import chat_server
from support.image_rows import asking, png, read, run_of, shown, with_files
from support.judging import judge
from support.manifests import jsonl
from support.scoring import ended
from support.tables import as_csv, as_parquet
from support.training import local_run, path_of, read_jsonl, start, train
from support.vision import file_of, picture, save_vision_model
from tunewright.main import app
from tunewright_api.status import Upstream
from tunewright_trainer.data.fingerprints import input_fingerprints, pin_inputs
from tunewright_trainer.data.formats.row_kind import CONVERSATIONS
from tunewright_trainer.data.prepare import DataPreparation
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.plan import InferencePlan
from tunewright_trainer.models.pretrained import Pretrained
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("llava"), "llava")


@pytest.fixture
def folder(tmp_path):
    return with_files(tmp_path)


@pytest.mark.slow
def test_unusable_images_are_counted_and_a_changed_one_stops_the_run(folder, vision_model):
    (folder / "broken.png").write_bytes(b"")
    rows = asking(*["red.png", "blue.png", None] * 10, "gone.png", "broken.png", "../red.png")
    (folder / "test.jsonl").write_text(jsonl(asking("green.png", "gone.png")))
    data = {"evalFraction": 0, "test": {"uri": "test.jsonl"}}
    sections = {"training": {"maxSteps": 1}, "evaluation": {"metrics": ["exactMatch"]}}
    task = start(run := local_run(folder, vision_model, rows, data, **sections))
    assert (task.data.summary.train_rows, task.data.summary.dropped_rows) == (30, 4)
    assert task.data.unusable_rows == {"test": 1}
    reasons = {
        each["line"]: each["reason"] for each in read_jsonl(path_of(task, "data/issues.jsonl"))
    }
    assert reasons[31] == f'the image "gone.png" is not in {folder}'
    train(task)
    (folder / "green.png").write_bytes(png("red"))
    with pytest.raises(JobError, match=r"An image of test\.jsonl has changed") as changed:
        start(run)
    assert changed.value.failure.reason == "InputChanged"


@pytest.mark.slow
def test_inference_reads_the_column_of_images_that_was_trained_on(folder, vision_model):
    data = {"columns": {"images": "Scan"}, "evalFraction": 0}
    task = start(local_run(folder, vision_model, asking("red.png", column="Scan"), data))

    def question(name, row, **data):
        run = inference.inference_run(with_files(folder / name), vision_model, [row], data)
        plan = InferencePlan.of(run, RunDirectory.claim(run), trained=task.data.prompts)
        return shown(plan.chunk(0).inputs()[0].sample)

    assert question("a", {"prompt": "Q", "scan": "blue.png"}) == "(blue)Q | ."
    with pytest.raises(JobError, match=r"are to be in Scan.*data\.ignoreColumns"):
        question("b", {"prompt": "Q", "Photo": "blue.png"})
    assert question("c", {"prompt": "Q"}, ignoreColumns=["Scan"]) == "Q | ."


@pytest.mark.slow
def test_images_that_the_model_would_not_be_shown_are_told_of(folder, vision_model):
    def started(name, rows, **data):
        (with_files(folder / name) / "t.jsonl").write_text(jsonl(asking("red.png", column="Photo")))
        return start(local_run(folder / name, vision_model, rows, {"evalFraction": 0} | data))

    def asked(name, row, **data):
        run = inference.inference_run(with_files(folder / name), vision_model, [row] * 2, data)
        return InferencePlan.of(run, RunDirectory.claim(run), trained=trained)

    [warning] = started("a", asking("red.png", column="Scan")).data.warnings
    assert '"Scan" holds images' in warning.message
    with pytest.raises(JobError, match=r'"Photo" holds images.*data\.test\.columns\.images'):
        started("b", asking("red.png"), test={"uri": "t.jsonl"})
    with pytest.raises(JobError, match="no row has an image"):
        started("c", asking("", column="Scan"), columns={"images": "Scan"})
    trained, row = started("d", asking("red.png")).data.prompts, {"prompt": "Q", "Photo": "red.png"}
    with pytest.raises(JobError, match='"Photo" holds images'):
        asked("e", row)
    assert not asked("f", row, ignoreColumns=["Photo"]).warnings
    with pytest.raises(JobError, match="did you mean Photo"):
        asked("g", row, input={"uri": "in.jsonl", "limit": 1}, columns={"images": "Photos"})


@pytest.mark.parametrize(
    ("column", "data", "saved"),
    [
        ("Scan", {"columns": {"images": "Scan"}}, str.encode),
        ("Image", {}, str.encode),
        ("image", {}, lambda text: text.encode("utf-16")),
        ("image", {}, lambda text: gzip.compress(text.encode())),
    ],
)
def test_a_changed_image_is_noticed_in_a_file_that_begins_with_text(folder, column, data, saved):
    rows = [{"prompt": "Q", "completion": "A"}] * 30 + asking("red.png", column=column)
    pinned = input_fingerprints(run := run_of(folder, saved(jsonl(rows)), **data))
    (folder / "red.png").write_bytes(png("blue"))
    assert input_fingerprints(run) != pinned


def test_a_changed_image_is_noticed_in_json_text_within_parquet(folder):
    def chat(content):
        turns = [{"role": "user", "content": content}, {"role": "assistant", "content": "A"}]
        return {"messages": json.dumps(turns)}

    last = [{"type": "text", "text": "Q"}, {"type": "image_url", "image_url": {"url": "red.png"}}]
    content = io.BytesIO()
    rows = [*(chat(f"The image of {number}?") for number in range(300)), chat(last)]
    pq.write_table(pa.Table.from_pylist(rows), content, compression="gzip", write_statistics=False)
    pinned = input_fingerprints(run := run_of(folder, content.getvalue(), "train.parquet"))
    (folder / "red.png").write_bytes(png("blue"))
    assert input_fingerprints(run) != pinned


def test_images_that_were_all_missing_are_changed_input_once_they_are_there(folder):
    run = run_of(folder, jsonl(asking("late.png", None)).encode())
    pin_inputs(run, directory := RunDirectory.claim(run), begun=False)
    pin_inputs(run, directory, begun=True)
    (folder / "late.png").write_bytes(png("red"))
    with pytest.raises(JobError, match=r"An image of .* has changed"):
        pin_inputs(run, directory, begun=True)
    directory.pin("inputsWithImages", None)  # as a release stored it that read no images
    pin_inputs(run, directory, begun=True)


def test_a_text_model_answers_rows_with_images_only_if_they_are_ignored(folder, tiny_model):
    rows = [{"prompt": "Q", "image": "red.png"}]
    with pytest.raises(JobError, match=r"holds images.*data\.ignoreColumns"):
        inference.plan_of(inference.inference_run(folder, tiny_model, rows))
    run = inference.inference_run(
        with_files(folder / "b"), tiny_model, rows, {"ignoreColumns": ["image"]}
    )
    assert inference.column(inference.read(inference.answer(run)), "image") == ["red.png"]


@pytest.mark.slow
def test_a_bucket_gives_images_below_the_root_and_their_versions_unread(tmp_path, s3, monkeypatch):
    def put(name, content):
        Location.at(f"{s3}/images/{name}", tmp_path, tmp_path).write(content)

    put("scans/a b/red.png", png("red")), put("red.png", png("red"))
    names = ["a b\\red.png", f"{s3}/images/scans/a b/red.png", "gone.png", "a b", "../red.png"]
    rows = asking(*names, f"{s3}/images/red.png", f"{s3}/images/scans/../red.png", "/red.png")
    root = {"images": {"root": f"{s3}/images/scans"}}
    found = read(tmp_path, rows, **root)
    assert found[:2] == ["(red)Q | A"] * 2
    assert all("is not in s3://" in each for each in found[2:4])
    assert all("is outside" in each for each in found[4:])

    monkeypatch.delattr(Location, "sha256"), monkeypatch.delattr(Location, "read")
    pinned = input_fingerprints(run := run_of(tmp_path, rows, **root))
    put("scans/a b/red.png", png("blue"))
    assert input_fingerprints(run) != pinned
    put("scans/a b/red.png", png("red"))
    assert input_fingerprints(run) == pinned


def asked(folder, rows, **settings):
    """The output's URI, and each request's content."""
    with chat_server(lambda _: "Taught.") as server:
        model = {"endpoint": server.endpoint(concurrency=1)}
        run = inference.inference_run(folder, model, rows, **settings)
        report = ended(run.replace(without_ray=True))
    assert report.succeeded, report.failure
    return report.results.output_uri, [body["messages"][0]["content"] for body in server.requests]


def sent(part):
    header, _, content = part["image_url"]["url"].partition(",")
    image = PIL.Image.open(io.BytesIO(base64.b64decode(content)))
    assert header == f"data:{image.get_format_mimetype()};base64"
    return image


def test_an_endpoint_is_sent_files_upright_and_urls_as_they_are(folder):
    (exif := PIL.Image.Exif()).update({0x0112: 6, 0x010F: "A camera"})
    (folder / "photo.jpg").write_bytes(file_of(picture(size=(128, 32)), "JPEG", exif=exif))
    url = "https://cdn.example.com/a.png"
    rows = [{"prompt": "Q", "image": each} for each in ("red.png", "photo.jpg", url)]
    _, (red, photo, linked) = asked(folder, rows, data={"images": {"maxPixels": 1024}})
    assert (sent(red[0]).getpixel((0, 0)), red[1]) == ((255, 0, 0), {"type": "text", "text": "Q"})
    assert (sent(photo[0]).size, dict(sent(photo[0]).getexif())) == ((16, 64), {})
    assert linked[0] == {"type": "image_url", "image_url": {"url": url}}


@pytest.mark.slow
def test_a_url_reaches_the_judge_and_does_not_count_against_a_local_baseline(folder, vision_model):
    urls = [f"https://cdn.example.com/{n}.png" for n in range(15)]
    rows = [{"prompt": "Q", "truth": "1", "image": url} for url in urls]
    rows += [{"prompt": f"R{n}", "truth": "2"} for n in range(16)]
    earlier = local_run(folder, vision_model, asking("red.png"), {"evalFraction": 0})
    trained = train(start(earlier))[0].model_uri
    evaluation = {"metrics": ["exactMatch"], "baseline": {"uri": trained}}
    evaluation["require"] = [{"metric": "exactMatch", "beatsBaseline": True}]
    with chat_server(lambda _: "1") as server, chat_server(lambda _: "Yes.") as judging:
        run = inference.inference_run(
            folder,
            {"endpoint": server.endpoint()},
            rows,
            {"columns": {"reference": "truth"}},
            {"jsonSchema": {"enum": [1]}},
            evaluation=evaluation | {"judges": [judge(judging)]},
        )
        assert ended(run.replace(without_ray=True)).results.verdict.outcome == "Inconclusive"
    contents = [body["messages"][-1]["content"] for body in judging.requests]
    sent = {each[1]["image_url"]["url"] for each in contents if "Expected: 1" in str(each)}
    assert sent == set(urls)


SLOT = [{"type": "text", "text": "Q"}, {"type": "image"}]
REFERENCE = {"role": "assistant", "content": "A"}


@pytest.mark.parametrize(
    ("file", "rows", "data", "output"),
    [
        ("in.csv", as_csv([{"prompt": "Q<image>", "Scan": "red.png"}]), {"images": "Scan"}, "csv"),
        ("metadata.csv", as_csv([{"prompt": "Q<image>", "file_name": "red.png"}]), {}, "parquet"),
        ("in.parquet", as_parquet([{"prompt": "Q<image>", "image": png("red")}]), {}, "jsonl"),
        (
            "in.jsonl",
            [{"messages": [{"role": "user", "content": SLOT}, REFERENCE], "images": ["red.png"]}],
            {},
            "parquet",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_student_sees_the_images_that_its_teacher_saw(
    folder, vision_model, file, rows, data, output
):
    uri, _ = asked(folder, rows, file=file, data={"columns": data}, output={"format": output})
    run = local_run(folder / "student", vision_model, [], {"train": {"uri": uri}})
    run = run.replace(upstream=Upstream(predictions_uri=uri))
    model = Pretrained.of(vision_model, "model")
    preparation = DataPreparation.of(run, run.spec.data, model, {}, row_kind=CONVERSATIONS)
    assert list(map(shown, preparation.readers["train"].first().samples())) == ["Q(red) | Taught."]
    pinned = input_fingerprints(run)
    (folder / "red.png").write_bytes(png("blue"))
    assert (input_fingerprints(run) == pinned) == (file == "in.parquet")


@pytest.mark.slow
def test_init_and_run_find_images_from_the_manifest_and_a_changed_one_is_a_new_run(
    folder, vision_model, monkeypatch
):
    def command(*words):
        done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    def run():
        listing = command("run", "-f", file, "--workdir", folder / "work", "-o", "json")
        return json.loads(listing)["items"][0]["status"]

    rows = [{"Question": f"Q{n}", "Answer": "A", "Scan": "red.png"} for n in range(4)]
    (folder / "rows.csv").write_bytes(as_csv(rows))
    command("init", folder / "rows.csv", "--model", vision_model, "-o", file := folder / "a.yaml")
    file.write_text(file.read_text().replace("  data:\n", "  data:\n    images: {root: scans}\n"))
    (folder / "red.png").unlink()
    monkeypatch.chdir(folder.parent)
    first = run()
    assert first["data"]["droppedRows"] == 0
    (folder / "scans/blue.png").write_bytes(png("green"))
    assert run()["runUri"] == first["runUri"]
    (folder / "scans/red.png").write_bytes(png("green"))
    assert run()["runUri"] != first["runUri"]
