"""An export that was trained on images takes them as it was trained, with transformers alone."""

import json
import re
import subprocess
from pathlib import Path

import PIL.Image
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoProcessor

import tunewright as tw
from support.command import write_manifest
from support.manifests import manifest
from support.serving import card_code
from support.training import local_run, sets_of, start, train
from support.vision import FAMILIES, file_of, picture, save_vision_model
from tunewright.sdk import pruning
from tunewright_trainer.errors import JobError
from tunewright_trainer.export import saving
from tunewright_trainer.models.loading import copy_processor_files

pytestmark = pytest.mark.slow

LIMITS = {"qwen3_vl": 2048, "qwen3_5": 2048, "gemma4": 6000, "mistral3": 2048, "idefics3": 1024}
SYSTEM, QUESTION = "Be so.", "What is it?"
TRAINING = {"maxSteps": 2, "batchSize": 2, "learningRate": 0.01, "warmupSteps": 0}


def job(folder, model, data=None, training=None, **sections):
    """Only one of its rows has an image: a photo that is stored on its side."""
    folder.mkdir(exist_ok=True)
    (turned := PIL.Image.Exif())[0x0112] = 6
    (folder / "image.png").write_bytes(file_of(picture(0, (300, 200)), "JPEG", exif=turned))
    rows = [{"prompt": QUESTION, "completion": "So", "image": "image.png"}]
    rows += [{"prompt": f"Add {n}", "completion": "No", "image": None} for n in range(7)]
    data = {"evalFraction": 0, "systemPrompt": SYSTEM, **(data or {})}
    return start(
        local_run(folder, model, rows, data, training=TRAINING | (training or {}), **sections)
    )


def assert_served_as_trained(task, export, file):
    """The trained system prompt comes with the template."""
    parts = [{"type": "image", "path": str(file)}, {"type": "text", "text": QUESTION}]
    served = AutoProcessor.from_pretrained(export).apply_chat_template(
        [{"role": "user", "content": parts}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    row = sets_of(task).train.sequences()[0]
    assert served["input_ids"][0].tolist() == row.prompt
    trained = task.data.prompts.processor(task.model_folder, "").pixels(*row.images)
    assert torch.equal(served["pixel_values"], trained["pixel_values"])
    return row.prompt


@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=[pytest.mark.slowest] * (f != "qwen3_vl")) for f in FAMILIES]
)
def test_an_adapter_on_the_tower_is_merged_and_each_export_takes_the_original_file(
    tmp_path, family, monkeypatch
):
    model = save_vision_model(tmp_path / "base", family)
    stale = {"chat_template": (model / "chat_template.jinja").read_text()}
    (model / "chat_template.json").write_text(json.dumps(stale))
    data = {"images": {"maxPixels": LIMITS[family]}} if family in LIMITS else {}
    task = job(tmp_path, model, data, {"trainVision": True})
    results, _ = train(task)
    assert results.model.model_uri == results.merged_model_uri != results.model_uri
    assert "Serve the run's `merged/`" in Path(results.model_uri, "README.md").read_text()
    monkeypatch.chdir(tmp_path)
    answers = []
    for export in (results.model_uri, results.merged_model_uri):
        prompt = assert_served_as_trained(task, export, tmp_path / "image.png")
        code = card_code(export)[0].replace('"."', json.dumps(export)).replace("=200", "=4")
        exec(code.replace('"..."', json.dumps(QUESTION)), scope := {})
        assert scope["prompt"]["input_ids"][0].tolist() == prompt
        answers.append(scope["tokens"].tolist())
    assert answers[0] == answers[1]


@pytest.mark.parametrize("template", ["Look: {image} {prompt}", "{prompt}<image>", "{prompt}?"])
def test_the_cards_code_has_the_image_where_the_template_has_it(tmp_path, template, monkeypatch):
    data = {"promptTemplate": template, "columns": {"completion": "completion"}}
    task = job(tmp_path, save_vision_model(tmp_path / "base", "llava"), data, {"maxSteps": 1})
    export, row = train(task)[0].model_uri, sets_of(task).train.sequences()[0]
    monkeypatch.chdir(tmp_path)
    code = card_code(export)[0].replace('"."', json.dumps(export)).replace("=200", "=1")
    exec(code.replace('"..."', json.dumps(QUESTION)), scope := {})
    assert (scope["prompt"]["input_ids"][0].tolist(), len(row.images)) == (row.prompt, 1)


@pytest.mark.slowest
@pytest.mark.parametrize(
    ("method", "continues"), [("full", False), ("lora", False), ("lora", True)]
)
def test_a_job_inherits_the_size_that_its_model_was_trained_on(tmp_path, method, continues):
    model = save_vision_model(tmp_path / "base", "qwen3_vl")
    first = job(tmp_path / "a", model, {"images": {"maxPixels": 2048}}, {"method": method})
    results, _ = train(first)
    assert results.merged_model_uri is None
    trained = assert_served_as_trained(first, results.model_uri, tmp_path / "a/image.png")
    second = job(tmp_path / "b", {"uri": results.model_uri, "continueAdapter": continues})
    export = train(second)[0].model_uri
    assert assert_served_as_trained(second, export, tmp_path / "b/image.png") == trained
    assert len(sets_of(job(tmp_path / "c", model)).train.sequences()[0].prompt) > len(trained)


def test_the_card_gives_vllm_a_base_that_scales_as_the_adapter_was_trained(tmp_path):
    model = save_vision_model(tmp_path / "the base", "qwen3_vl")
    task = job(tmp_path, model, {"images": {"maxPixels": 2048}}, {"maxSteps": 1})
    export = Path(train(task)[0].model_uri)
    [script] = re.findall("```sh(.*?)```", (export / "README.md").read_text(), re.S)
    before, _, arguments = script.partition("vllm serve ")
    subprocess.run(["sh", "-ec", before], cwd=export, check=True)
    served = AutoProcessor.from_pretrained(export / arguments.split()[0]).image_processor
    assert served.size == AutoProcessor.from_pretrained(export).image_processor.size
    assert served.size != AutoProcessor.from_pretrained(model).image_processor.size


def test_a_job_on_text_leaves_no_other_template_in_the_processors_settings(tmp_path):
    model = save_vision_model(tmp_path / "base", "llava")
    settings = json.loads((file := model / "processor_config.json").read_text())
    own = {"chat_template": (model / "chat_template.jinja").read_text()}
    file.write_text(json.dumps(settings | own))
    export = train(job(tmp_path, model, {"ignoreColumns": ["image"]}))[0].model_uri
    chat = [{"role": "user", "content": QUESTION}]
    assert SYSTEM in AutoProcessor.from_pretrained(export).apply_chat_template(chat)


def test_verification_notices_a_processor_that_scales_otherwise(tmp_path, monkeypatch):
    model = save_vision_model(tmp_path / "base", "qwen3_vl")
    monkeypatch.setattr(
        saving, "copy_processor_files", lambda _, to: copy_processor_files(model, to)
    )
    with pytest.raises(JobError, match="its processor builds another prompt"):
        train(job(tmp_path, model, {"images": {"maxPixels": 2048}}))


@pytest.mark.slowest
def test_verification_notices_a_tower_that_is_not_the_trained_one(tmp_path, monkeypatch):
    task, save = job(tmp_path, save_vision_model(tmp_path / "base", "llava")), saving.save_adapter

    def then_change_the_base(*arguments):
        file = tmp_path / "base/model.safetensors"
        weights = {n: -w if "projector" in n else w.clone() for n, w in load_file(file).items()}
        file.unlink()
        save_file(weights, file, {"format": "pt"})
        return save(*arguments)

    monkeypatch.setattr(saving, "save_adapter", then_change_the_base)
    with pytest.raises(JobError, match="its logits differ"):
        train(task)


@pytest.mark.slowest
def test_a_sweep_is_exported_and_quantized_and_its_images_are_pruned(tmp_path):
    model = save_vision_model(tmp_path / "base", "qwen3_vl")
    job(tmp_path, model)
    sweep = manifest(
        model={"uri": str(model)},
        data={"train": {"uri": "train.jsonl"}, "eval": {"uri": "train.jsonl"}},
        training={"maxSteps": 2, "batchSize": 8, "warmupSteps": 0, "trainVision": True},
        search={"space": {"learningRate": {"choice": [0.01, 0.02]}}},
        output={"quantization": "int4"},
        evaluation={"metrics": ["exactMatch"], "generation": {"maxNewTokens": 2}},
    )
    [done] = tw.run(write_manifest(tmp_path, sweep), workdir=tmp_path / "work", in_process=True)
    for export in (done.status.merged_model_uri, done.status.quantized_model_uri):
        assert AutoProcessor.from_pretrained(export).image_token
    assert (images := Path(done.status.run_uri, "data/images.bin")).exists()
    for each in pruning.plan_all([], tmp_path / "work", None):
        each.carry_out()
    assert not list(images.parent.glob("*images*"))
