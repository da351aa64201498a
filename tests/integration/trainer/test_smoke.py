"""`tunewright run --smoke` tries every stage, and leaves nothing that could pass for a result."""

import json
import shutil

import pytest
import torch
from typer.testing import CliRunner

import tunewright as tw
from support import tiny
from support.command import write_manifest
from support.families import FAMILIES, loader_of, save_family
from support.manifests import GPU_COMPUTE, RECIPES, ROOT, jsonl, manifest, sums
from support.real_sizes import SHAPES
from support.training import local_run
from tunewright.main import app
from tunewright.sdk.local.smoke_spec import cut_down
from tunewright.sdk.manifests import load
from tunewright_api.spec.model import ModelSource
from tunewright_trainer.check.stand_in import write_stand_in

ROWS = {"uri": "rows.jsonl"}
LARGE = GPU_COMPUTE | {"workers": 8, "gpusPerWorker": 8, "strategy": "fsdp"}


@pytest.fixture
def folder(tmp_path, tiny_model):
    """Its model has no weights."""
    model = tmp_path / "work/volumes/claim/model"
    shutil.copytree(tiny_model, model, ignore=shutil.ignore_patterns("*.safetensors"))
    (tmp_path / "rows.jsonl").write_text(jsonl(sums(300)))
    return tmp_path


def job(name="job", **sections):
    own = {"model": {"uri": "pvc://claim/model"}, "data": {"train": ROWS}, "output": {"uri": "out"}}
    return manifest(name, **own | sections)


def smoke(folder, *documents):
    path, options = write_manifest(folder, *documents), {"raise_on_failure": False}
    return [
        each.status for each in tw.smoke(path, workdir=folder / "work", in_process=True, **options)
    ]


def files_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("path", [*RECIPES, *sorted(ROOT.glob("examples/*.yaml"))], ids=str)
def test_an_example_that_is_cut_down_is_a_valid_spec_for_one_process(path):
    for entry in load([path], on_cluster=False).entries:
        spec = entry.resource.kind.spec.model_validate(cut_down(entry.resource.spec).essentials())
        assert (spec.compute.processes, spec.compute.gpus_per_worker) == (1, 0)
        assert (spec.output.uri, spec.publishing, spec.gates) == (None, None, [])


@pytest.mark.slow
def test_a_job_for_64_gpus_passes_and_leaves_no_trace(folder):
    document = job(
        data={"train": ROWS, "testRows": 200},
        training={"epochs": 50, "batchSize": 128, "warmupSteps": 10},
        evaluation={
            "metrics": ["exactMatch"],
            "baseline": {"uri": "served@production"},
            "suites": [{"name": "general", "data": ROWS, "metrics": ["chrF"]}],
            "require": [{"metric": "exactMatch", "atLeast": 0.99}],
        },
        compute=LARGE,
        tracking={"mlflow": {"trackingUri": "http://127.0.0.1:1"}},
        output={"uri": "pvc://claim/runs", "runId": "fixed", "merge": True},
        publish={"uri": "served", "alias": "production"},
    )
    path = write_manifest(folder, document)
    before = files_of(folder)
    words = ["run", "--smoke", "-f", str(path), "--workdir", str(folder / "work"), "-o", "json"]
    done = CliRunner().invoke(app, words)
    assert done.exit_code == 0, done.stderr
    [item] = json.loads(done.stdout)["items"]
    assert item["spec"] == document["spec"]
    assert item["status"].keys() == {"smokeTest", "stages"}
    assert {"PreparingData", "Training", "Exporting", "Scoring"} <= {*item["status"]["stages"]}
    assert "passed the smoke test, which has no result" in done.stderr
    assert not any(word in done.stderr for word in ("succeeded", "loss", "exactMatch"))
    assert files_of(folder) == before


@pytest.mark.slow
def test_grpo_takes_its_steps_though_a_random_model_earns_no_reward(folder):
    [status] = smoke(folder, job(objective="grpo", rewards=[{"metric": "exactMatch"}]))
    assert {"Training", "Exporting"} <= {*status.stages}


@pytest.mark.slow
def test_a_pipeline_hands_its_stand_ins_on(folder):
    space = {"learningRate": {"logUniform": {"min": 1e-5, "max": 1e-3}}, "epochs": {"choice": [9]}}
    teacher = job(
        "teacher",
        model={"from": {"name": "tune"}},
        data={"input": ROWS},
        generation={"engine": "vllm"},
    )
    statuses = smoke(
        folder,
        job("search", search={"space": space, "trials": 100, "asha": {}}, compute=LARGE),
        job("tune", training={"fromSweep": "search"}),
        teacher,
        job(
            "student",
            model={"from": {"name": "tune"}, "continueAdapter": True},
            data={"train": {"from": {"name": "teacher"}}},
        ),
    )
    assert [getattr(each, "message", None) for each in statuses] == [None] * 4


@pytest.mark.slow
def test_a_stored_adapter_keeps_its_prompt_format(folder, tiny_model):
    (folder / "own.jsonl").write_text(jsonl({"q": f"Is {n}?", "a": "yes"} for n in range(20)))
    rows = {"uri": "own.jsonl"}
    data = {"train": rows, "promptTemplate": "Say {q}", "columns": {"completion": "a"}}
    real = job(model={"uri": str(tiny_model), "addTokens": ["<new>"]}, data=data)
    [done] = tw.run(write_manifest(folder, real), workdir=folder / "work", in_process=True)
    stored = {"uri": done.status.model_uri}
    *passing, forgetful = smoke(
        folder,
        job("more", model=stored | {"continueAdapter": True}, data={"train": rows}),
        job("ask", model={"uri": str(tiny_model), "adapter": stored}, data={"input": rows}),
        job("forgetful", model=stored),
    )
    assert [getattr(each, "message", None) for each in passing] == [None] * 2
    assert forgetful.message.startswith("In a smoke test: PromptDiffers")


@pytest.mark.slow
def test_group_by_must_name_a_column_but_the_first_rows_may_be_one_group(folder):
    rows = [row | {"customer": n // 100} for n, row in enumerate(sums(300))]
    (folder / "rows.jsonl").write_text(jsonl(rows))
    columns = ("customer", "custmer")
    right, wrong = smoke(folder, *(job(c, data={"train": ROWS, "groupBy": c}) for c in columns))
    assert getattr(right, "message", None) is None
    assert "data.groupBy names custmer" in wrong.message


@pytest.mark.slow
def test_it_fails_where_the_job_would(folder):
    (folder / "scorer.py").write_text("def score(prediction, reference, row):\n  return row['no']")
    statuses = smoke(
        folder,
        job("target", training={"lora": {"targetModules": ["q_prj"]}}),
        job("whole", model={"uri": "pvc://claim/model", "continueAdapter": True}),
        job("scorer", evaluation={"custom": [{"name": "own", "uri": "scorer.py"}]}),
        job("model", model={"uri": "pvc://claim/missing"}),
        job("later", model={"from": {"name": "model"}}),
    )
    reasons = [*["SettingsInvalid"] * 2, "ScorerFailed", "InputNotFound", "UpstreamFailed"]
    assert "pvc://claim/model is a whole model" in statuses[1].message
    assert [(each.phase, each.reason) for each in statuses] == [("Failed", it) for it in reasons]
    assert not any(key.endswith("Uri") for each in statuses for key in each.to_json())


@pytest.mark.slow
def test_it_fails_for_a_split_or_a_gate_that_it_leaves_out(folder, monkeypatch, capsys):
    gated = {"metrics": ["exactMatch"], "require": [{"metric": "exactMatch", "atLeast": 0.5}]}
    statuses = smoke(
        folder,
        job("groups", data={"train": ROWS, "groupBy": "customer"}),
        greedy := job("split", data={"train": ROWS, "evalRows": 5000}),
        job("gate", data={"train": ROWS, "evalRows": 3}, evaluation=gated),
        job("later", model={"from": {"name": "gate"}}),
    )
    reasons = ["DataInvalid", "DataInvalid", "GateInconclusive", "UpstreamFailed"]
    assert [each.reason for each in statuses] == reasons

    monkeypatch.setattr("tunewright.sdk.local.smoke._MOST_CHECKED_BYTES", 100)
    assert smoke(folder, greedy)[0].stages
    assert "tunewright check" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_stand_in_has_the_layers_and_the_vocabulary_of_its_family(tmp_path, family):
    real = save_family(tmp_path / "real", family)
    run = local_run(tmp_path, real, sums(2))
    made = write_stand_in(ModelSource(uri="real"), run, tmp_path / "made")
    theirs, ours = (loader_of(family).from_pretrained(each) for each in (real, made))
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    assert ours.num_parameters() < theirs.num_parameters()
    logits = ours(input_ids=torch.tensor([[3, tiny.VOCABULARY - 1]])).logits
    assert (logits.shape[-1], bool(logits.isfinite().all())) == (tiny.VOCABULARY, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["openai/gpt-oss-20b", pytest.param("google/flan-ul2", marks=pytest.mark.slowest)]
)
def test_a_model_of_a_real_size_is_trained_and_merged(folder, models, name):
    config = SHAPES[name][0]
    shutil.copytree(models["t5" if config.is_encoder_decoder else "causal"], folder / "real")
    config.save_pretrained(folder / "real")
    [status] = smoke(folder, job(model={"uri": "real"}, output={"merge": True}))
    assert getattr(status, "message", None) is None
