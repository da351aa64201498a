import json
import subprocess
import time
from dataclasses import dataclass, replace
from uuid import uuid4

import pytest


class RefusedError(Exception):
    pass


@dataclass(frozen=True)
class Kubectl:
    """Always says which cluster it means."""

    target: tuple[str, ...]
    namespace: str = "default"

    def __call__(self, *arguments, stdin=None):
        command = ["kubectl", *self.target, "--namespace", self.namespace, *map(str, arguments)]
        content = stdin.encode() if isinstance(stdin, str) else stdin
        source = {"stdin" if hasattr(content, "fileno") else "input": content}
        done = subprocess.run(command, **source, capture_output=True, timeout=600)
        if done.returncode:
            raise RefusedError(done.stderr.decode())
        return done.stdout.decode()

    def apply(self, document, *flags):
        return json.loads(self("apply", "-f-", "-ojson", *flags, stdin=json.dumps(document)))

    def create(self, api_version, kind, name, labels=None, **body):
        metadata = {"name": name, "labels": labels or {}}
        document = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
        self("create", "-f-", stdin=json.dumps(document))

    def get(self, kind, name):
        return json.loads(self("get", kind, name, "-ojson"))

    def all(self, kind, *flags):
        return json.loads(self("get", kind, "-ojson", *flags))["items"]

    def patch(self, kind, name, changes, *flags):
        self("patch", kind, name, "--type=merge", "--patch", json.dumps(changes), *flags)

    def status(self, name, kind="finetunejob"):
        return self.get(kind, name).get("status", {})

    def await_status(self, name, timeout=30, kind="finetunejob", **wanted):
        def reached():
            status = self.status(name, kind)
            if status.get("phase") == "Failed" and wanted.get("phase") == "Succeeded":
                pytest.fail(f"{name} failed: {status['message']}")
            assert wanted.items() <= status.items(), status
            return status

        return eventually(reached, timeout)

    def in_new_namespace(self):
        """It enforces restricted Pod Security."""
        name = f"tunewright-test-{uuid4().hex[:8]}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create("v1", "Namespace", name, labels)
        return replace(self, namespace=name)


def eventually(check, timeout=30):
    """Calls `check` until it returns something true without an AssertionError or a refusal."""
    deadline, pause = time.monotonic() + timeout, 0.1
    while True:
        try:
            result = check()
            assert result, "the condition did not come true in time"
        except (AssertionError, RefusedError, OSError):
            if time.monotonic() > deadline:
                raise
            time.sleep(pause)
            pause = min(pause * 1.5, max(0.5, timeout / 300))  # most checks start a kubectl
        else:
            return result


def write_status(kubectl, status, name="job", kind="finetunejob"):
    seen = {"observedGeneration": kubectl.get(kind, name)["metadata"]["generation"]}
    kubectl.patch(kind, name, {"status": seen | status}, "--subresource=status")
