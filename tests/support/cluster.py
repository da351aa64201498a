"""The cluster that `scripts/e2e` has set up: a namespace on it, a volume and an S3 server."""

import json
import os
import shutil
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import pytest

from support.kubectl import Kubectl, eventually
from support.manifests import ROOT
from tunewright_operator.settings import Settings

MINUTES = 60
SECRET = "a-secret-for-no-eyes"
_WORK = "/mnt/tunewright/volumes/work"


def context():
    if not (name := os.environ.get("E2E_CONTEXT")):
        pytest.exit("Run these with `make e2e`; they never use the current context.", 2)
    return name


def in_namespace(name):
    return Kubectl((f"--context={context()}",), name)


@contextmanager
def new_namespace():
    kubectl = in_namespace("default").in_new_namespace()
    try:
        yield kubectl
    finally:
        print(
            kubectl("get", "finetunejobs,hypersweeps,batchinferences,rayjobs,pods"),
            kubectl("events"),
            sep="\n",
        )
        kubectl("delete", "namespace", kubectl.namespace, "--timeout=5m")


def ray_pods(kubectl, selector="ray.io/cluster"):
    return [pod["metadata"]["name"] for pod in kubectl.all("pods", "-l", selector)]


def await_no_ray_pods(kubectl):
    eventually(lambda: ray_pods(kubectl) == [], 3 * MINUTES)


@contextmanager
def chart_values(**values):
    """Upgrades the release, and takes that back afterwards."""

    def helm(*arguments):
        target = (f"--kube-context={context()}", "--namespace=tunewright", "--wait")
        subprocess.run(["helm", *arguments, *target], check=True)

    changes = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    helm("upgrade", "tunewright", ROOT / "helm/tunewright", "--reuse-values", *changes)
    try:
        yield
    finally:
        helm("rollback", "tunewright")


@contextmanager
def operator_stopped():
    ours, name = in_namespace("tunewright"), "tunewright-operator"
    replicas = ours.get("deployment", name)["spec"]["replicas"]
    ours("scale", "deployment", name, "--replicas=0")
    try:
        eventually(lambda: ours.all("pods") == [], MINUTES)
        yield
    finally:
        ours("scale", "deployment", name, f"--replicas={replicas}")


def start_pod(kubectl, name, command, **container):
    """Of the trainer's image, in the claim `work`."""
    container |= {
        "name": name,
        "image": f"{os.environ.get('REGISTRY', '')}{Settings().cpu_image}",
        "command": command,
        "volumeMounts": [{"name": "work", "mountPath": _WORK}],
        "workingDir": _WORK,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": "work", "persistentVolumeClaim": {"claimName": "work"}}],
        "securityContext": {
            "runAsNonRoot": True,
            "fsGroup": 1000,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationGracePeriodSeconds": 1,
        "enableServiceLinks": False,
    }
    kubectl.create("v1", "Pod", name, labels={"app": name}, spec=spec)
    kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=5m")


@dataclass
class Volume:
    """The claim `work`, through a pod that mounts it."""

    kubectl: Kubectl

    @classmethod
    def create(cls, kubectl):
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        kubectl.create("v1", "PersistentVolumeClaim", "work", spec=claim)
        start_pod(kubectl, "shell", ["sleep", "infinity"])
        return cls(kubectl)

    def put(self, folder, name):
        with TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
                tar.add(folder, name, filter=lambda entry: entry.replace(mode=0o755, deep=False))
            archive.seek(0)
            self.kubectl("exec", "-i", "shell", "--", "tar", "-x", stdin=archive)

    def run(self, *command):
        return self.kubectl("exec", "shell", "--", *command)


@dataclass
class Store:
    """SeaweedFS in a pod, with the bucket `bucket`. The Secret `s3` holds the way to it."""

    kubectl: Kubectl

    @classmethod
    def create(cls, volume):
        kubectl = volume.kubectl
        volume.put(Path(shutil.which("weed")), "s3/weed")
        access = {
            "AWS_ENDPOINT_URL": "http://s3:8333",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        kubectl.create("v1", "Secret", "s3", stringData=access)
        kubectl.create(
            "v1", "Service", "s3", spec={"selector": {"app": "s3"}, "ports": [{"port": 8333}]}
        )
        store = cls(kubectl)
        store.start()
        return store

    def start(self):
        command = [
            *("s3/weed", "server", "-s3", "-dir=s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-s3.ip.bind=0.0.0.0", "-master.telemetry=false", "-s3.port.iceberg=0"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-master.raftHashicorp"),
        ]
        start_pod(self.kubectl, "s3", command, envFrom=[{"secretRef": {"name": "s3"}}])
        script = "s3.create_dir('bucket'); s3.open_output_stream('bucket/up').close(); print(1)"
        eventually(lambda: self._python(script), 2 * MINUTES)

    def stop(self):
        self.kubectl("delete", "pod", "s3")

    def put(self, folder, name):
        Volume(self.kubectl).put(folder, name)
        self._python(f"fs.copy_files({name!r}, 'bucket/{name}', destination_filesystem=s3)")
        Volume(self.kubectl).run("rm", "-r", name)

    def files(self):
        """Each one's content, as Python spells bytes."""
        script = (
            "found = s3.get_file_info(fs.FileSelector('bucket', recursive=True));"
            "read = lambda path: str(s3.open_input_file(path).read());"
            "print(json.dumps({file.path: read(file.path) for file in found if file.is_file}))"
        )
        return json.loads(self._python(script))

    def _python(self, script):
        connect = (
            "import json; from pyarrow import fs; s3 = fs.S3FileSystem(region='us-east-1',"
            "endpoint_override='http://127.0.0.1:8333', allow_bucket_creation=True);"
        )
        return self.kubectl("exec", "s3", "--", "python", "-c", connect + script)
