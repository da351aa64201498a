"""Debian's docker-registry on loopback, with each kind of login, and skopeo to pull from it."""

import json
import shutil
import socket
import subprocess
import tarfile
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from support.kubectl import eventually
from support.servers import free_ports, running
from support.web import self_signed, serving

PASSWORD = "not-a-secret"
_BCRYPT = "$2b$04$8qncnJB15eUzmygVO1tFnuPb9grHR980Ml3J0iuqThoL2Y7ejgbmC"


def basic(user="writer", password=PASSWORD):
    return b64encode(f"{user}:{password}".encode()).decode()


@contextmanager
def registry(folder, login=None):
    """Yields its host. `login` is htpasswd, or token, which also has TLS and a user `reader`."""
    if not (shutil.which("docker-registry") and shutil.which("skopeo")):
        pytest.skip("needs docker-registry and skopeo")
    [port] = free_ports(1)
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    with ExitStack() as stack:
        if login == "htpasswd":
            (folder / "users").write_text(f"writer:{_BCRYPT}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "users")}}
        elif login == "token":
            pem = str(self_signed(folder / "ca.pem"))
            realm = stack.enter_context(serving(_token_service(folder / "ca.pem")))
            names = {"service": "test", "issuer": "test"}
            config["auth"] = {"token": {"realm": realm, "rootcertbundle": pem, **names}}
            config["http"]["tls"] = {"certificate": pem, "key": pem}
        (folder / "config.yaml").write_text(json.dumps(config))
        command = ["docker-registry", "serve", folder / "config.yaml"]
        stack.enter_context(running(command, folder / "log"))
        eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() or 1)
        yield f"127.0.0.1:{port}"


def _token_service(pem):
    key = serialization.load_pem_private_key(pem.read_bytes(), None)
    der = x509.load_pem_x509_certificate(pem.read_bytes()).public_bytes(serialization.Encoding.DER)
    rights = {f"Basic {basic()}": {"pull", "push"}, f"Basic {basic('reader')}": {"pull"}}

    def encoded(part):
        content = part if isinstance(part, bytes) else json.dumps(part).encode()
        return urlsafe_b64encode(content).rstrip(b"=")

    def respond(request):
        if not (allowed := rights.get(request.headers["Authorization"])):
            return 401, {}, b"{}"
        scopes = (s.split(":") for s in parse_qs(urlsplit(request.path).query).get("scope", []))
        access = [
            {"type": kind, "name": name, "actions": list(allowed & set(actions.split(",")))}
            for kind, name, actions in scopes
        ]
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 300, "access": access}
        header = {"alg": "ES256", "typ": "JWT", "x5c": [b64encode(der).decode()]}
        signed = b".".join(map(encoded, (header, claims)))
        r, s = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
        token = signed + b"." + encoded(r.to_bytes(32) + s.to_bytes(32))
        return 200, {}, json.dumps({"token": token.decode()}).encode()

    return respond


def pull(ref, folder, architecture="amd64"):
    """Returns the image's root folder, or None if there is no such image."""
    login = ("--src-tls-verify=false", f"--src-creds=writer:{PASSWORD}")
    command = ["skopeo", "--insecure-policy", f"--override-arch={architecture}", "copy", *login]
    done = subprocess.run([*command, f"docker://{ref}", f"dir:{folder}"], capture_output=True)
    if done.returncode:
        assert b"manifest unknown" in done.stderr
        return None
    for layer in json.loads((folder / "manifest.json").read_text())["layers"]:
        with tarfile.open(folder / layer["digest"].removeprefix("sha256:")) as archive:
            assert all(entry.mode & 0o004 for entry in archive)
            archive.extractall(folder / "root", filter="data")
    return folder / "root"
