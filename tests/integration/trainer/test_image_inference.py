"""BatchInference, scores, the report and chat on rows with images."""

import json
import pickle
import re
import shutil
from base64 import b64decode, b64encode
from io import BytesIO, StringIO
from pathlib import Path

import jsonschema
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from peft import LoraConfig, get_peft_model
from scipy.stats import beta
from transformers import AutoModelForImageTextToText, AutoProcessor, PaliGemmaConfig
from typer.testing import CliRunner

from support.endpoint import chat_server
from support.image_inference import colours, plain_answer, questions
from support.image_rows import shown, with_files
from support.inference import answer, column, inference_run, plan_of, read, work
from support.judging import judge
from support.manifests import jsonl
from support.scoring import ended, gated_run
from support.training import local_run, start
from support.vision import file_of, picture, save_vision_model
from tunewright.commands.app import app
from tunewright.sdk.chat import open_chat
from tunewright.sdk.stored import StoredRun
from tunewright.views.conversation import converse, read_image
from tunewright_trainer.data.formats.layout import Layout
from tunewright_trainer.errors import JobError
from tunewright_trainer.evaluation.baseline_prompts import as_trained
from tunewright_trainer.evaluation.held_out import load_rows
from tunewright_trainer.evaluation.inference_scoring import check_scoring
from tunewright_trainer.export.config import ExportManifest
from tunewright_trainer.inference import staging
from tunewright_trainer.inference.chat import Chat
from tunewright_trainer.inference.output.turns import without_files
from tunewright_trainer.models import vision
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.node_cache import NodeCache

LIMITED = {"images": {"maxPixels": 1024}}
"""The tiny model's processor then makes one tile of an image, and not five."""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("base"), "idefics3")


def plain_answers(model, folder, rows):
    both = AutoModelForImageTextToText.from_pretrained(model), AutoProcessor.from_pretrained(model)
    return [plain_answer(*both, folder, row) for row in rows]


def counting_towers(patch):
    calls, encode = [], vision.encode
    patch.setattr(vision, "encode", lambda *given: calls.append(1) or encode(*given))
    return calls


def test_workers_answer_from_staged_images_and_resume_without_the_tower(
    tmp_path, base, monkeypatch
):
    rows, towers = questions(tmp_path), counting_towers(monkeypatch)
    wanted, lost = plain_answers(base, tmp_path, rows), {"prompt": "So?", "images": ["lost.png"]}
    monkeypatch.setattr(staging, "_CHUNK_IMAGES", 1)
    run = inference_run(tmp_path, base, [*rows, lost], generation={"maxFailedRows": 1})
    with NodeCache(Location.of(run.uri, run)).in_use():
        next(work(plan_of(run)))
        plan = pickle.loads(pickle.dumps(plan_of(run)))
        for file in tmp_path.glob("*.png"):  # as on a pod that has only the run directory
            file.unlink()
        list(work(plan))
    found = read(plan.parts.folder.path)
    assert (column(found), wanted[0] != wanted[1]) == ([*wanted, None], True)
    assert column(found, "images") == column([*rows, lost], "images")
    assert "lost.png" in found[-1]["error"]
    assert len(towers) == 3


@pytest.mark.slow
@pytest.mark.parametrize("acceleration", ["auto", "none"])
def test_answers_about_images_keep_to_a_schema(tmp_path, base, acceleration):
    schema = {"type": "array", "items": {"enum": [1, 2]}, "minItems": 2, "maxItems": 2}
    generation, compute = {"jsonSchema": schema, "maxNewTokens": 20}, {"acceleration": acceleration}
    run = inference_run(tmp_path, base, questions(tmp_path), None, generation, compute=compute)
    found = column(read(answer(run)))
    assert len(found) == 5
    for each in found:
        jsonschema.validate(json.loads(each), schema)


@pytest.mark.slow
def test_vllm_is_given_no_adapter_whose_tower_it_would_pass_over(tmp_path, base):
    def plan(name, layers):
        model = AutoModelForImageTextToText.from_pretrained(base)
        settings = LoraConfig(target_modules=layers, init_lora_weights=False)
        get_peft_model(model, settings).save_pretrained(tmp_path / name)
        named = {"uri": str(base), "adapter": {"uri": str(tmp_path / name)}}
        rows = questions(folder := tmp_path / f"{name}-job")
        return plan_of(inference_run(folder, named, rows, None, {"engine": "vllm"}))

    assert plan("text", ".*text_model.*q_proj").has_images
    with pytest.raises(JobError, match="cannot run an adapter on the vision tower"):
        plan("both", ["q_proj"])


@pytest.mark.slow
@pytest.mark.slowest
def test_a_real_model_answers_as_in_plain_transformers(tmp_path):
    name, rows = "HuggingFaceTB/SmolVLM-256M-Instruct", questions(tmp_path)[::2]
    run = inference_run(tmp_path, {"name": name}, rows, {"images": {"maxPixels": 512 * 512}})
    processor = AutoProcessor.from_pretrained(name, size={"longest_edge": 512})
    model = AutoModelForImageTextToText.from_pretrained(name, dtype="float32")
    found = column(read(ended(run.replace(without_ray=True)).results.output_uri))
    wanted = [plain_answer(model, processor, tmp_path, row) for row in rows]
    assert found == [each.removeprefix(" ") for each in wanted]  # which the template writes


def colour_run(folder, model, **evaluation):
    evaluation |= {"generation": {"choices": ["yes", "no"]}}
    train, test = colours(folder, range(20)), colours(folder, range(18, 52))
    training = {"method": "lora", "evalEverySteps": 20, "maxSteps": 40, "learningRate": 0.02}
    sections = {"evaluation": evaluation, "training": training, "output": {"merge": True}}
    data = LIMITED | {"evalRows": 4}
    return gated_run(folder, model, train, test, [{"beatsBaseline": True}], data=data, **sections)


@pytest.fixture(scope="module")
def scored(tmp_path_factory, base):
    folder = tmp_path_factory.mktemp("job")
    with pytest.MonkeyPatch.context() as patch, chat_server(lambda _: "Yes.") as server:
        towers = counting_towers(patch)
        judges = [judge(server), judge(server, name="like", prompt="{reference} {prediction}")]
        report = ended(colour_run(folder, base, selectBy="exactMatch", judges=judges))
    assert report.failure is None, report.failure
    return folder, report.results, len(towers), server.requests


@pytest.mark.slow
def test_a_gate_is_passed_on_unseen_images_whose_tower_runs_once(scored):
    _, results, towers, _ = scored
    assert (results.verdict.outcome, results.score) == ("Passed", 1)
    assert results.scores["exactMatch"].rows in (32, 33, 34)  # by whether the two were held out
    assert towers <= 52 + 4  # the export's verification encodes anew


@pytest.mark.slow
def test_a_judge_sees_the_image_unless_it_only_compares_two_texts(scored):
    contents = [each["messages"][-1]["content"] for each in scored[3]]
    assert not any("Question" in each for each in contents if isinstance(each, str))
    assert any(isinstance(each, str) for each in contents)
    for label, image, text in (each for each in contents if isinstance(each, list)):
        red, _, blue = opened(image["image_url"]["url"]).getpixel((0, 0))
        assert (
            f"{label['text']}Is it so?\nExpected: {'yes' if red > blue else 'no'}" in text["text"]
        )


def opened(url):
    return PIL.Image.open(BytesIO(b64decode(url.partition(",")[2])))


def thumbnails_in(run_uri, folder):
    done = CliRunner().invoke(app, ["report", run_uri, "-o", str(folder / "page.html")])
    assert done.exit_code == 0, done.output
    cells = re.findall(r"<td>(<img.*?)</td>", (folder / "page.html").read_text())
    return [list(map(opened, re.findall(r'src="(.*?)"', each))) for each in cells]


@pytest.mark.slow
def test_the_report_shows_thumbnails_beside_the_answers(scored, base, tmp_path):
    assert list(map(len, thumbnails_in(scored[1].run_uri, tmp_path))) == [1] * 10
    rows = questions(tmp_path)
    PIL.Image.new("RGBA", (1000, 500)).save(tmp_path / "a.png")
    rows[1]["images"] = ["a.png", "b.png", "side.png", *column(colours(tmp_path, [0, 1]), "image")]
    run = inference_run(tmp_path, base, rows, LIMITED).replace(without_ray=True)
    found = thumbnails_in(ended(run).results.run_uri, tmp_path)
    assert [len(each) for each in found] == [1, 4, 2, 1]
    assert (found[0][0].size, found[2][0].size) == ((282, 141), (40, 90))


@pytest.mark.slow
def test_an_exports_max_pixels_is_inherited(scored, tmp_path):
    def lengths(name, data=None):
        rows, model = colours(tmp_path / name, [60, 61]), Path(scored[1].run_uri, "model")
        plan = plan_of(inference_run(tmp_path / name, model, rows, data))
        return {len(each.prompt) for each in plan.requests(plan.request_builder())}

    assert lengths("inherited") == lengths("same", LIMITED)
    assert max(lengths("same", LIMITED)) < min(lengths("more", {"images": {"maxPixels": 9999}}))


@pytest.mark.slow
def test_a_baseline_in_other_words_keeps_the_rows_images(scored):
    root = Location.local(Path(scored[1].run_uri))
    trained, rows = ExportManifest.load(root / "model").prompts, load_rows(root / "data", "test")
    for template, images, wanted in [
        ("Q: {prompt}", None, "{}Q: "),
        ("{image}: {prompt}", "image", "{}: "),
        ("{image}: {prompt}", "Image", "{}: "),
        ("{Scan}: {prompt}", "Scan", "{}: "),
    ]:
        worded = trained.layout.replace(prompt_template=template, images=images)
        asked = as_trained(
            rows[:1],
            trained.layout,
            trained.replace(layout=worded.replace(columns=("completion",))),
        )
        assert (asked.chats[0].images, asked.problems) == (rows[0].chat.images, {})
        said = asked.chats[0].messages[0]["content"]
        assert said == wanted.format(*rows[0].chat.images) + "Is it so?"


@pytest.mark.parametrize("slots", [({}, {}), ({"index": 1}, {"index": 0})])
def test_a_baseline_is_asked_a_chat_with_the_columns_images_in_their_places(tmp_path, base, slots):
    first, second = ({"type": "image"} | each for each in slots)
    asked = {"role": "user", "content": [first, {"type": "text", "text": " or "}, second]}
    messages = [asked, {"role": "assistant", "content": "no"}]
    rows = [{"messages": messages, "images": ["red.png", "blue.png"]}]
    (with_files(tmp_path) / "test.jsonl").write_text(jsonl(rows))
    scored = {"metrics": ["exactMatch"]}
    data = {"evalFraction": 0, "test": {"uri": "test.jsonl"}}
    task = start(
        local_run(
            tmp_path, base, [rows[0] | {"images": ["green.png"] * 2}], data, evaluation=scored
        )
    )
    [row], prompts = load_rows(task.directory / "data", "test"), task.data.prompts
    [chat] = as_trained([row], prompts.layout, prompts).chats
    assert chat.messages[0] == row.chat.messages[0]
    assert shown(chat).startswith("(blue) or (red)" if slots[0] else "(red) or (blue)")


@pytest.mark.slow
def test_a_trained_baseline_is_asked_as_the_model_about_an_image_within_the_row(scored, tmp_path):
    url = "data:image/bmp;base64," + b64encode(file_of(picture(), "BMP")).decode()
    parts = [{"type": "text", "text": "Q"}, {"type": "image_url", "image_url": {"url": url}}]
    rows = [{"messages": [{"role": "user", "content": parts}], "truth": "no"}]
    export, theirs = Path(scored[1].run_uri, "model"), []
    evaluation = {"metrics": ["exactMatch"], "baseline": {"uri": str(export)}}
    data = {"columns": {"reference": "truth"}}
    plan = plan_of(run := inference_run(tmp_path, export, rows, data, evaluation=evaluation))
    check_scoring(run, plan, theirs.extend, 1)
    assert theirs == plan.first_prompts(1)


@pytest.mark.slow
def test_a_baseline_that_reads_only_text_is_refused_before_training(tmp_path, base, tiny_model):
    report = ended(colour_run(tmp_path, base, baseline={"uri": str(tiny_model)}))
    assert "reads only text, and rows have images" in report.failure.message
    assert not list(tmp_path.rglob("metrics.jsonl"))


@pytest.mark.slow
def test_chat_takes_images(scored, tmp_path):
    folder, results, *_ = scored
    words = ["chat", results.run_uri, "--workdir", str(tmp_path), "--image"]
    done = CliRunner().invoke(app, [*words, str(folder / "31.png")], input="Is it so?\n")
    assert done.stdout == "yes\n"
    done = CliRunner().invoke(app, [*words, __file__], input="Is it so?\n")
    assert "is no JPEG" in f"{done.output} {done.exception}"
    stored = StoredRun.at(Location.local(Path(results.run_uri)))
    chat, answers = open_chat(stored, tmp_path, {}, None, base=False), []
    for name in ("30.png", "33.png"):
        chat.attached = [read_image(folder / name)]
        answers.append(chat.ask({"prompt": "Is it so?"}, len).prediction)
    assert answers == ["no", "yes"]


@pytest.mark.slow
@pytest.mark.slowest
def test_two_models_are_compared_on_a_parquet_files_images(scored, base, tmp_path):
    """The baseline has no limit of its own on pixels, and the model has seen four of the images."""
    rows = colours(tmp_path, [*range(4), *range(100, 130)])
    for row in rows:
        row["image"] = {"bytes": (tmp_path / row["image"]).read_bytes(), "path": None}
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    evaluation = {"metrics": ["exactMatch"], "baseline": {"uri": str(base)}}
    evaluation["require"] = [{"metric": "exactMatch", "beatsBaseline": True}]
    model, data = Path(scored[1].run_uri, "model"), {"columns": {"reference": "completion"}}
    generation = {"choices": ["yes", "no"]}
    run = inference_run(
        tmp_path, model, None, data, generation, "in.parquet", evaluation=evaluation
    )
    results = ended(run.replace(without_ray=True)).results
    assert (results.verdict.outcome, results.scores["exactMatch"].rows) == ("Passed", 30)
    assert column(read(results.output_uri), "image") == column(rows, "image")
    assert len(thumbnails_in(results.run_uri, tmp_path)) == 10 + 20


@pytest.mark.slow
@pytest.mark.slowest
def test_a_suite_and_a_row_that_is_too_long_to_train_on_keep_their_images(tmp_path, base):
    rows, data = colours(tmp_path, range(14)), LIMITED | {"maxLength": 40}
    rows[8]["image"] = [f"{n}.png" for n in range(8)]
    (tmp_path / "suite.jsonl").write_text(jsonl(rows[10:]))
    suite = {"name": "more", "data": {"uri": "suite.jsonl"}, "metrics": ["exactMatch"]}
    sections = {"evaluation": {"suites": [suite | {"generation": {"maxNewTokens": 6}}]}}
    run = gated_run(
        tmp_path, base, rows[:8], rows[8:10], data=data, training={"maxSteps": 1}, **sections
    )
    results = ended(run).results
    type(results).model_validate(results.to_json())
    export = Path(results.run_uri, "model")
    for found, own in ((results, rows[8:10]), (results.suites["more"], rows[10:])):
        shown = [
            r | {"images": r["image"] if type(r["image"]) is list else [r["image"]]} for r in own
        ]
        given = column(read(found.predictions_uri))
        assert sorted(given) == sorted(plain_answers(export, tmp_path, shown))


def test_rows_that_are_scored_keep_no_image_in_their_cells():
    url, layout = (
        "data:image/png;base64," + "A" * 2000,
        Layout(format="chat", columns=("messages",)),
    )
    said = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    kept = {"images": ["a.png"], "note": "so " * 2000}
    found = without_files(kept | {"messages": said, "Image": url}, layout)
    assert ("base64" in str(found), found | kept) == (False, found)


@pytest.mark.slow
def test_prune_removes_every_copy_of_the_images(scored, tmp_path):
    shutil.copytree(scored[1].run_uri, copy := tmp_path / "runs" / Path(scored[1].run_uri).name)
    assert len([*copy.rglob("*images*.bin")]) == 5
    done = CliRunner().invoke(app, ["prune", str(copy), "--yes", "--workdir", str(tmp_path)])
    assert (done.exit_code, [*copy.rglob("*images*.bin")]) == (0, [])


@pytest.mark.slow
def test_a_model_whose_text_attends_ahead_is_given_no_images(tmp_path, base):
    shutil.copytree(base, folder := tmp_path / "model")
    text = json.loads((base / "config.json").read_text())["text_config"] | {"model_type": "gemma"}
    PaliGemmaConfig(text_config=text).save_pretrained(folder)
    with pytest.raises(JobError, match="cannot be given images, since its text attends"):
        plan_of(inference_run(tmp_path, folder, questions(tmp_path)))


@pytest.mark.slow
def test_a_chat_takes_no_text_for_the_image_of_a_caption(tmp_path, base):
    run = inference_run(tmp_path, base, questions(tmp_path))
    layout = Layout(format="completion", columns=("a",), prompt_template="{Scan}Add", images="Scan")
    chat = Chat(run, plan_of(run).prompts.replace(layout=layout))
    with pytest.raises(JobError, match="--image"):
        chat.ask({"Scan": "a.png"}, len)
    chat.attached = [read_image(tmp_path / "a.png")]
    wanted = plain_answers(base, tmp_path, [{"prompt": "Add", "images": ["a.png"]}])
    assert [chat.ask({"Scan": "a.png"}, len).prediction] == wanted


@pytest.mark.slow
def test_a_chat_keeps_the_images_of_its_earlier_turns(tmp_path, base, monkeypatch, capsys):
    run = inference_run(tmp_path, base, questions(tmp_path))
    trained = plan_of(run).prompts.replace(layout=Layout(format="chat", columns=("messages",)))
    typed = "/image lost.png\n/image a.png\nAdd 1\nAdd 2\n"
    monkeypatch.setattr("sys.stdin", StringIO(typed))
    monkeypatch.chdir(tmp_path)
    converse(chat := Chat(run, trained))
    assert "lost.png: No such file" in capsys.readouterr().err
    said = column(chat.history, "content")
    turns = [
        each | {"content": [{"type": "text", "text": each["content"]}]} for each in chat.history[:3]
    ]
    turns[0]["content"] = [{"type": "image", "path": "a.png"}, {"type": "text", "text": "Add 1"}]
    processor, how = (
        AutoProcessor.from_pretrained(base),
        {"return_dict": True, "return_tensors": "pt"},
    )
    given = processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=True, **how)
    found = AutoModelForImageTextToText.from_pretrained(base).generate(**given, max_new_tokens=6)
    assert said[3] == processor.decode(
        found[0, given["input_ids"].shape[1] :], skip_special_tokens=True
    )


@pytest.mark.slow
def test_questions_about_two_images_are_too_little_for_a_gain(tmp_path, base):
    """Both are answered rightly, which a coin would do one time in four."""
    rows, gate = colours(tmp_path, range(64)), {"metric": "exactMatch", "beatsBaseline": True}
    few = [rows[62 + n % 2] | {"prompt": f"Is it so{'?' * (1 + n // 2)}"} for n in range(32)]
    lessons = [row | {"prompt": few[n % 32]["prompt"]} for n, row in enumerate(rows[:62])]
    sections = {"data": LIMITED, "training": {"maxSteps": 40}}
    trained = ended(gated_run(tmp_path, base, lessons, few, [gate], **sections)).results
    evaluation = {"metrics": ["exactMatch"], "baseline": {"uri": str(base)}, "require": [gate]}
    data = {"columns": {"reference": "completion"}}
    run = inference_run(tmp_path, trained.model_uri, few, data, evaluation=evaluation)
    for results in (trained, ended(run.replace(without_ray=True)).results):
        score = results.scores["exactMatch"]
        assert (score.rows, score.value, score.baseline) == (32, 1, 0)
        assert score.low == pytest.approx(beta(2.5, 0.5).ppf(0.025), abs=0.06)  # Jeffreys', of 2
        assert results.verdict.outcome == "Failed"


@pytest.mark.slow
@pytest.mark.parametrize("saved", ["whole", "in part"])
def test_someone_elses_adapter_keeps_its_own_processor(tmp_path, base, saved):
    rows, adapter = questions(tmp_path), tmp_path / "adapter"
    lora = LoraConfig(target_modules=".*text_model.*v_proj", init_lora_weights=False, r=2)
    model = get_peft_model(AutoModelForImageTextToText.from_pretrained(base), lora).eval()
    model.save_pretrained(adapter)
    (processor := AutoProcessor.from_pretrained(base)).image_processor.do_image_splitting = False
    (processor if saved == "whole" else processor.image_processor).save_pretrained(adapter)
    meant, by_the_base = (
        [plain_answer(model, each, tmp_path, row) for row in rows]
        for each in (processor, AutoProcessor.from_pretrained(base))
    )
    assert column(read(answer(inference_run(tmp_path, adapter, rows)))) == meant != by_the_base

    rows = [row | {"completion": "So"} for row in rows]
    task = start(local_run(tmp_path, adapter, rows))
    merged = AutoProcessor.from_pretrained((task.directory / "base").path)
    assert (merged.image_processor.do_image_splitting, merged.image_seq_len) == (False, 4)
    continued = {"uri": str(adapter), "continueAdapter": True}
    with pytest.raises(JobError, match="other settings for images than its base"):
        start(local_run(tmp_path, continued, rows, uid="2"))
    start(local_run(tmp_path, continued, [row | {"images": []} for row in rows], uid="3"))
