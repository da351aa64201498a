"""BatchInference on a real Ray, with workers that are slow or die."""

import json
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from peft import LoraConfig, get_peft_model

from support import tiny
from support.inference import answer, chat_ids, column, generated, inference_run, read
from support.manifests import sums
from support.processes import descendants, kill
from support.tables import as_csv
from tunewright_api.spec.compute import Compute
from tunewright_trainer.jobs.driver import drive
from tunewright_trainer.models.pretrained import load_tokenizer
from tunewright_trainer.runtime.reporting import Reporter

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")


def run_on_ray(run, on_rows=lambda done: None):
    """Returns every report. `on_rows` is told how many rows are stored, whenever that grows."""
    reports = []

    def handle(report):
        before = reports[-1].results.saved if reports else None
        reports.append(report)
        if report.results.saved != before:
            on_rows(report.results.saved)

    drive(run, Reporter(run, handle), nullcontext)
    return reports


def workers():
    """Those of this process's own Ray."""
    return descendants("MapBatches(_Worker)")


@pytest.fixture(scope="module")
def scenario(ray_cluster, tmp_path_factory, tiny_model):
    """A job's only worker is killed. It goes on with two, of which one stalls for long."""
    tokenizer, model = load_tokenizer(tiny_model, ""), tiny.llama()
    expected = {
        prompt: generated(model, tokenizer, chat_ids(tokenizer, prompt), 20)
        for prompt in column(sums(7), "prompt")
    }
    rows = [
        {"id": f"{n:03}", "prompt": prompt, "gold": "wrong" if n % 4 else f" {expected[prompt]}"}
        for n, prompt in enumerate(list(expected) * 300)
    ]
    folder, held = tmp_path_factory.mktemp("scenario"), []

    def run_with(count):
        sections = {"columns": {"reference": "gold"}}, {"maxNewTokens": 20}
        content, compute = as_csv(rows), {"workers": count}
        return inference_run(folder, tiny_model, content, *sections, "in.csv", compute=compute)

    def hold_one_up(done):
        if not held and done > stored:
            held.extend(workers())
            held[0].suspend()
        elif held and len(rows) - done < (len(rows) - stored) * 0.3:
            with suppress(psutil.NoSuchProcess):
                held[0].resume()

    first = run_on_ray(run_with(1), lambda done: kill(workers()))
    output = Path(first[-1].results.run_uri, "predictions")
    kept, stored = (
        {file: file.stat().st_mtime_ns for file in output.glob("part-*")},
        len(read(output)),
    )
    second = run_on_ray(run_with(2), hold_one_up)
    assert second[-1].succeeded, second[-1].failure
    assert len(held) == 2
    return SimpleNamespace(
        rows=rows, expected=expected, first=first, second=second, kept=kept, stored=stored
    )


@pytest.mark.slow
def test_each_row_keeps_its_own_answer_when_a_worker_is_slow(scenario):
    """Joining answers to rows by position goes wrong when blocks arrive out of order."""
    results = scenario.second[-1].results
    output = [
        {k: v for k, v in row.items() if k != "finish_reason"} for row in read(results.output_uri)
    ]
    assert output == [
        row | {"row_index": n, "prediction": scenario.expected[row["prompt"]], "error": None}
        for n, row in enumerate(scenario.rows)
    ]
    right = [row for row in read(results.output_uri)[::4] if row["finish_reason"] == "stop"]
    assert (results.rows.succeeded, results.rows.scored) == (2100, 2100)
    assert results.metrics.exact_match == round(len(right) / 2100, 6)
    assert results.metrics.rouge_l == 0.25


@pytest.mark.slow
def test_a_job_whose_worker_is_killed_goes_on_from_its_parts(scenario):
    """A restart must neither begin at zero nor write a row twice."""
    failure = scenario.first[-1].failure
    assert (failure.reason, failure.retry) == ("WorkerDied", "Counted")
    counts = [report.results.saved for report in scenario.second if report.results.rows]
    assert 0 < scenario.stored == counts[0] < 2100 == max(counts)
    assert scenario.kept == {file: file.stat().st_mtime_ns for file in scenario.kept}


@pytest.mark.slow
def test_status_shows_the_rate_and_the_time_left(scenario):
    midway = [r.results for r in scenario.second if scenario.stored < (r.results.saved or 0) < 2100]
    assert midway
    assert all(r.progress.eta_seconds is not None and r.metrics.rows_per_second for r in midway)


@pytest.mark.slow
def test_each_replica_claims_its_gpus_in_one_actor():
    from tunewright_trainer.runtime.ray_data import pipeline

    compute = Compute(workers=2, gpus_per_worker=8, gpus_per_model=4)
    ours = pipeline(compute, print, range(9))._logical_plan.dag
    assert (ours.compute.min_size, ours.ray_remote_args["num_gpus"]) == (4, 4)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_on_a_gpu_an_engine_answers_as_the_cpu_does(tmp_path, example_model, engine):
    if engine == "vllm":
        pytest.importorskip("vllm")
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(example_model)
    adapted = get_peft_model(base, LoraConfig(target_modules=["q_proj", "v_proj"]))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data.normal_(std=0.01)
    adapted.save_pretrained(tmp_path / "adapter")
    model = {"name": example_model, "adapter": {"uri": str(tmp_path / "adapter")}}
    rows = [{"prompt": f"What is the capital of {land}?"} for land in ("France", "Japan", "Italy")]
    rows, settings = [*rows, {"prompt": ""}], {"maxFailedRows": 1, "maxNewTokens": 7}
    expected = read(answer(inference_run(tmp_path / "cpu", model, rows, None, settings)))
    run = inference_run(
        tmp_path, model, rows, None, settings | {"engine": engine}, compute={"gpusPerWorker": 1}
    )
    report = run_on_ray(run)[-1]
    assert report.succeeded, json.dumps(report.to_json())
    assert read(report.results.output_uri) == expected
