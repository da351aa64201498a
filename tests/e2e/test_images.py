"""The receipts recipe's CPU version from a bucket, on two pods that share no disk with it."""

import json
import runpy
import shutil

from support.cluster import MINUTES, Store
from support.manifests import ROOT, manifest
from tunewright_api.manifests import load_documents
from tunewright_trainer.models.source import ModelRepo

RECIPES = ROOT / "examples/recipes"


def test_two_pods_learn_to_read_receipts_from_a_bucket_and_answer_new_ones(
    kubectl, volume, tmp_path
):
    [job] = load_documents((RECIPES / "receipts.cpu.yaml").read_bytes())
    spec, store = job["spec"], Store.create(volume)
    shutil.copytree(ModelRepo(spec["model"]["name"], None).fetch_weights(), tmp_path / "model")
    volume.put(tmp_path / "model", "model")
    runpy.run_path(RECIPES / "make_receipts.py")["make_receipts"](tmp_path / "receipts", 76)
    (tmp_path / "receipts/scans/0003.jpg").unlink()
    store.put(tmp_path / "receipts", "receipts")
    rows = {"uri": "s3://bucket/receipts/rows.csv"}
    shared = {
        "compute": {"workers": 2, "cpu": 1, "memory": "5Gi"},
        "pod": {"envFrom": [{"secretRef": {"name": "s3"}}]},
        "output": {"uri": "s3://bucket/runs"},
        "runPolicy": {"backoffLimit": 0},
    }
    spec["data"]["train"] = rows
    spec |= shared | {"model": {"uri": "pvc://work/model"}}
    answers = manifest(
        "answers",
        model={"from": {"name": "receipts"}},
        data={"input": rows | {"limit": 8}, "columns": {"reference": "Answer"}},
        generation={"maxNewTokens": 48, "maxFailedRows": 1},
        evaluation={"metrics": ["jsonFields"]},
        **shared,
    )
    kubectl("apply", "-f-", stdin="\n---\n".join(map(json.dumps, (job, answers))))

    trained = kubectl.await_status("receipts", 20 * MINUTES, phase="Succeeded")
    print(trained["data"], trained["scores"])
    assert trained["data"]["droppedRows"] == 1
    assert trained["verdict"]["outcome"] == "Passed"
    answered = kubectl.await_status("answers", 10 * MINUTES, "batchinference", phase="Succeeded")
    print(answered)
    assert answered["scores"]["jsonFields"]["value"] > 0.7
