"""Real servers on loopback, from the programs that `make test` installs."""

import json
import os
import socket
import subprocess
import sys
from base64 import b64encode
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import urlopen
from uuid import uuid4

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from support.kubectl import Kubectl, eventually
from support.manifests import ROOT
from tunewright_api.kinds import KINDS


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def running(command, log, **options):
    with log.open("a") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@dataclass
class ControlPlane:
    folder: Path
    port: int
    server: list
    """The API server's command."""
    serving: ExitStack = field(default_factory=ExitStack)

    def start_server(self):
        """Kills the one that runs."""
        self.serving.close()
        self.serving.enter_context(running(self.server, self.folder / "server.log"))
        eventually(lambda: self.admin("get", "--raw=/readyz"), 120)

    @property
    def ca_file(self):
        return self.folder / "apiserver.crt"

    def kubeconfig(self, user, token, port=None):
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.ca_file),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.folder / f"{user}.kubeconfig"
        (draft := path.with_suffix(f".{uuid4().hex}")).write_text(json.dumps(config))
        return draft.replace(path)  # at once, since a server may be reading it

    @property
    def admin(self):
        config = self.kubeconfig("admin", "admin-token")
        return Kubectl((f"--kubeconfig={config}", f"--cache-dir={self.folder / 'cache'}"))


@contextmanager
def control_plane(folder):
    """etcd, the API server, and a few controllers. It has no nodes."""
    client, peer, port = free_ports(3)
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "accounts.key").write_bytes(key)
    (folder / "tokens.csv").write_text("admin-token,admin,admin,system:masters\n")
    etcd_url = f"http://127.0.0.1:{client}"
    etcd = [
        *("etcd", "--data-dir", folder / "etcd", "--unsafe-no-fsync"),
        *("--listen-client-urls", etcd_url, "--advertise-client-urls", etcd_url),
        *("--listen-peer-urls", f"http://127.0.0.1:{peer}"),
    ]
    server = [
        *("kube-apiserver", "--etcd-servers", etcd_url, "--cert-dir", folder),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", port),
        *("--endpoint-reconciler-type=none", "--authorization-mode=RBAC"),
        *("--token-auth-file", folder / "tokens.csv", "--service-account-issuer=test"),
        *("--service-account-key-file", folder / "accounts.key"),
        *("--service-account-signing-key-file", folder / "accounts.key"),
        "--disable-admission-plugins=ServiceAccount",
        "--feature-gates=WatchList=false,SizeBasedListCostEstimate=false",  # need a later etcd
    ]
    controllers = [
        *("kube-controller-manager", "--kubeconfig", folder / "admin.kubeconfig"),
        *(
            "--controllers=namespace,garbagecollector,clusterrole-aggregation",
            "--leader-elect=false",
            "--secure-port=0",
        ),
    ]
    plane = ControlPlane(folder, port, server)
    with running(etcd, folder / "etcd.log"), plane.serving:
        plane.start_server()
        with running(controllers, folder / "controllers.log"):
            yield plane


def install_chart(plane, release="tunewright", *values):
    """Into a new namespace of the release's name, which warns of a pod that is not restricted."""
    plane.admin("create", "namespace", release)
    plane.admin("label", "namespace", release, "pod-security.kubernetes.io/warn=restricted")
    command = ["helm", "install", release, ROOT / "helm/tunewright", "-n", release]
    command += [plane.admin.target[0], *(f"--set={value}" for value in values)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    plane.admin("wait", "--for=condition=Established", "crd", "--all")
    # This also renews kubectl's cache, which a category that it does not know would not.
    listing = ("api-resources", "--categories=tunewright", "-oname")
    eventually(lambda: len(plane.admin(*listing).split()) == len(KINDS))


@contextmanager
def mlflow_server(folder):
    """Yields its URI and its process: what `mlflow server` runs, without the supervisor."""
    [port] = free_ports(1)
    env = {
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(folder / "artifacts"),
    }
    program = Path(sys.prefix, "mlflow/bin/uvicorn")
    command = [program, "--host=127.0.0.1", f"--port={port}", "mlflow.server.fastapi_app:app"]
    with running(command, folder / "mlflow.log", cwd=folder, env=os.environ | env) as process:
        uri = f"http://127.0.0.1:{port}"
        eventually(
            lambda: urlopen(f"{uri}/api/2.0/mlflow/experiments/get?experiment_id=0").read(), 180
        )
        yield uri, process


@contextmanager
def s3_server(folder, volume_mb=64):
    """Yields the environment that reaches it."""
    credentials = [{"accessKey": "tester", "secretKey": "not-a-secret"}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = [
        f"{s}.port{kind}" for s in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *(f"-master.volumeSizeLimitMB={volume_mb}", "-volume.max=100", "-master.raftHashicorp"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    with running(command, folder / "weed.log", cwd=folder):
        eventually(
            lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close() or 1, 90
        )
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
        }


@contextmanager
def azurite(folder):
    """Yields its connection string."""
    [port], key = free_ports(1), b64encode(b"not-a-secret").decode()
    command = [
        *("node", Path(sys.prefix, "azurite/node_modules/.bin/azurite-blob"), "--silent"),
        *("--blobHost=127.0.0.1", f"--blobPort={port}", f"--location={folder}"),
        *("--disableTelemetry", "--skipApiVersionCheck"),
    ]
    with running(command, folder / "log", env=os.environ | {"AZURITE_ACCOUNTS": f"tester:{key}"}):
        eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() or 1, 90)
        yield (
            f"DefaultEndpointsProtocol=http;AccountName=tester;AccountKey={key};"
            f"BlobEndpoint=http://127.0.0.1:{port}/tester"
        )
