"""Jobs that name each other, under one `tunewright run`."""

import json
from functools import partial

import pytest
from peft import AutoPeftModelForCausalLM
from typer.testing import CliRunner

from support.command import run_command, run_locally, write_manifest
from support.inference import chat_ids, column, generated, plan_of, read, work
from support.manifests import jsonl, manifest, sums
from support.sweeps import Sweep, grid
from support.training import start, train
from tunewright import local
from tunewright.main import app
from tunewright_trainer.inference.progress import ProgressTracker
from tunewright_trainer.models.pretrained import load_tokenizer
from tunewright_trainer.storage.artifacts import download
from tunewright_trainer.storage.location import Location

DATA = {"evalRows": 6}
TRAINING = {"maxSteps": 6, "evalEverySteps": 2, "batchSize": 4, "scheduler": "constant"}


def drive_in_this_process(run, reporter, connect):
    """Each kind's real work, without the processes that Ray would start for it."""
    if run.kind == "HyperSweep":
        results = Sweep(run).run()
    elif run.kind == "FineTuneJob":
        results, _ = train(start(run))
    else:
        list(work(plan := plan_of(run)))
        ProgressTracker(plan, reporter).refresh("Done")
        results = reporter.results.but(output_uri=plan.parts.folder.uri)
    reporter.succeed(results, reused=False)


ON_RAY = pytest.param("on Ray", marks=[pytest.mark.slow, pytest.mark.slowest])


@pytest.fixture(params=["in this process", ON_RAY])
def run(request, monkeypatch):
    if request.param == "on Ray":
        return partial(run_locally, every=True)

    def in_this_process(folder, *documents):
        write_manifest(folder, *documents)
        arguments = list(map(str, run_command(folder)[1:]))
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return [item["status"] for item in json.loads(result.stdout)["items"]]

    monkeypatch.setattr(local, "drive", drive_in_this_process)
    return in_this_process


def test_one_command_runs_a_sweep_a_job_from_it_and_an_inference_in_order(
    tmp_path, tiny_model, s3, run
):
    (tmp_path / "train.jsonl").write_text(jsonl(sums(30)))
    data = {"train": {"uri": "train.jsonl"}, **DATA}
    output = {"uri": f"{s3}/{tmp_path.name}"}
    shared = {"model": {"uri": str(tiny_model)}, "data": data, "output": output}
    search = grid(learningRate=[1e-4, 1e-2], lora_rank=[2])
    questions = {
        "input": {"uri": "train.jsonl", "limit": 5},
        "columns": {"reference": "completion"},
    }
    asking = {"model": {"from": {"name": "final"}}, "generation": {"maxNewTokens": 6}}
    sweep, job, answers = run(
        tmp_path,
        manifest("answers", data=questions, output=output, **asking),
        manifest("final", training={"fromSweep": "search", "maxSteps": 6}, **shared),
        manifest("search", training=TRAINING, search=search, **shared),
    )
    best = sweep["best"]
    assert best["config"] == {
        "batchSize": 4,
        "scheduler": "constant",
        "learningRate": 1e-2,
        "lora": {"rank": 2},
    }
    assert (best["step"], best["evalLoss"]) == (6, pytest.approx(job["metrics"]["evalLoss"], 1e-4))

    def fetched(uri):
        folder = Location(uri, "s3", uri.removeprefix("s3://"))
        download(folder, list(folder.file_sizes()), tmp_path / folder.name)
        return tmp_path / folder.name

    model = AutoPeftModelForCausalLM.from_pretrained(export := fetched(job["modelUri"]))
    tokenizer = load_tokenizer(export, "")
    assert column(read(fetched(answers["outputUri"]))) == [
        generated(model, tokenizer, chat_ids(tokenizer, row["prompt"])) for row in sums(5)
    ]
    assert answers["rows"]["scored"] == 5
