"""What a release builds, installed as a user would: into a new environment outside the checkout."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

from support.manifests import ROOT
from tunewright_api.manifests import load_documents

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
REGISTRY = "registry.example.com/ml/"
QUICKSTART = ("-f", "finetune.yaml", "-f", "before-and-after.yaml")


def output_of(*command, exit_code=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == exit_code, done.stderr
    return done.stderr if exit_code else done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output_of("make", "dist", f"DIST={folder}", f"REGISTRY={REGISTRY}", cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def wheel(dist):
    return dist / f"tunewright-{VERSION}-py3-none-any.whl"


@pytest.fixture
def install(tmp_path, dist):
    """Gives the command of a new environment, which runs offline beside a copy of the examples."""
    shutil.copytree(ROOT / "examples", home := tmp_path / "home")

    def installed(requirement, name="env"):
        env = tmp_path / name
        output_of("uv", "venv", "--python", sys.executable, env)
        pinned = ("--python", env, "-c", dist / "constraints.txt")
        output_of("uv", "pip", "install", *pinned, requirement, cwd=home)
        # Python keeps what it compiles, or each of Ray's processes would compile torch anew.
        program = ("env", "-u", "PYTHONDONTWRITEBYTECODE", env / "bin/tunewright")
        offline = ROOT / "scripts/offline"
        return lambda *words, **options: output_of(offline, *program, *words, cwd=home, **options)

    return installed


def test_the_chart_names_the_images_of_the_wheels_version(dist):
    text = output_of("helm", "template", dist / f"tunewright-{VERSION}.tgz")
    assert any(each["kind"] == "CustomResourceDefinition" for each in load_documents(text))
    for image in (f"operator:{VERSION}", f"trainer:{VERSION}-cpu", f"trainer:{VERSION}-cuda"):
        assert f"{REGISTRY}tunewright-{image}" in text


def test_without_extras_render_works_and_the_rest_says_what_to_install(install, wheel):
    tunewright = install(wheel)
    assert tunewright("--version") == f"{VERSION}\n"
    assert tunewright("render", *QUICKSTART).count("kind: RayJob") == 3
    for command in ("run", "check"):
        assert "install tunewright[trainer]" in tunewright(command, *QUICKSTART, exit_code=2)
    assert "install tunewright[report]" in tunewright("report", "./run", exit_code=2)
    for command in ("watch", "logs"):
        assert "nowhere" in tunewright(command, "job", "--kubeconfig", "nowhere", exit_code=2)


def test_the_extra_report_needs_no_torch(install, wheel, tmp_path):
    run = ROOT / "tests/stored/format-1/volumes/work/runs/job-sweep"
    assert install(f"tunewright[report] @ {wheel}")("report", run) == "job-sweep.html\n"
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))


def test_the_quickstart_teaches_a_model_its_task_from_a_wheel_and_from_git(
    install, wheel, tmp_path, example_model
):
    """The second finds the runs of the first, less the last, which it does again."""

    def quickstart(tunewright):
        items = json.loads(tunewright("run", *QUICKSTART, "-o", "json"))["items"]
        return [item["status"] for item in items]

    tuned, before, after = quickstart(install(f"tunewright[trainer] @ {wheel}"))
    assert tuned["metrics"]["evalLoss"] < tuned["metrics"]["baseEvalLoss"] / 10
    assert tuned["scores"]["exactMatch"]["gain"]["low"] > 0.7
    assert before["metrics"]["exactMatch"] < 0.1 < 0.9 < after["metrics"]["exactMatch"]

    shutil.rmtree(tmp_path / after["runUri"].replace("pvc://", "home/.tunewright/volumes/"))
    *_, again = quickstart(install(f"tunewright[trainer] @ git+{ROOT.as_uri()}", "from-git"))
    assert again["metrics"]["exactMatch"] == after["metrics"]["exactMatch"]
