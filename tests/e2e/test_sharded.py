"""Real models under FSDP and ZeRO, on two pods of the image, which has no compiler."""

import json
import os
from pathlib import Path

import pytest

from support.cluster import MINUTES
from support.manifests import FLAN, GPT2, ROOT, e2e_rows, manifest
from support.tables import as_csv
from tunewright_trainer.models.source import ModelRepo


@pytest.fixture
def tune(kubectl, volume, tmp_path):
    def run(model, file, content, data, compute, **sections):
        (tmp_path / file).write_bytes(content)
        volume.put(tmp_path, "data")
        volume.put(ModelRepo(model, None).fetch_weights(), "model")
        job = manifest(
            model={"uri": "pvc://work/model"},
            data={"train": {"uri": f"pvc://work/data/{file}", "limit": 400}, **data},
            compute={"workers": 2, "cpu": 1, "memory": "5Gi", **compute},
            **{"output": {"uri": "pvc://work/runs"}, **sections},
        )
        kubectl.apply(job)
        status = kubectl.await_status("job", 20 * MINUTES, phase="Succeeded")
        print(status["metrics"])
        assert status["attempt"] == 1
        assert status["metrics"]["evalLoss"] < status["metrics"]["baseEvalLoss"]
        manifest_file = status["checkpointUri"].removeprefix("pvc://work/") + "/checkpoint.json"
        return status, json.loads(volume.run("cat", manifest_file))

    return run


def test_gpt2_learns_plain_text_under_fsdp(tune):
    """E2E_TEXT names a text to use in place of our manual."""
    files = [Path(path)] if (path := os.environ.get("E2E_TEXT")) else (ROOT / "docs").glob("*.md")
    status, checkpoint = tune(
        GPT2,
        "text.txt",
        b"".join(file.read_bytes() for file in sorted(files)),
        data={"concatenate": True, "maxLength": 256, "evalRows": 6, "testRows": 4},
        compute={"strategy": "fsdp", "activationCheckpointing": True},
        training={"method": "full", "learningRate": 5e-5, "batchSize": 2, "maxSteps": 10},
    )
    assert status["metrics"]["testLoss"] > 0
    assert {"__0_0.distcp", "__1_0.distcp"} <= checkpoint["files"].keys()


def test_flan_t5_learns_a_csv_with_lora_under_zero_3_offload(tune, volume):
    status, checkpoint = tune(
        FLAN,
        "rows.csv",
        as_csv([json.loads(line) for line in e2e_rows().splitlines()]),
        data={"maxLength": 256, "maxTargetLength": 128, "evalRows": 24},
        compute={"strategy": "deepspeed", "offload": {"optimizer": True, "parameters": True}},
        training={"learningRate": 1e-3, "batchSize": 8, "maxSteps": 16},
        output={"uri": "pvc://work/runs", "merge": True},
    )
    assert checkpoint["sharding"] == {"strategy": "deepspeed", "zeroStage": 3, "processes": 2}
    assert "model.safetensors" in volume.run(
        "ls", status["mergedModelUri"].removeprefix("pvc://work/")
    )
    assert volume.run("sh", "-c", "command -v cc gcc g++ c++ || true") == ""
