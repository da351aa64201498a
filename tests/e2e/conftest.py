import pytest

from support import cluster
from support.manifests import jsonl, manifest, sums


@pytest.fixture
def kubectl():
    with cluster.new_namespace() as kubectl:
        yield kubectl


@pytest.fixture
def volume(kubectl):
    return cluster.Volume.create(kubectl)


@pytest.fixture
def tiny_job(kubectl, volume, tiny_model):
    volume.put(tiny_model, "model")
    kubectl("create", "configmap", "rows", f"--from-literal=rows.jsonl={jsonl(sums(40))}")
    defaults = {
        "model": {"uri": "pvc://work/model"},
        "data": {"train": {"uri": "configmap://rows/rows.jsonl"}},
        "output": {"uri": "pvc://work/runs"},
        "compute": {"cpu": 1, "memory": "4Gi"},
    }
    return lambda **sections: manifest(**defaults | sections)
