"""`publish.mlflow`, against a real MLflow server."""

import shutil
from pathlib import Path

import mlflow
import pytest
import requests
import torch
from huggingface_hub import constants
from peft import AutoPeftModelForSeq2SeqLM, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import servers, web
from support.classifiers import by_pipeline, classifier_run, save_base, tickets
from support.inference import chat_ids, generated
from support.publishing import (
    contents,
    drive,
    export_of,
    finished_run,
    killed_at_each_call,
    new_run,
    published,
)
from support.scoring import ended, gated_run, labelled
from tunewright.sdk.versions import promote_version
from tunewright_trainer.storage.location import Location

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with servers.mlflow_server(tmp_path_factory.mktemp("mlflow")) as (uri, _):
        yield uri


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    return mlflow.MlflowClient(server)


def tracked(uri):
    return {"tracking": {"mlflow": {"trackingUri": uri}}}


@pytest.mark.parametrize("merge", [False, True])
def test_mlflow_loads_the_alias_and_answers_as_the_export_does(
    tmp_path, tiny_model, server, client, s3, merge
):
    name, output = f"team's model {merge}", {"merge": True, "uri": f"{s3}/registered"}
    sections = {"training": {"maxSteps": 20}, "output": output if merge else None}
    run = finished_run(tmp_path, tiny_model, uid=name, **sections, **tracked(server))
    found = published(run, uri="copy", mlflow={"name": name, "alias": "candidate"})
    assert found.mlflow.to_json() == {"name": name, "version": "1"}

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "copy")
    ours, base = (
        generated(
            AutoModelForCausalLM.from_pretrained(each), tokenizer, chat_ids(tokenizer, "Add 3.")
        )
        for each in (tmp_path / "copy", tiny_model)
    )
    served = mlflow.pyfunc.load_model(f"models:/{name}@candidate")
    asked = {"messages": [{"role": "user", "content": "Add 3."}], "max_tokens": 6}
    [answer] = served.predict(asked, params=None)
    assert answer["choices"][0]["message"]["content"].strip() == ours.strip() != base.strip()


def test_an_adapter_is_loaded_on_the_commit_that_it_was_trained_on(
    tmp_path, tiny_model, server, client, monkeypatch
):
    repo = tmp_path / "hub/models--org--base"
    for commit in "ab":
        shutil.copytree(tiny_model, tmp_path / commit)
        (snapshot := repo / "snapshots" / (commit * 40)).mkdir(parents=True)
        for file in (tmp_path / commit).iterdir():  # as in the Hub's cache
            (snapshot / file.name).symlink_to(file)
    moved = AutoModelForCausalLM.from_pretrained(tiny_model)
    moved.get_input_embeddings().weight.data.neg_()
    moved.save_pretrained(tmp_path / "b")
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text("a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repo.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    run = finished_run(tmp_path, {"name": "org/base"}, uid="pinned", **tracked(server))
    (repo / "refs/main").write_text("b" * 40)
    published(run, uri="copy", mlflow={"name": "pinned"})

    ours = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(tiny_model), tmp_path / "copy"
    )
    served = mlflow.transformers.load_model("models:/pinned/1", return_type="components")["model"]
    ids = torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(served(ids).logits, ours(ids).logits)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "copy")
    asked = {"messages": [{"role": "user", "content": "Add 3."}], "max_tokens": 6}
    [answer] = mlflow.pyfunc.load_model("models:/pinned/1").predict(asked, params=None)
    expected = generated(ours, tokenizer, chat_ids(tokenizer, "Add 3."))
    assert answer["choices"][0]["message"]["content"].strip() == expected.strip()


def test_running_again_mends_a_truncated_artifact(tmp_path, tiny_model, server, client):
    run = finished_run(tmp_path, tiny_model, uid="mended", **tracked(server))
    published(run, mlflow={"name": "mended"})
    version = client.get_model_version("mended", "1")
    folder = f"{version.source.rpartition('/')[2]}/model"
    (cut := tmp_path / "adapter_model.safetensors").write_bytes(b"cut")
    client.log_artifact(version.run_id, cut, folder)
    assert published(run, mlflow={"name": "mended"}).mlflow.version == "1"
    assert contents(Path(client.download_artifacts(version.run_id, folder))) == export_of(run)


def test_a_gguf_export_in_a_bucket_is_registered_with_no_loader(
    tmp_path, tiny_model, server, client, s3
):
    output = {"quantization": "gguf", "uri": f"{s3}/gguf"}
    sections = tracked(server) | {"output": output, "publish": {"mlflow": {"name": "gguf"}}}
    report = ended(gated_run(tmp_path, tiny_model, labelled(24), **sections))
    assert report.failure is None
    folder = Path(mlflow.artifacts.download_artifacts("models:/gguf/1", dst_path=tmp_path / "got"))
    assert mlflow.models.Model.load(folder).flavors == {"gguf": {"file": "model/model.gguf"}}
    assert [*folder.rglob("*.gguf")] == [folder / "model/model.gguf"]


@pytest.mark.slowest
def test_an_int8_export_names_its_library_and_loads(tmp_path, tiny_model, server, client):
    sections = {"output": {"quantization": "int8"}, "publish": {"mlflow": {"name": "int8"}}}
    report = ended(gated_run(tmp_path, tiny_model, labelled(24), **tracked(server) | sections))
    assert report.failure is None
    folder = Path(mlflow.artifacts.download_artifacts("models:/int8/1", dst_path=tmp_path / "got"))
    assert "compressed-tensors==" in (folder / "requirements.txt").read_text()
    asked = {"messages": [{"role": "user", "content": "7 two"}]}
    [reply] = mlflow.pyfunc.load_model(str(folder)).predict(asked)
    assert reply["choices"][0]["message"]["content"] == "no"


def test_a_classifier_is_tracked_with_its_rate_and_served_as_exported(tmp_path, server, client):
    base, training = save_base(tmp_path / "base", "bert"), {"learningRate": None, "maxSteps": 3}
    sections = tracked(server) | {"publish": {"mlflow": {"name": "router"}}}
    found = ended(classifier_run(tmp_path, base, tickets(30), {}, training, **sections)).results

    assert client.get_run(found.mlflow.run_id).data.params["training.learningRate"] == "0.0001"
    texts = ["7 parcel", "an invoice" * 99]
    served = mlflow.pyfunc.load_model("models:/router/1").predict(texts)
    for row, own in zip(served.itertuples(), by_pipeline(found.model_uri, texts), strict=True):
        assert row.score == pytest.approx(own[row.label]) == max(own.values())


def test_an_encoder_decoder_loads_as_components(tmp_path, tiny_t5, server, client):
    run = finished_run(tmp_path, tiny_t5, **tracked(server))
    published(run, mlflow={"name": "t5"})
    model = mlflow.transformers.load_model("models:/t5/1", return_type="components")["model"]
    ours = AutoPeftModelForSeq2SeqLM.from_pretrained((Location.of(run.uri, run) / "model").path)
    inputs = {"input_ids": torch.tensor([[5, 6, 7]]), "labels": torch.tensor([[8, 9]])}
    torch.testing.assert_close(model(**inputs).logits, ours(**inputs).logits)


@pytest.mark.slowest
def test_there_is_one_version_wherever_it_is_killed(tmp_path, tiny_model, server, client):
    run = finished_run(tmp_path, tiny_model, uid="killed", **tracked(server))

    def attempt(number):
        return published(run, mlflow={"name": f"killed-{number}", "alias": "candidate"})

    for number in killed_at_each_call(requests.Session, "request", attempt):
        assert attempt(number).mlflow.version == "1"
        [version] = client.search_model_versions(f"name = 'killed-{number}'")
        assert client.get_registered_model(version.name).aliases == {"candidate": "1"}


def test_a_run_made_anew_leaves_the_earlier_version_alone(tmp_path, tiny_model, server, client):
    exports = []
    for steps in (2, 3):
        shutil.rmtree(folder := tmp_path / "job", ignore_errors=True)
        output = {"uri": "runs", "runId": "same"}
        run = finished_run(
            folder, tiny_model, training={"maxSteps": steps}, output=output, **tracked(server)
        )
        published(run, mlflow={"name": "anew"})
        exports.append(export_of(run))
    versions = (mlflow.artifacts.download_artifacts(f"models:/anew/{n}") for n in (1, 2))
    assert [contents(Path(each, "model")) for each in versions] == exports
    assert exports[0] != exports[1]


def test_an_earlier_run_does_not_take_its_alias_back(tmp_path, tiny_model, server, client):
    target = {"name": "moved", "alias": "candidate"}
    first, second = (
        finished_run(tmp_path / uid, tiny_model, uid=uid, **tracked(server)) for uid in "ab"
    )
    versions = [published(run, mlflow=target).mlflow.version for run in (first, second, first)]
    assert versions == ["1", "2", "1"]
    assert client.get_registered_model("moved").aliases == {"candidate": "2"}


def test_publish_alias_moves_there_too_and_so_does_a_rollback(tmp_path, tiny_model, server, client):
    targets = {"uri": f"{tmp_path}/served", "alias": "production", "mlflow": {"name": "weekly"}}
    for number, uid in enumerate("ab", start=1):
        published(finished_run(tmp_path, tiny_model, uid=uid, **tracked(server)), **targets)
        assert client.get_registered_model("weekly").aliases == {"production": str(number)}
    promote_version(f"{tmp_path}/served@1", "production", None, tmp_path)
    assert client.get_registered_model("weekly").aliases == {"production": "1"}


def test_the_check_before_training_leaves_no_model(tmp_path, tiny_model, server, client):
    client.create_registered_model("known")
    before = [(each.name, each.tags) for each in client.search_registered_models(max_results=999)]
    for name in ("known", "new"):
        report = drive(new_run(tmp_path, tiny_model, **tracked(server)), mlflow={"name": name})
        assert "Ray was asked for" in report.failure.message
    assert [(e.name, e.tags) for e in client.search_registered_models(max_results=999)] == before


@pytest.mark.parametrize(
    ("status", "retry"), [(401, "Never"), (403, "Never"), (502, "Counted"), (503, "Counted")]
)
def test_a_refusal_comes_before_training(tmp_path, tiny_model, status, retry, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "a-token-of-mine")
    with web.serving(
        lambda request: (status, {}, request.headers["Authorization"].encode())
    ) as uri:
        failure = drive(new_run(tmp_path, tiny_model, **tracked(uri)), mlflow={"name": "m"}).failure
    assert (failure.reason, failure.retry) == ("PublishFailed", retry)
    assert "a-token-of-mine" not in failure.message
