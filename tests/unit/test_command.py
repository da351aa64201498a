import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from support.command import write_manifest
from support.manifests import ROOT, manifest
from tunewright.main import app
from tunewright_api.manifests import load_documents


def tunewright(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin)


def test_render_prints_the_children_of_the_example():
    result = tunewright("render", "-f", ROOT / "examples/finetune.yaml")
    assert [each["kind"] for each in load_documents(result.stdout)] == [
        *("ConfigMap", "ConfigMap", "ServiceAccount", "Role", "RoleBinding"),
        *("NetworkPolicy", "RayJob"),
    ]


def test_manifests_come_from_files_folders_and_standard_input(tmp_path):
    path = write_manifest(tmp_path, manifest())
    result = tunewright("render", "-f", path, tmp_path, "-f", "-", stdin=json.dumps(manifest()))
    assert result.stdout.count("kind: RayJob") == 3


def test_render_needs_an_output(tmp_path):
    path = write_manifest(tmp_path, manifest(output=None))
    assert tunewright("render", "-f", path).exit_code == 2
    assert "gs://b/job-" in tunewright("render", "-f", path, "--output-uri", "gs://b").stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        ("a: [", "not valid YAML"),
        ("kind: A\nkind: B", "kind is set twice"),
        ("just words", "has no kind"),
        ("kind: Secret", "No FineTuneJob"),
        (json.dumps(manifest() | {"kind": "FinetuneJob"}), "use FineTuneJob"),
        (json.dumps(manifest(training={"learning_rate": 1})), "did you mean learningRate?"),
        (json.dumps(manifest(data={"train": {"uri": "configmap://a/b"}})), "no ConfigMap a"),
        (json.dumps(manifest(training={"fromSweep": "a"})), "HyperSweep a is not in the manifests"),
        (json.dumps(manifest(model={"from": {"name": "job"}})), "leads in a circle"),
    ],
)
def test_bad_input_exits_with_2_and_runs_nothing(tmp_path, content, words):
    if content:
        (tmp_path / "job.yaml").write_text(content)
    result = tunewright("run", "-f", tmp_path / "job.yaml", "--workdir", tmp_path, "-o", "json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
    assert not (tmp_path / "runs").exists()


def test_a_failed_job_exits_with_1_and_unused_fields_are_named(tmp_path):
    job = manifest(
        data={"train": {"uri": "typo.jsonl"}},
        output=None,
        pod={"image": "x"},
        compute={"workers": 2, "memory": "1Gi"},
    )
    result = tunewright("run", "-f", write_manifest(tmp_path, job), "--workdir", tmp_path)
    assert result.exit_code == 1
    assert f"InputNotFound\n  There is no file at {tmp_path}/typo.jsonl" in result.stdout
    assert "Not used outside a cluster: compute.memory, pod.image." in result.stderr


def test_the_command_starts_without_heavy_libraries():
    code = "import sys, tunewright.main; print({'torch', 'ray', 'kopf'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
