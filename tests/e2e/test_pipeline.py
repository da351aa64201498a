"""One apply: a sweep, the job that inherits its winner, and answers from that job's model."""

import json
import shutil

from support.cluster import MINUTES
from support.kubectl import eventually
from support.manifests import DISTILGPT2, e2e_rows, manifest
from tunewright_trainer.models.source import ModelRepo


def test_a_sweep_outlasts_its_head_and_the_jobs_after_it_follow(kubectl, volume, tmp_path):
    shutil.copytree(ModelRepo(DISTILGPT2, None).fetch_weights(), tmp_path / "inputs/model")
    (tmp_path / "inputs/rows.jsonl").write_bytes(e2e_rows())
    volume.put(tmp_path / "inputs", "inputs")
    rows = {"uri": "pvc://work/inputs/rows.jsonl", "limit": 64}
    shared = {
        "model": {"uri": "pvc://work/inputs/model"},
        "data": {"train": rows, "evalRows": 8, "maxLength": 128},
        "compute": {"workers": 2, "cpu": 1, "memory": "4Gi"},
        "output": {"uri": "pvc://work/runs"},
        "runPolicy": {"backoffLimit": 0},
    }
    space = {
        "learningRate": {"logUniform": {"min": 1e-4, "max": 1e-2}},
        "lora.rank": {"choice": [4, 16]},
    }
    asking = {
        "model": {"from": {"name": "final"}},
        "data": {"input": rows | {"limit": 400}, "maxLength": 256},
        "generation": {"maxNewTokens": 16, "maxFailedRows": "25%"},
        "output": {"uri": "pvc://work/runs", "format": "jsonl"},
    }
    documents = [
        manifest(
            "search",
            training={"maxSteps": 9, "evalEverySteps": 3, "batchSize": 4},
            search={"trials": 6, "space": space, "asha": {"reductionFactor": 2}},
            **shared,
        ),
        manifest("final", training={"fromSweep": "search", "maxSteps": 9}, **shared),
        manifest("answers", **shared | asking),
    ]
    kubectl("apply", "-f-", stdin="\n---\n".join(map(json.dumps, documents)))
    kubectl.await_status("final", MINUTES, phase="Pending", reason="WaitingForUpstream")

    def stored(status, name):
        return volume.run("cat", f"{status['runUri'].removeprefix('pvc://work/')}/{name}")

    def halfway():
        status = kubectl.status("search", "sweep")
        assert status.get("progress", {}).get("completed", 0) >= 2
        return status

    before = eventually(halfway, 10 * MINUTES)
    ended = [row["trial"] for row in before["leaderboard"] if row["state"] != "Running"]
    kubectl("delete", "pod", "-l", "ray.io/node-type=head", "--wait=false")

    sweep = kubectl.await_status("search", 15 * MINUTES, "sweep", phase="Succeeded")
    counts, log = sweep["trials"], stored(sweep, "logs/start-2-driver.log")
    assert (sweep["attempt"], counts["completed"] + counts["pruned"]) == (2, 6)
    assert sweep["best"]["evalLoss"] < sweep["metrics"]["baseEvalLoss"]
    assert " resumes from " in log
    assert ended
    assert not [trial for trial in ended if f"Trial {trial} " in log]

    final = kubectl.await_status("final", 10 * MINUTES, phase="Succeeded")
    training, config = (
        json.loads(stored(final, "run.json"))["spec"]["training"],
        sweep["best"]["config"],
    )
    assert training["learningRate"] == config["learningRate"]
    assert (training["batchSize"], training["lora"]["rank"]) == (4, config["lora"]["rank"])

    def answering():
        counts = kubectl.status("answers", "inference").get("rows", {})
        assert 0 < counts.get("succeeded", 0) + counts.get("failed", 0) < counts.get("total", 0)
        return counts

    total = eventually(answering, 5 * MINUTES)["total"]
    [worker, *_] = kubectl.all("pods", "-l", "ray.io/node-type=worker,tunewright.dev/name=answers")
    kubectl("delete", "pod", worker["metadata"]["name"], "--wait=false")
    answers = kubectl.await_status("answers", 10 * MINUTES, "inference", phase="Succeeded")
    folder = answers["outputUri"].removeprefix("pvc://work/")
    output = list(map(json.loads, volume.run("sh", "-c", f"cat {folder}/*").split("\n")[:-1]))
    assert [row["row_index"] for row in output] == list(range(total))
    assert sum(row["error"] is None for row in output) == answers["rows"]["succeeded"]
    assert answers["attempt"] == 2

    eventually(lambda: kubectl.all("pods", "-l", "ray.io/cluster") == [], 3 * MINUTES)
