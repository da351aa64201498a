"""What an earlier release stored must open whole. Never regenerate a folder in `tests/stored`.

`format-1` is a work directory with a tiny random model and generated rows. It holds the job below
twice: broken off after its second step, and finished.
"""

import shutil

import pytest
import torch

from support.manifests import ROOT, resource
from support.training import start, train, weights
from tunewright_api.finetune import FineTuneResults
from tunewright_api.run import resolve
from tunewright_trainer.rundir import finished_result
from tunewright_trainer.storage import Location
from tunewright_trainer.training.export import Export


def stored_run(workdir, run_id):
    owner = resource(
        model={"uri": "pvc://work/base"},
        data={"train": {"uri": "pvc://work/rows.jsonl"}, "evalRows": 2},
        training={
            "maxSteps": 4,
            "batchSize": 4,
            "learningRate": 0.01,
            "checkpointEverySteps": 2,
            "lora": {"rank": 2, "targetModules": ["v_proj"]},
        },
        output={"uri": "pvc://work/runs", "runId": run_id},
    )
    return resolve(owner, default_output="", origin="", attempt=1).but(mounts=workdir)


@pytest.fixture
def workdir(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "work")


def test_a_finished_run_gives_its_result(workdir):
    run = stored_run(workdir, "finished")
    model = finished_result(run, FineTuneResults).model_uri
    assert Export.of_whole(Location.of(model, run)).prompts.layout.format == "completion"


def test_a_broken_off_run_ends_as_the_finished_one_did(workdir):
    results, news = train(start(stored_run(workdir, "broken")))
    assert news[0].progress.completed == 2
    expected = finished_result(stored_run(workdir, "finished"), FineTuneResults)
    assert results.metrics.eval_loss == pytest.approx(expected.metrics.eval_loss, abs=1e-4)
    runs = workdir / "volumes/work/runs"
    torch.testing.assert_close(
        weights(runs / "job-broken/model"), weights(runs / "job-finished/model"), atol=1e-4, rtol=0
    )
