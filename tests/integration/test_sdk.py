"""`tunewright.check`, `run` and `predictions`, as scripts call them."""

import json
import pickle
import signal
import subprocess
import sys
from functools import partial

import pytest

import tunewright as tw
from support.inference import answer, column, inference_run, read
from support.kubectl import eventually
from support.manifests import jsonl, manifest, sums
from support.processes import descendants, has_ended


def job(folder, model, name="job", rows="train.jsonl", **training):
    (folder / "train.jsonl").write_text(jsonl(sums(20)))
    data = {"train": {"uri": str(folder / rows)}, "evalRows": 4}
    return manifest(name, model={"uri": str(model)}, data=data, training=training, output=None)


@pytest.mark.slow
def test_check_returns_findings_and_raises_once_all_are_checked(tmp_path, tiny_model):
    jobs = job(tmp_path, tiny_model, "bad", "missing.csv"), job(tmp_path, tiny_model)
    with pytest.raises(tw.JobFailed, match=r"FineTuneJob bad failed .*missing\.csv") as raised:
        tw.check(*jobs, workdir=tmp_path, rows=2)
    error = pickle.loads(pickle.dumps(raised.value))  # as a pipeline hands it on
    bad, good = error.resources
    assert (error.reason, error.resource) == ("InputNotFound", bad)
    assert [row.supervised.partition("<")[0] for row in good.status.preview] == column(
        sums(2), "completion"
    )


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv"])
def test_predictions_are_the_inputs_rows_in_order(tmp_path, tiny_model, kind):
    notes = ["2024-01-01", "007", 'a "b",\nc', "\u2028"]
    rows = [row | {"note": notes[n % 4]} for n, row in enumerate(sums(40))]
    folder = answer(inference_run(tmp_path, tiny_model, rows, output={"format": kind}))
    with pytest.raises(tw.UsageError, match="has not finished"):
        tw.predictions(folder.parent)
    (folder.parent / "result.json").write_text(json.dumps({"rows": {"total": 40}}))
    table = tw.predictions(folder.parent).to_pydict()
    assert table["row_index"] == list(range(40))
    assert (table["prompt"], table["note"]) == (column(rows, "prompt"), column(rows, "note"))
    stored = column(read(folder))
    assert table["prediction"] == [t.removeprefix("'") if kind == "csv" else t for t in stored]

    (folder.parent / "result.json").write_text(json.dumps({"rows": {"total": 41}}))
    with pytest.raises(tw.UsageError, match="has 40 rows in its parts, and the job wrote 41"):
        tw.predictions(folder.parent)


def started(folder, script, document):
    (folder / "script.py").write_text(f"import tunewright as tw\nJOB = {document!r}\n{script}")
    return subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )


WITH_ITS_OWN_RAY = """
import os, sys
from tunewright_trainer.runtime import cluster
print("once")
with cluster.embedded() as _:
    import ray
    os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    kept = ray.put("kept")
    [first], [again] = tw.run(JOB), tw.run(JOB)
    print(first.status.phase, again.status.reused, ray.get(kept))
"""


@pytest.mark.slow
@pytest.mark.slowest
def test_a_script_with_no_guard_and_its_own_ray_runs_twice(tmp_path, tiny_model):
    on_ray = job(tmp_path, tiny_model, maxSteps=2)
    on_ray["spec"]["compute"] = {"strategy": "fsdp"}
    with started(tmp_path, WITH_ITS_OWN_RAY, on_ray) as script:
        printed, said = script.communicate(timeout=300)
    assert printed == "once\nSucceeded True kept\n", said
    assert "job: training" in said


INTERRUPTED = """
try:
    tw.run(JOB)
except KeyboardInterrupt:
    print("still here")
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_job_saves_and_ends_with_its_caller(tmp_path, tiny_model, stop):
    endless = job(tmp_path, tiny_model, maxSteps=10**6, evalEverySteps=10**6)
    with started(tmp_path, INTERRUPTED, endless) as script:
        try:
            assert any("training 0/" in line for line in script.stderr)
            family = descendants(of=script.pid)
            script.send_signal(stop)
            printed, said = script.communicate(timeout=120)
        finally:
            script.kill()
    assert (printed, "Traceback" in said) == ("still here\n" * (stop == signal.SIGINT), False)
    assert list(tmp_path.glob(".tunewright/runs/*/checkpoints/*/checkpoint.json"))
    eventually(lambda: all(map(has_ended, family)), 60)
