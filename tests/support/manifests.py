import json
import os
from pathlib import Path

from tunewright_api.manifests import load_documents
from tunewright_api.resource import Resource

ROOT = Path(__file__).parents[2]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM_360M = "HuggingFaceTB/SmolLM2-360M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
GPT2 = "openai-community/gpt2"
FLAN = "google/flan-t5-small"
RECIPES = sorted(p for p in ROOT.glob("examples/recipes/*.yaml") if ".cpu" not in p.suffixes)
"""The full-size ones. Each has a twin that ends in .cpu.yaml."""

_SPEC = {
    "model": {"name": "org/model"},
    "data": {"train": {"uri": "s3://data/train.jsonl"}},
    "output": {"uri": "s3://models/runs"},
}


def manifest(name="job", **sections):
    """A valid FineTuneJob, or with `search` a HyperSweep, or with `data.input` an inference.

    A section that is given replaces the default, and None removes it.
    """
    spec = {key: value for key, value in (_SPEC | sections).items() if value is not None}
    kind = "HyperSweep" if "search" in sections else "FineTuneJob"
    kind = "BatchInference" if "input" in spec.get("data", {}) else kind
    return {
        "apiVersion": "tunewright.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def resource(name="job", uid="uid-1", **sections):
    document = manifest(name, **sections)
    document["metadata"]["uid"] = uid
    return Resource.parse(document, on_cluster=False)


def jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def sums(count):
    """Rows of uneven length, in the prompt and in the answer."""
    return [
        {"prompt": f"Add {'one and ' * (n % 4)}{n}.", "completion": f"It is {'so ' * (n % 3)}{n}"}
        for n in range(count)
    ]


def e2e_rows():
    """E2E_ROWS names a JSON Lines file to use in place of the example's."""
    if path := os.environ.get("E2E_ROWS"):
        return Path(path).read_bytes()
    example = load_documents((ROOT / "examples/finetune.yaml").read_bytes())
    return example[-1]["data"]["train.jsonl"].encode()


LOADED_POD = {
    "image": "example.com/trainer:1",
    "imagePullSecrets": [{"name": "registry"}],
    "serviceAccountName": "trainer",
    "labels": {"team": "support"},
    "annotations": {"example.com/cost": "42"},
    "env": [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}],
    "envFrom": [{"secretRef": {"name": "s3"}}],
    "volumes": [{"name": "ca", "configMap": {"name": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/etc/ca", "readOnly": True}],
}
GPU_COMPUTE = {
    "workers": 2,
    "gpusPerWorker": 4,
    "gpuType": "NVIDIA-A100",
    "ephemeralStorage": "100Gi",
    "nodeSelector": {"pool": "big"},
    "tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}],
}
