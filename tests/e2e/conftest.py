"""A namespace on the cluster that `scripts/e2e` has set up, with a volume that tests can reach."""

import io
import os
import tarfile
from dataclasses import dataclass

import pytest

from support.kubectl import Kubectl
from tunewright_operator.settings import Settings


@pytest.fixture
def kubectl():
    if not (context := os.environ.get("E2E_CONTEXT")):
        pytest.exit("Run these with `make e2e`; they never use the current context.", 2)
    kubectl = Kubectl((f"--context={context}",)).in_new_namespace()
    yield kubectl
    print(kubectl("get", "tunewright,rayjobs,pods"), kubectl("events"), sep="\n")
    kubectl("delete", "namespace", kubectl.namespace, "--timeout=5m")


@dataclass
class Volume:
    """The claim `work`, through a pod that mounts it."""

    kubectl: Kubectl

    def put(self, folder, name):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            tar.add(folder, name, filter=lambda entry: entry.replace(mode=0o755))
        self.kubectl("exec", "-i", "shell", "--", "tar", "-x", stdin=archive.getvalue())

    def run(self, *command):
        return self.kubectl("exec", "shell", "--", *command)


@pytest.fixture
def volume(kubectl):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    kubectl.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "work"},
            "spec": claim,
        }
    )
    container = {
        "name": "shell",
        "image": f"{os.environ.get('REGISTRY', '')}{Settings().cpu_image}",
        "command": ["sleep", "infinity"],
        "volumeMounts": [{"name": "work", "mountPath": "/mnt/tunewright/volumes/work"}],
        "workingDir": "/mnt/tunewright/volumes/work",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "work", "persistentVolumeClaim": {"claimName": "work"}}],
        "securityContext": {
            "runAsNonRoot": True,
            "fsGroup": 1000,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationGracePeriodSeconds": 0,
    }
    kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shell"}, "spec": pod})
    kubectl("wait", "--for=condition=Ready", "pod/shell", "--timeout=5m")
    return Volume(kubectl)
