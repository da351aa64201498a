"""Every kind of storage behaves the same. S3 is a real server, and Google's store an emulator."""

import sys
from urllib.request import urlopen
from uuid import uuid4

import pytest

from support import servers
from support.kubectl import eventually
from support.manifests import jsonl, resource, sums
from support.training import KilledError, start, train
from tunewright_api.run import resolve
from tunewright_api.spec.source import Source
from tunewright_trainer.data.sources.listing import list_files
from tunewright_trainer.errors import JobError
from tunewright_trainer.storage.artifacts import upload
from tunewright_trainer.storage.location import Location
from tunewright_trainer.storage.run_directory import RunDirectory


@pytest.fixture(scope="module")
def gs(tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("gs"), servers.free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    command += ["--host=127.0.0.1", f"--port={port}", "--default-bucket=bucket"]
    with (
        servers.running(command, folder / "log", cwd=folder),
        pytest.MonkeyPatch.context() as patch,
    ):
        eventually(lambda: urlopen(f"http://127.0.0.1:{port}").read())
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        yield "gs://bucket"


@pytest.fixture(params=["path", "pvc", "s3", "gs"])
def root(request, tmp_path):
    fixed = {"path": str(tmp_path), "pvc": "pvc://claim"}.get(request.param)
    return f"{fixed or request.getfixturevalue(request.param)}/{uuid4().hex}"


def run_at(root, folder):
    owner = resource(
        model={"uri": f"{root}/base"},
        data={"train": {"uri": f"{root}/my rows+é.jsonl"}},
        training={"maxSteps": 8, "checkpointEverySteps": 2},
        output={"uri": f"{root}/runs"},
    )
    return resolve(owner, default_output="", origin="uid", attempt=1).but(mounts=folder)


def test_files_and_folders(root, tmp_path):
    folder = Location.of(root, run_at(root, tmp_path))
    assert (folder.children(), (folder / "a").is_file()) == ([], False)
    big = bytes(range(256)) * 50_000  # past the size at which an upload is sent in parts
    for name, content in {"a/big.gz": big, "a/b/c": b"old", "ab": b""}.items():
        (folder / name).write(content)
    (folder / "a/b/c").write(b"new")
    assert ((folder / "a/big.gz").read(), (folder / "a/b/c").read()) == (big, b"new")
    assert (folder.children(), (folder / "a").file_sizes()) == (["a", "ab"], {"big.gz": len(big)})
    for _ in range(2):
        (folder / "a").remove()
    assert folder.children() == ["ab"]


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("", ["a.csv", "b.csv.gz", "more/c.csv"]),
        ("/more/", ["more/c.csv"]),
        ("/*.csv", ["a.csv"]),
        ("/**/?.csv*", ["a.csv", "b.csv.gz", "more/c.csv"]),
        ("/m*/[a-c].csv", ["more/c.csv"]),
    ],
)
def test_a_folder_or_a_glob_of_data(root, tmp_path, path, found):
    run = run_at(root, tmp_path)
    for name in ("more/c.csv", "b.csv.gz", "a.csv", "_SUCCESS", ".old/d.csv", "README.txt"):
        (Location.of(root, run) / name).write(name.encode())
    files = list_files(Source(uri=root + path), "train", run).files
    assert [(file.uri, file.open().read().decode()) for file in files] == [
        (f"{root}/{name}", name) for name in found
    ]


def test_a_whole_run_with_a_break_in_it(root, tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = run_at(root, tmp_path)
    upload(tiny_model, Location.of(run.spec.model.uri, run))
    Location.of(run.spec.data.train.uri, run).write(jsonl(sums(20)).encode())
    with pytest.raises(KilledError):
        train(start(run), die_after=5)
    results, updates = train(task := start(run))
    assert updates[0].progress.completed == 4
    assert results.model_uri == f"{run.uri}/model"
    assert results.checkpoint_uri == f"{run.uri}/checkpoints/step-8-start-2"
    assert (task.directory / "checkpoints").children() == ["step-6-start-2", "step-8-start-2"]


@pytest.mark.parametrize(
    ("bucket", "env", "reason", "retry"),
    [
        ("wrong-key", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "StorageNotWritable", "Never"),
        (
            "no-server",
            {"AWS_ENDPOINT_URL": "http://127.0.0.1:{port}"},
            "StorageUnavailable",
            "Counted",
        ),
    ],
)
def test_a_refusal_is_final_and_an_outage_is_not(
    s3, tmp_path, monkeypatch, bucket, env, reason, retry
):
    for name, value in env.items():
        monkeypatch.setenv(name, value.format(port=servers.free_ports(1)[0]))
    with pytest.raises(JobError) as raised:
        RunDirectory.claim(run_at(f"s3://{bucket}", tmp_path))
    assert (raised.value.failure.reason, raised.value.failure.retry) == (reason, retry)
