"""A job's images are stored once with its rows, and `check` counts them."""

import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import tunewright as tw
from support.command import write_manifest
from support.manifests import jsonl, manifest, sums
from support.tables import as_parquet
from support.training import local_run, path_of, sets_of, start
from support.vision import FAMILIES, file_of, picture, save_vision_model
from tunewright_trainer.check import activations
from tunewright_trainer.check.training import check_training
from tunewright_trainer.check.workload import Workload
from tunewright_trainer.data.formats import chunks
from tunewright_trainer.data.prompt_hashes import hash_of
from tunewright_trainer.errors import JobError
from tunewright_trainer.models.images import Image
from tunewright_trainer.models.pretrained import Pretrained

pytestmark = pytest.mark.slow

FILES = {
    f"{n}.png": file_of(picture(n, size))
    for n, size in enumerate([(64, 48), (64, 48), (320, 160), (32, 32)])
}
IMAGES = {name: Image.of(file) for name, file in FILES.items()}
NO_EVAL = {"evalFraction": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("vision"), "qwen3_vl")


def row(*names, answer="It is so"):
    return {"prompt": "What is it?", "completion": answer, "images": list(names)}


def run_of(folder, model, rows, data=NO_EVAL, **sections):
    for name, content in (FILES | {"copy.bmp": file_of(picture(0), "BMP")}).items():
        (folder / name).write_bytes(content)
    return local_run(folder, model, rows, data, **sections)


def images_of(rows):
    return [list(each.images) for each in rows.sequences()]


@pytest.mark.parametrize("in_a_bucket", [False, pytest.param(True, marks=pytest.mark.slowest)])
def test_workers_read_each_image_from_the_run_directory(
    tmp_path, model, monkeypatch, request, in_a_bucket
):
    monkeypatch.setattr(chunks, "_CHUNK_SIZE", 2000)
    names = [[]] * 9 + [["0.png", "1.png"], ["copy.bmp"], [], ["0.png", "1.png"], ["3.png"] * 2]
    rows = [row(*own, answer=str(n) * (not own) + ".") for n, own in enumerate(names)]
    rows.insert(-1, row("1.png", "0.png", answer="."))
    (tmp_path / "text.jsonl").write_text(jsonl(sums(2)))
    (tmp_path / "eval.jsonl").write_text(jsonl([row("2.png"), row("1.png", answer=".")]))
    data = {"dedupe": True, "eval": {"uri": "eval.jsonl"}, "mix": [{"uri": "text.jsonl"}]}
    output = {"uri": f"{request.getfixturevalue('s3')}/runs"} if in_a_bucket else None
    task = start(run_of(tmp_path, model, rows, data, output=output))
    for file in [*tmp_path.glob("*.png"), *tmp_path.glob("*.bmp")]:
        file.unlink()

    first, second, large, small = IMAGES.values()
    sets, summary = sets_of(task), task.data.summary
    expected = [[first, second], [first], [], [second, first], [small, small], [], []]
    assert images_of(sets.train) == [[]] * 9 + expected
    assert images_of(sets.eval) == [[large], [second]]
    assert (summary.duplicate_rows, summary.overlapping_rows) == (1, None)
    stored = {each for rows in sets for own in images_of(rows) for each in own}
    assert sorted(each.read() for each in stored) == sorted(FILES.values())
    assert task.data.files["images.bin"] == sum(map(len, FILES.values()))
    token = Pretrained.of(model, "").config.image_token_id
    tokens = sum(each.input_ids.count(token) for each in sets.train.sequences())
    assert (summary.images, summary.scaled_images, summary.image_tokens) == (4, 1, tokens)


@pytest.mark.parametrize("names", [list(FILES), ["0.png"] * 4], ids=["four", "one"])
def test_the_questions_about_an_image_are_held_out_together_if_there_are_others(
    tmp_path, model, names
):
    rows = [
        row(name) | {"prompt": f"{n} and {at}?"} for n in range(3) for at, name in enumerate(names)
    ]
    task = start(run_of(tmp_path, model, rows, {"evalRows": 3, "testRows": 3}))
    shown = [{image for own in images_of(each) for image in own} for each in sets_of(task)]
    assert [len(each) for each in sets_of(task)] == [6, 3, 3]
    assert list(map(len, shown)) == ([2, 1, 1] if len(set(names)) > 1 else [1, 1, 1])
    assert [each.reason for each in task.data.warnings] == ["EvalOverlap"] * (len(set(names)) == 1)


def test_a_form_that_comes_with_every_scan_does_not_put_a_scan_on_both_sides(tmp_path, model):
    scans = ["0.png", "1.png", "2.png"]
    rows = [row("3.png", scan) | {"prompt": f"{n}?"} for n in range(4) for scan in scans]
    task = start(run_of(tmp_path, model, rows, {"evalRows": 4, "testRows": 4}))
    assert [len({scan for _, scan in images_of(each)}) for each in sets_of(task)] == [1, 1, 1]
    assert task.data.common_images == (hash_of(IMAGES["3.png"].label.encode()),)


def test_names_and_urls_beside_the_files_themselves_are_no_second_image(tmp_path, model):
    """As on the Hub, where a file that could not be fetched is left empty."""
    rows = [
        {"prompt": f"{n}?", "completion": "So", "image": FILES["0.png"] if n else None}
        | {"file_name": f"{n}.jpg", "coco_url": f"https://images.example.com/{n}.jpg"}
        for n in range(3)
    ]
    (tmp_path / "eval.parquet").write_bytes(content := as_parquet(rows))
    run = local_run(tmp_path, model, content, {"eval": {"uri": "eval.parquet"}}, file="a.parquet")
    assert not [each for each in start(run).data.warnings if "holds images" in each.message]


def test_a_second_column_of_images_is_named_and_stops_a_template_that_places_it(tmp_path, model):
    rows = [{"Front": "0.png", "Back": "1.png", "Copy": "0.png", "Q": "What?", "A": "So"}] * 2
    data = NO_EVAL | {"columns": {"prompt": "Q", "completion": "A", "images": "Front"}}
    warnings = start(run_of(tmp_path, model, rows, data)).data.warnings
    [said] = [each.message for each in warnings if "holds images" in each.message]
    assert ("Back" in said, "Copy" in said, "in one cell" in said) == (True, False, True)

    data["columns"].pop("prompt")
    data["promptTemplate"] = "{Front}{Back}{Q}"
    with pytest.raises(JobError, match=r"Back.* data\.promptTemplate gives it their names"):
        start(run_of(tmp_path, model, rows, data, uid="2"))
    data |= {"promptTemplate": "{Front}{Q}", "ignoreColumns": ["Back", "Copy"]}
    assert not start(run_of(tmp_path, model, rows, data, uid="3")).data.warnings


def test_an_image_of_a_single_token_costs_only_its_row(tmp_path):
    """transformers' Mistral 3 crashes on one."""
    (tmp_path / "dot.png").write_bytes(file_of(picture(0, (1, 1))))
    base = save_vision_model(tmp_path / "base", "mistral3")
    task = start(run_of(tmp_path, base, [row("0.png")] * 20 + [row("dot.png")]))
    assert task.data.summary.dropped_rows == 1
    assert "makes a single token" in Path(task.directory.root.path, "data/issues.jsonl").read_text()


def test_rows_without_images_leave_no_trace_of_any(tmp_path, model):
    task = start(local_run(tmp_path, model, sums(4)))
    stored = path_of(task, "data")
    assert "mage" not in str(task.data.files) + (stored / "prepared.json").read_text().replace(
        json.dumps(task.data.prompts.chat_template), ""
    ).replace(str(tmp_path), "")


@pytest.mark.parametrize("objective", ["dpo", "kto"])
def test_every_sequence_of_a_pair_has_its_prompts_images(tmp_path, model, objective):
    rows = [
        {"prompt": "What is it?", "chosen": f"{n}", "rejected": "No", "image": name}
        for n, name in enumerate(FILES)
    ]
    task = start(run_of(tmp_path, model, rows, objective=objective))
    train = task.objective.open(sets_of(task), 0, None).train
    each = 3 if objective == "kto" else 2
    assert images_of(train) == [[image] for image in IMAGES.values() for _ in range(each)]


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({"objective": "distill", "teacher": {"uri": "teacher"}}, "distill does not take rows"),
        (
            {
                "publish": {"mlflow": {"name": "m"}},
                "tracking": {"mlflow": {"trackingUri": "http://a.invalid"}},
            },
            "Remove publish.mlflow",
        ),
    ],
)
def test_what_would_run_without_the_images_is_refused(tmp_path, model, sections, named):
    (tmp_path / "teacher").symlink_to(model)
    with pytest.raises(JobError, match=named):
        check_training(run_of(tmp_path, model, [row("0.png")] * 4, **sections), 0, None)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=[pytest.mark.slowest] * (f != "qwen3_vl")) for f in FAMILIES]
)
def test_the_estimate_of_a_towers_memory_is_what_it_allocates(tmp_path, family, trained):
    folder = save_vision_model(tmp_path / "model", family)
    training = {"method": "full", "trainVision": trained}
    run = run_of(tmp_path, folder, [row("2.png")] * 2, training=training)
    pixels = dict(AutoProcessor.from_pretrained(folder).image_processor(
        [IMAGES["2.png"].decoded()], return_tensors="pt"
    ))  # fmt: skip
    peak, kept = activations._trace_tower(Workload(run.spec, Pretrained.of(folder, "")), pixels)
    real = AutoModelForImageTextToText.from_pretrained(folder).train(trained)
    for weight in real.parameters():
        weight.grad = torch.zeros_like(weight)
    with activations._MemoryTracker() as tracker, torch.set_grad_enabled(trained):
        features = activations.encode(real, pixels)
        assert kept == pytest.approx(tracker.live, abs=0.1 * tracker.peak)
    assert features.outputs
    assert peak >= 0.8 * tracker.peak
    assert check_training(run, 0, None).memory.activations is not None


@pytest.mark.slowest
def test_check_counts_the_images_at_the_size_that_an_earlier_job_has_set(tmp_path, model):
    run_of(tmp_path, model, [row(name, answer=f"{n}") for name in FILES for n in range(5)])
    data = {"train": {"uri": "train.jsonl"}}
    limited = data | {"images": {"maxPixels": 2048}}
    first = manifest("first", model={"uri": str(model)}, data=limited)
    second = manifest("second", model={"from": {"name": "first"}}, data=data)
    for each in tw.check(write_manifest(tmp_path, first, second), workdir=tmp_path / "work"):
        assert (each.status.data.images, each.status.data.scaled_images) == (4, 3)
        assert each.status.sources["train"].unused_columns == []


@pytest.mark.slowest
@pytest.mark.parametrize("family", FAMILIES)
def test_a_smoke_test_narrows_the_model_and_still_shows_it_the_images(tmp_path, family):
    (model := save_vision_model(tmp_path / "model", family)).joinpath("model.safetensors").unlink()
    config = json.loads((model / "config.json").read_text())
    config["text_config"] |= {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    if "out_hidden_size" in config["vision_config"]:
        config["vision_config"] |= {"out_hidden_size": 64, "deepstack_visual_indexes": [1]}
    (model / "config.json").write_text(json.dumps(config))
    run_of(tmp_path, model, [row(name, answer=f"{n}") for name in FILES for n in range(5)])
    job = manifest(model={"uri": str(model)}, data={"train": {"uri": "train.jsonl"}})
    [smoked] = tw.smoke(write_manifest(tmp_path, job), workdir=tmp_path / "work", in_process=True)
    assert "Exporting" in smoked.status.stages
