"""An adapter is never silently put on another base than it was trained on."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from peft import LoraConfig, get_peft_model
from typer.testing import CliRunner

from support import tiny
from support.inference import answer, column, inference_run, plan_of, read
from support.manifests import DISTILGPT2, ROOT, sums
from support.publishing import drive, finished_run, new_run
from support.scoring import BRIEFLY
from support.training import KilledError, start, train
from tunewright.main import app
from tunewright_trainer.check.training import check_training
from tunewright_trainer.data.fingerprints import model_fingerprints
from tunewright_trainer.errors import JobError
from tunewright_trainer.inference.model import InferenceModel, PinnedModel
from tunewright_trainer.models.source import ModelRepo
from tunewright_trainer.storage.artifacts import upload
from tunewright_trainer.storage.location import Location

CHANGED = "base has changed since the adapter .* was trained on it"


def replace_weights(base):
    """With those of another model of the same shape and settings."""
    model = tiny.llama().from_pretrained(base)
    model.model.layers[0].mlp.up_proj.weight.data.neg_()
    config = (base / "config.json").read_bytes()
    model.save_pretrained(base)
    (base / "config.json").write_bytes(config)


@pytest.fixture(scope="module")
def outdated(tmp_path_factory, tiny_model):
    """A finished run, whose base has since been replaced."""
    folder = tmp_path_factory.mktemp("outdated")
    run = finished_run(folder, base := shutil.copytree(tiny_model, folder / "base"))
    replace_weights(base)
    return run


def root_of(run):
    return Path(Location.of(run.uri, run).path)


@pytest.mark.parametrize("part", ["model", "checkpoints/step-2-*"])
@pytest.mark.parametrize("is_copy", [False, True])
def test_no_job_takes_it_on_a_replaced_base(outdated, tmp_path, tiny_model, part, is_copy):
    [adapter], base = root_of(outdated).glob(part), str(outdated.base / "base")
    uri = str(shutil.copytree(adapter, tmp_path / "copy") if is_copy else adapter)
    evaluation = {"metrics": ["exactMatch"], "generation": BRIEFLY, "baseline": {"uri": uri}}
    for n, model in enumerate([{"uri": uri}, {"uri": base, "adapter": {"uri": uri}}]):
        with pytest.raises(JobError, match=CHANGED):
            plan_of(inference_run(tmp_path / str(n), model, sums(1)))
    for run in (
        new_run(tmp_path, {"uri": uri}),
        new_run(tmp_path, {"uri": uri, "continueAdapter": True}, "uid-2"),
        new_run(tmp_path, tiny_model, "uid-3", evaluation=evaluation, data={"evalRows": 2}),
    ):
        for step in (start, lambda run: check_training(run, 1, None)):
            with pytest.raises(JobError, match=CHANGED) as caught:
                step(run)
            assert caught.value.failure.reason == "InputChanged"


@pytest.mark.parametrize("flags", [[], ["--base"]])
def test_chat_refuses_it(outdated, flags):
    done = CliRunner().invoke(app, ["chat", str(root_of(outdated)), *flags], input="Add one")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "has other weights" in " ".join(done.stderr.split())


def test_it_is_not_published(outdated):
    assert drive(outdated, uri="served").failure.reason == "InputChanged"
    assert not (outdated.base / "served").exists()


@pytest.mark.parametrize("where", ["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def test_it_follows_its_base_to_a_new_place(outdated, tmp_path, tiny_model, where, request):
    place = request.getfixturevalue("s3") + "/moved" if where == "bucket" else str(tmp_path / "new")
    upload(tiny_model, moved := Location.of(place, outdated))
    (moved / "README.md").write(b"Ours.")
    adapter = shutil.copytree(root_of(outdated) / "model", tmp_path / "adapter")
    config = json.loads((file := adapter / "adapter_config.json").read_text())
    file.write_text(json.dumps(config | {"base_model_name_or_path": place}))
    assert plan_of(inference_run(tmp_path, adapter, sums(1))).model.base.source.name == place


def test_another_base_can_be_chosen_and_is_warned_of(outdated, tmp_path, tiny_model):
    adapter = {"uri": str(root_of(outdated) / "model")}
    other = shutil.copytree(outdated.base / "base", tmp_path / "other")
    same, different = (
        inference_run(tmp_path / str(n), {"uri": str(base), "adapter": adapter}, sums(4))
        for n, base in enumerate([tiny_model, other])
    )
    assert plan_of(same).warnings == ()
    assert [each.reason for each in plan_of(different).warnings] == ["AdapterBaseDiffers"]
    assert column(read(answer(same))) != column(read(answer(different)))


def test_a_base_on_the_hub_is_taken_at_the_adapters_commit(tmp_path):
    commit = ModelRepo(DISTILGPT2, None).fetch_config().name
    config = LoraConfig(target_modules=["c_attn"], base_model_name_or_path=DISTILGPT2)

    def chosen(trained_at, **model):
        config.revision = trained_at
        config.save_pretrained(adapter := tmp_path / "adapter")
        model |= {"name": DISTILGPT2, "adapter": {"uri": str(adapter)}}
        run = inference_run(tmp_path, model, sums(1))
        found = InferenceModel.of(
            run.spec.model, run, model_fingerprints(run), lambda _, r: PinnedModel(r, adapter)
        )
        return found.base.source.version, found.other_base and found.other_base.reason

    assert chosen(commit) == chosen(commit, revision=commit) == (commit, None)
    assert chosen(commit, revision="v2") == ("v2", "AdapterBaseDiffers")
    assert chosen(None) == chosen("a branch") == (None, None)


def test_the_base_of_a_continued_adapter_cannot_change_halfway(tmp_path, tiny_model):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    get_peft_model(tiny.llama().from_pretrained(base), LoraConfig()).save_pretrained(tmp_path / "a")
    model, training = {"uri": "a", "continueAdapter": True}, {"checkpointEverySteps": 1}
    with pytest.raises(KilledError):
        train(start(run := new_run(tmp_path, model, training=training)), die_after=2)
    (base / "README.md").write_text("Ours.")
    assert start(run).resume_from
    replace_weights(base)
    with pytest.raises(JobError, match="base has changed since this run began"):
        start(run)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_adapter_of_an_earlier_release_is_held_to_its_runs_input(tmp_path, version):
    shutil.copytree(ROOT / f"tests/stored/format-{version}", tmp_path, dirs_exist_ok=True)
    base = tmp_path / "volumes/work/base"
    for file in base.iterdir():
        os.utime(file, (0, 1))
    run = inference_run(
        tmp_path, "pvc://work/runs/job-finished/model", sums(1), {"systemPrompt": ""}
    )
    (notes := base / "notes.txt").write_text("Ours.")
    os.utime(notes, (0, time.time() + 9))
    assert plan_of(run).total == 1
    content = bytearray((weights := base / "model.safetensors").read_bytes())
    content[-2] ^= 1
    weights.write_bytes(content)
    os.utime(weights, (0, time.time() + 9))
    with pytest.raises(JobError, match=CHANGED):
        plan_of(run)
    notes.unlink()
    os.utime(weights, (0, 1))  # as when an older folder is moved there
    with pytest.raises(JobError, match=CHANGED):
        plan_of(run)
