"""What release 0.6.0 added to format 3: new objectives, images, quantized exports and versions.

`format-3-kinds` holds each job below on generated rows: finished, without its checkpoints, and
published under an alias. The jobs that train an adapter start from the export of the first.
"""

import json
import shutil

import pytest

from support.inference import column, read
from support.manifests import ROOT, resource
from support.scoring import BRIEFLY, LEARNING, ended
from tunewright_api.run import resolve
from tunewright_trainer.storage.exports import damage_to
from tunewright_trainer.storage.location import Location

TAUGHT = {"uri": "pvc://work/runs/job-gguf/model"}
ADAPTER = {"maxSteps": 2, "batchSize": 4, "lora": {"rank": 2, "targetModules": ["v_proj"]}}
JOBS = {
    "gguf": {"output": {"quantization": "gguf"}},
    "int4": {"model": TAUGHT, "training": ADAPTER, "output": {"quantization": "int4"}},
    "grpo": {
        "model": TAUGHT,
        "objective": "grpo",
        "rewards": [{"metric": "chrF"}],
        "training": ADAPTER | {"rollout": BRIEFLY | {"temperature": 2}},
    },
    "distill": {
        "model": TAUGHT,
        "objective": "distill",
        "teacher": {"uri": "pvc://work/base"},
        "training": ADAPTER | {"rollout": BRIEFLY},
    },
    "classification": {"objective": "classification", "evaluation": {"metrics": ["exactMatch"]}},
    "images": {"model": {"uri": "pvc://work/llava"}},
}


def stored_run(workdir, kind):
    rows = "pvc://work/images/" if kind == "images" else "pvc://work/"
    spec = {
        "model": {"uri": "pvc://work/base"},
        "data": {"train": {"uri": f"{rows}rows.jsonl"}, "test": {"uri": f"{rows}test.jsonl"}},
        "training": LEARNING | {"maxSteps": 40, "evalEverySteps": 1000},
        "evaluation": {"metrics": ["exactMatch"], "generation": BRIEFLY},
        "publish": {"uri": f"pvc://work/served-{kind}", "alias": "production"},
    } | JOBS[kind]
    spec["output"] = {"uri": "pvc://work/runs", "runId": kind} | spec.get("output", {})
    run = resolve(resource(**spec), default_output="", origin="", attempt=1)
    return run.replace(mounts=workdir, without_ray=True)


@pytest.fixture
def work(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-3-kinds", tmp_path, dirs_exist_ok=True)
    return tmp_path / "volumes/work"


@pytest.mark.sampled(1)
@pytest.mark.parametrize("kind", JOBS)
def test_a_finished_job_keeps_its_scores_and_its_version(tmp_path, work, kind):
    stored = json.loads((work / f"runs/job-{kind}/result.json").read_text())
    report = ended(stored_run(tmp_path, kind))
    assert report.succeeded, report.failure
    assert report.results.to_json()["scores"] == stored["scores"]
    assert report.results.published.version == 1
    assert not (work / f"runs/job-{kind}/checkpoints").exists()
    assert not damage_to(Location.local(work / f"served-{kind}/v1"), hashing=True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", JOBS)
def test_its_version_gives_the_answers_that_were_scored(tmp_path, work, kind):
    stored = json.loads((work / f"runs/job-{kind}/result.json").read_text())
    scored = column(read(work / stored["predictionsUri"].removeprefix("pvc://work/")))
    rows = f"pvc://work/{'images/' * (kind == 'images')}test.jsonl"
    inference = resource(
        model={"uri": f"pvc://work/served-{kind}@production"},
        data={"input": {"uri": rows}},
        output={"uri": "pvc://work/answers"},
    )
    run = resolve(inference, default_output="", origin="", attempt=1)
    report = ended(run.replace(mounts=tmp_path, without_ray=True))
    assert report.succeeded, report.failure
    assert column(read(work / report.results.output_uri.removeprefix("pvc://work/"))) == scored
    assert set(scored) == {"yes", "no"}
