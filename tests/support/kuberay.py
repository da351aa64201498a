"""KubeRay's CRDs, for a control plane that has no KubeRay."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

from support.kubectl import eventually

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def releases():
    """KUBERAY_CRDS names a folder of `<release>/ray.io_rayjobs.yaml`."""
    folder = os.environ.get("KUBERAY_CRDS")
    found = sorted(Path(folder).glob("*/ray.io_rayjobs.yaml")) if folder else []
    assert found or not folder, f"KUBERAY_CRDS={folder} holds no release"
    return found


def open_crd(kind):
    """Takes any content. `releases` has the real schemas."""
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": ANYTHING},
    }
    spec = {"group": "ray.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    return json.dumps(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.ray.io"},
            "spec": spec | {"versions": [version]},
        }
    )


@contextmanager
def installed(kubectl, *definitions):
    names = [kubectl("create", "-f-", "-oname", stdin=each).strip() for each in definitions]
    try:
        for name in names:
            eventually(lambda name=name: kubectl.all(name.partition("/")[2]) is not None)
        yield
    finally:
        kubectl("delete", *names)
