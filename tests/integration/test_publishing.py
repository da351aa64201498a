"""`publish` to a folder, a bucket, a registry and a stand-in for the Hub."""

import json
import tracemalloc
from pathlib import Path
from tempfile import mkdtemp

import httpx2
import pytest
import requests
from huggingface_hub import constants
from peft import AutoPeftModelForCausalLM

from support import model_hub, web
from support.publishing import (
    contents,
    drive,
    export_of,
    finished_run,
    killed_at_each_call,
    new_run,
    published,
)
from support.registry import PASSWORD, basic, pull, registry
from support.scoring import BRIEFLY, labelled, trained_and_scored
from support.servers import free_ports
from support.training import local_run
from tunewright.sdk.versions import list_versions, promote_version
from tunewright.views.results import figures
from tunewright_api.kinds import KINDS
from tunewright_api.run import REGISTRY_LOGIN
from tunewright_api.sweep import SweepResults
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import PROMPT_HASHES, RunDirectory

OWNER = "tunewright-run.json"
MAY_TRAIN = "Ray was asked for"


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model):
    return finished_run(tmp_path_factory.mktemp("adapter"), tiny_model)


@pytest.fixture(scope="module")
def merged(tmp_path_factory, tiny_model):
    folder = tmp_path_factory.mktemp("merged")
    return finished_run(folder, tiny_model, uid="uid-2", output={"merge": True})


@pytest.fixture
def untrained(tmp_path, tiny_model):
    return new_run(tmp_path / "new", tiny_model, uid="uid-3")


@pytest.fixture(autouse=True)
def docker_login(tmp_path, monkeypatch):
    """Never the user's own."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (file := tmp_path / "config.json").write_text('{"auths": {}}')
    return file


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with registry(tmp_path_factory.mktemp("registry")) as found:
        yield found


@pytest.fixture
def hub(monkeypatch):
    with web.serving(stand_in := model_hub.ModelHub()) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_TOKEN", model_hub.WRITE)
        yield stand_in


@pytest.fixture(params=["claim", "bucket"])
def parent(request, tmp_path):
    root = request.getfixturevalue("s3") if request.param == "bucket" else "pvc://models"
    return f"{root}/{tmp_path.name}"


def copy_at(uri, run):
    files = contents(Location.of(uri, run))
    hashes, own = files.pop(PROMPT_HASHES, None), contents(Location.of(run.uri, run) / "model")
    assert hashes == own.get(PROMPT_HASHES) or "adapter_config.json" not in files
    return {name: file for name, file in files.items() if name != OWNER}


def test_a_copy_is_whole_or_does_not_load_wherever_it_is_killed(run, parent):
    def attempt(number):
        return published(run, uri=f"{parent}/v{number}")

    for number in killed_at_each_call(Location, "copy_to", attempt):
        left = copy_at(uri := f"{parent}/v{number}", run)
        if parent.startswith("pvc"):
            assert not Path(Location.of(uri, run).path).exists()
        assert "adapter_config.json" not in left or left == export_of(run)
        assert attempt(number).uri == attempt(number).uri == uri
        assert copy_at(uri, run) == export_of(run)
    assert [name for name in Location.of(parent, run).children() if name[:1] == "."] == []


def halved(content):
    return content[: len(content) // 2]


def with_a_bit_changed(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


DAMAGE = [
    ("tokenizer.json", lambda content: b""),
    ("tokenizer.json", with_a_bit_changed),
    ("tokenizer_config.json", halved),
    ("adapter_config.json", lambda content: bytes(len(content))),
    ("chat_template.jinja", halved),
    ("chat_template.jinja", lambda content: b""),
    ("adapter_model.safetensors", halved),
    ("adapter_model.safetensors", with_a_bit_changed),
    ("tunewright.json", halved),
]


def test_a_damaged_export_is_not_published(tmp_path, tiny_model):
    run = finished_run(tmp_path, tiny_model)
    export = Path(Location.of(run.uri, run).path, "model")
    for name, damage in DAMAGE:
        (export / name).write_bytes(damage(content := (export / name).read_bytes()))
        failure = drive(run, uri="served").failure
        assert (failure.reason, str(export / name) in failure.message) == ("RunDamaged", True)
        assert not (tmp_path / "served").exists()
        (export / name).write_bytes(content)
    for name in ("README.md", "adapter_config.json", "chat_template.jinja"):
        (export / name).write_bytes(b" " + (export / name).read_bytes())
    assert copy_at(published(run, uri="served").uri, run) == export_of(run)


def test_running_again_mends_a_copy_and_keeps_its_edits(run, parent):
    copy = Location.of(published(run, uri=parent).uri, run)
    for name, damage in [*DAMAGE, ("README.md", halved)]:
        (copy / name).write(damage((copy / name).read()))
        assert copy_at(published(run, uri=parent).uri, run) == export_of(run)
    edits = {"README.md": b"Ours.", "tokenizer_config.json": b'{"model_max_length": 9}'}
    for name, content in edits.items():
        (copy / name).write(content)
    assert copy_at(published(run, uri=parent).uri, run) == export_of(run) | edits


def test_a_folder_that_is_taken_is_refused_before_training_and_stays(run, untrained, parent):
    untrained = untrained.replace(mounts=run.mounts)
    assert MAY_TRAIN in drive(untrained, uri=f"{parent}/v1").failure.message
    published(run, uri=f"{parent}/v1")
    Location.of(f"{parent}/notes/todo.txt", run).write(b"mine")
    for name, words in [
        ("v1", f"another run, {run.uri.rpartition('/')[2]}."),
        ("notes", "other files, such as todo.txt"),
        ("notes/todo.txt", "It is a file"),
    ]:
        failure = drive(untrained, uri=f"{parent}/{name}").failure
        assert (failure.reason, failure.retry) == ("PublishConflict", "Never")
        assert words in failure.message
    assert copy_at(f"{parent}/v1", run) == export_of(run)
    assert contents(Location.of(f"{parent}/notes", run)) == {"todo.txt": b"mine"}


def test_a_run_that_is_made_anew_under_its_name_is_another_run(tmp_path, tiny_model):
    published(first := finished_run(tmp_path, tiny_model), uri="served")
    AutoPeftModelForCausalLM.from_pretrained(tmp_path / "served")
    Location.of(first.uri, first).remove()
    assert (
        drive(finished_run(tmp_path, tiny_model), uri="served").failure.reason == "PublishConflict"
    )


@pytest.mark.slow
def test_an_export_that_has_changed_is_not_reported_as_the_one_that_went_out(
    tmp_path, tiny_model, host, hub
):
    def targets(name):
        image = {"ref": f"{host}/edited:{name}", "insecure": True}
        return {"uri": name, "oci": image, "hub": {"repo": "acme/edited", "tag": name}}

    first = published(run := finished_run(tmp_path, tiny_model), **targets("v1"))
    before, file = export_of(run), Location.of(run.uri, run) / "model/chat_template.jinja"
    file.write(b"Edited. " + (template := file.read()))
    for field, target in targets("v1").items():
        assert drive(run, **{field: target}).failure.reason == "PublishConflict"
    assert copy_at("v1", run) == before
    assert published(run, **targets("v2")) == published(run, **targets("v2"))
    assert copy_at("v2", run) == export_of(run)
    file.write(template)
    assert published(run, **targets("v1")) == first


def test_an_adapter_that_another_process_exports_anew_would_be_the_same(run):
    targets = json.loads(export_of(run)["adapter_config.json"])["target_modules"]
    assert len(targets) > 4
    assert targets == sorted(targets)


def test_a_missing_bucket_fails_before_training(untrained, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    failure = drive(untrained, uri="s3://forbidden/model").failure
    assert (failure.reason, failure.retry) == ("PublishFailed", "Never")
    assert failure.message.startswith("publish.uri: cannot publish to s3://forbidden/model.")


def test_the_merged_model_goes_out_and_an_adapter_names_a_base_that_does_not(run, merged, tmp_path):
    report = drive(merged, uri=str(tmp_path / "whole"))
    assert copy_at(str(tmp_path / "whole"), run) == export_of(merged, "merged")
    assert report.results.warnings is None
    [warning] = drive(run, uri=str(tmp_path / "adapter")).results.warnings
    assert warning.reason == "BaseNotPublished"


def test_a_sweep_publishes_its_winner(tmp_path, tiny_model, run):
    sweep = new_run(tmp_path, tiny_model, search={"space": {"lora.rank": {"choice": [1, 2]}}})
    directory = RunDirectory.claim(sweep)
    for name, content in export_of(run).items():
        (directory / "model" / name).write(content)
    best = {"trial": "1", "config": {}, "evalLoss": 1, "step": 2, "checkpointUri": "gone"}
    directory.finish(SweepResults(best=best | {"modelUri": (directory / "model").uri}))
    assert copy_at(published(sweep, uri="served").uri, sweep) == export_of(run)


def test_nothing_goes_out_until_the_gates_hold(tmp_path, tiny_model, monkeypatch):
    def with_bar(bar):
        require = [{"metric": "exactMatch", "atLeast": bar}]
        evaluation = {"metrics": ["exactMatch"], "require": require, "generation": BRIEFLY}
        sections = {"training": {"maxSteps": 1}, "evaluation": evaluation}
        return local_run(tmp_path, tiny_model, labelled(50), {"evalRows": 30}, **sections)

    results = trained_and_scored(with_bar(1))
    RunDirectory.claim(with_bar(1)).finish(results)
    assert drive(with_bar(1), uri="served").failure.reason == "GateFailed"
    assert not (tmp_path / "served").exists()
    assert copy_at(published(with_bar(0), uri="served").uri, with_bar(0)) == export_of(with_bar(0))


def test_a_failure_names_its_target_and_the_others_are_served(run, host, hub, tmp_path):
    [closed] = free_ports(1)
    publish = {"uri": str(tmp_path / "copy"), "hub": {"repo": "acme/support"}}
    down = {"ref": f"127.0.0.1:{closed}/support:v1", "insecure": True}
    report = drive(run, **publish, oci=down)
    assert (report.failure.reason, report.failure.retry) == ("PublishFailed", "Counted")
    assert report.failure.message.startswith(f"publish.oci: cannot publish to {down['ref']}.")
    assert (report.results.progress.stage, report.results.complete) == ("Publishing", True)
    assert list(report.results.published.to_json()) == ["uri", "hub"]

    report = drive(run, **publish, oci=down | {"ref": f"{host}/left:v1"})
    assert len(hub.repos["acme/support"].commits) == 2
    shown = dict(figures(KINDS[run.kind], report.results))
    assert shown["published hub"] == f"acme/support {report.results.published.hub.commit}"
    assert shown["published oci"].startswith(f"{host}/left@sha256:")


def test_an_outage_stops_a_new_run_and_not_one_that_has_begun(untrained):
    down = {"ref": f"127.0.0.1:{free_ports(1)[0]}/support:v1", "insecure": True}
    assert "It does not respond" in drive(untrained, oci=down).failure.message
    (Location.of(untrained.uri, untrained) / "checkpoints/step-1-1/part").write(b"")
    assert MAY_TRAIN in drive(untrained, oci=down).failure.message


def test_a_driver_without_workers_never_trains(untrained):
    report = drive(untrained.replace(only_publish=True), uri="served")
    assert (report.failure.reason, report.results.progress.stage) == ("RunDamaged", "Checking")


@pytest.mark.parametrize("login", [None, "htpasswd", "token"])
def test_skopeo_pulls_the_image(merged, untrained, login, docker_login, tmp_path, monkeypatch):
    with registry(tmp_path, login) as host:
        oci = {"ref": f"{host}/models/support:v3", "insecure": login != "token"}
        monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
        if login == "token":
            assert "CERTIFICATE_VERIFY_FAILED" in drive(untrained, oci=oci).failure.message
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        for wrong in [None, basic(password="a-wrong-password"), basic("reader")] if login else []:
            docker_login.write_text(json.dumps({"auths": {host: {"auth": wrong}} if wrong else {}}))
            failure = drive(untrained, oci=oci).failure
            assert (failure.reason, failure.retry) == ("PublishFailed", "Never")
            assert "401" in failure.message
            assert "docker login" in failure.message
        docker_login.write_text(json.dumps({"auths": {f"https://{host}": {"auth": basic()}}}))
        assert MAY_TRAIN in drive(untrained, oci=oci).failure.message

        pinned = published(merged, oci=oci).oci
        wanted = {f"models/{name}": file for name, file in export_of(merged, "merged").items()}
        assert contents(pull(oci["ref"], tmp_path / "by-tag")) == wanted
        assert contents(pull(pinned, tmp_path / "by-digest", "arm64")) == wanted
        assert drive(untrained, oci=oci).failure.reason == "PublishConflict"


def test_on_a_cluster_the_login_is_that_of_the_secret(run, tmp_path):
    with registry(tmp_path, "htpasswd") as host:
        oci = {"ref": f"{host}/support:v1", "insecure": True, "secretName": "registry"}
        in_a_pod = run.replace(report_to="report", mounts=tmp_path)
        assert "has no Secret registry" in drive(in_a_pod, oci=oci).failure.message
        wrong, right = ({"username": "writer", "password": each} for each in ("no", PASSWORD))
        scopes = {"": wrong, "/sup": wrong, "/team": wrong, "/support": right}
        auths = {"other.example.com": {}} | {host + path: each for path, each in scopes.items()}
        login = {"auths": auths}
        Location.local(tmp_path / REGISTRY_LOGIN).write(json.dumps(login).encode())
        assert pull(published(in_a_pod, oci=oci).oci, tmp_path / "image")


def test_a_tag_is_whole_or_missing_wherever_the_push_is_killed(run, merged, host, tmp_path):
    def attempt(number, source=run):
        return drive(source, oci={"ref": f"{host}/killed-{number}:v1", "insecure": True})

    wanted = {f"models/{name}": file for name, file in export_of(run).items()}
    digests = set()
    for number in killed_at_each_call(requests.Session, "request", attempt):
        left = pull(f"{host}/killed-{number}:v1", tmp_path / f"left-{number}")
        assert left is None or contents(left) == wanted
        digests.add(attempt(number).results.published.oci.partition("@")[2])
    assert len(digests) == 1
    assert attempt(1, merged).failure.reason == "PublishConflict"
    assert contents(pull(f"{host}/killed-1:v1", tmp_path / "kept")) == wanted


@pytest.mark.slow
def test_a_large_file_is_never_in_memory(tmp_path, tiny_model, s3, host):
    run = finished_run(tmp_path, tiny_model, output={"uri": f"{s3}/large"})
    with (large := tmp_path / "large.safetensors").open("wb") as file:
        file.truncate(256 << 20)
    Location.local(large).copy_to(Location.of(run.uri, run) / "model" / large.name)
    tracemalloc.start()
    try:
        published(run, uri="copy", oci={"ref": f"{host}/large:v1", "insecure": True})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 128 << 20
    assert (
        pull(f"{host}/large:v1", tmp_path / "image") / "models" / large.name
    ).stat().st_size == 256 << 20


def test_the_hub_gets_one_commit_wherever_it_is_killed(run, hub):
    def attempt(number):
        return published(run, hub={"repo": f"acme/m{number}", "tag": "v1"})

    for number in killed_at_each_call(httpx2.Client, "send", attempt):
        found, repo = attempt(number).hub, hub.repos[f"acme/m{number}"]
        assert (len(repo.commits), repo.private, repo.tags) == (2, True, {"v1": found.commit})
        assert repo.at("v1")["files"] == export_of(run) | {".gitattributes": b""}


def test_a_new_tag_replaces_the_model_on_main_and_nothing_else_does(run, merged, hub):
    first = published(run, hub={"repo": "acme/support", "tag": "v1"}).hub
    repo = hub.repos["acme/support"]
    repo.commit("Add a licence", "", repo.at("main")["files"] | {"LICENSE": b"mine"})
    for taken in ({"tag": "v1"}, {}, {"tag": "main"}):
        assert (
            drive(merged, hub={"repo": "acme/support"} | taken).failure.reason == "PublishConflict"
        )
    published(merged, hub={"repo": "acme/support", "tag": "v2"})
    others = {".gitattributes": b"", "LICENSE": b"mine"}
    assert repo.at("main")["files"] == export_of(merged, "merged") | others
    assert published(run, hub={"repo": "acme/support", "tag": "v1"}).hub == first
    assert len(repo.commits) == 4


def test_a_model_in_another_format_is_not_replaced_without_a_tag(run, hub):
    repo = hub.repos["acme/theirs"] = model_hub.Repo(True)
    repo.commit("Add ours", "", {"README.md": b"card", "model.gguf": b"w", "config.json": b"{}"})
    assert drive(run, hub={"repo": "acme/theirs"}).failure.reason == "PublishConflict"
    assert len(repo.commits) == 1


def test_a_public_repository_must_be_asked_for(run, untrained, hub):
    assert (
        MAY_TRAIN in drive(untrained, hub={"repo": "acme/open", "private": False}).failure.message
    )
    assert "It is public" in drive(run, hub={"repo": "acme/open"}).failure.message
    assert len(hub.repos["acme/open"].commits) == 1


@pytest.mark.parametrize("token", [model_hub.READ, "hf_has_expired", "hf_broken\x01token"])
def test_a_wrong_token_fails_before_training_and_is_written_nowhere(
    run, untrained, hub, token, monkeypatch, caplog
):
    published(run, hub={"repo": "acme/support", "tag": "v1"})
    monkeypatch.setenv("HF_TOKEN", token)
    for repo in ("acme/support", "acme/new"):
        failure = drive(untrained, hub={"repo": repo, "tag": "v2"}).failure
        assert (failure.reason, failure.retry) == ("PublishFailed", "Never")
        assert "Set HF_TOKEN" in failure.message
        stored = b"".join(contents(Location.of(untrained.uri, untrained)).values()).decode()
        assert token[:9] not in failure.message + caplog.text + stored


def test_only_a_job_on_a_cluster_is_advised_to_change_its_retry_token(run, untrained, tmp_path):
    published(run, uri=(taken := str(tmp_path / "taken")))
    local, in_a_pod = (
        drive(untrained.replace(report_to=name), uri=taken).failure.message
        for name in (None, "report")
    )
    assert local.endswith("After the fix, run the same command again.")
    assert in_a_pod.endswith("After the fix, change runPolicy.retryToken.")


@pytest.mark.slow
def test_the_alias_moves_last_in_every_target_and_so_does_a_rollback(
    run, merged, host, hub, tmp_path
):
    oci = {"ref": f"{host}/weekly:v{{version}}", "insecure": True}
    targets = {"uri": f"{tmp_path}/served", "alias": "production", "oci": oci}
    targets["hub"] = {"repo": "acme/weekly"}

    def assert_live(export, number):
        image = contents(pull(f"{host}/weekly:production", Path(mkdtemp(dir=tmp_path))))
        assert image == {f"models/{name}": file for name, file in export.items()}
        tags = hub.repos["acme/weekly"].tags
        assert tags["production"] == tags[f"v{number}"]
        assert list_versions(f"{tmp_path}/served@production", tmp_path)[0]["version"] == number

    published(run, **targets)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_TOKEN", model_hub.READ)
        refused = drive(merged, **targets)
    assert (refused.failure.reason, refused.results.published.alias) == ("PublishFailed", None)
    assert pull(f"{host}/weekly:v2", tmp_path / "second")
    assert_live(export_of(run), 1)
    assert published(merged, **targets).version == 2
    assert_live(export_of(merged, "merged"), 2)
    promote_version(f"{tmp_path}/served@1", "production", None, tmp_path)
    published(merged, **targets)
    assert_live(export_of(run), 1)
