"""What a release builds, installed as a user would: into a new environment outside the checkout."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

from support import servers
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
        start = ("env", "-u", "PYTHONDONTWRITEBYTECODE")

        def run(*words, program="tunewright", offline=True, **options):
            command = [ROOT / "scripts/offline"] * offline + [*start, env / "bin" / program]
            return output_of(*command, *words, cwd=home, **options)

        return run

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


WITH_A_CLIENT = """
import sys, tunewright as tw
client = tw.Client(kubeconfig=sys.argv[1])
for resource in tw.load("pipeline.yaml"):
    client.apply(resource)
print(*sorted(each.metadata.name for each in client.list()))
"""


def test_without_extras_the_client_reaches_a_cluster(install, wheel, tmp_path):
    run = install(wheel)
    (tmp_path / "plane").mkdir()
    with servers.control_plane(tmp_path / "plane") as plane:
        servers.install_chart(plane)
        login = plane.kubeconfig("admin", "admin-token")
        listed = run("-c", WITH_A_CLIENT, login, program="python", offline=False)
    assert listed == "routes routing routing-search\n"
    assert len(list(tmp_path.glob("env/lib/*/site-packages/tunewright*/py.typed"))) == 4


def test_the_extra_report_needs_no_torch(install, wheel, tmp_path):
    run = ROOT / "tests/stored/format-1/volumes/work/runs/job-sweep"
    assert install(f"tunewright[report] @ {wheel}")("report", run) == "job-sweep.html\n"
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))


def test_the_quickstart_teaches_a_model_its_task_from_a_wheel_and_from_git(
    install, wheel, tmp_path, example_model
):
    """Each later call finds the runs of the first. The Python API does the last one again."""

    def quickstart(tunewright):
        items = json.loads(tunewright("run", *QUICKSTART, "-o", "json"))["items"]
        return [item["status"] for item in items]

    tuned, before, after = quickstart(from_wheel := install(f"tunewright[trainer] @ {wheel}"))
    assert tuned["metrics"]["evalLoss"] < tuned["metrics"]["baseEvalLoss"] / 10
    assert tuned["scores"]["exactMatch"]["gain"]["low"] > 0.7
    assert before["metrics"]["exactMatch"] < 0.1 < 0.9 < after["metrics"]["exactMatch"]

    shutil.rmtree(tmp_path / after["runUri"].replace("pvc://", "home/.tunewright/volumes/"))
    script = "import tunewright as tw; print(tw.run('finetune.yaml', 'before-and-after.yaml')[-1]"
    again = from_wheel("-c", f"{script}.status.metrics.exact_match)", program="python")
    assert float(again) == after["metrics"]["exactMatch"]
    from_git = quickstart(install(f"tunewright[trainer] @ git+{ROOT.as_uri()}", "from-git"))
    assert [status["reused"] for status in from_git] == [True] * 3
