"""Runs kubectl, so that we reach the cluster just as the user's `kubectl apply` did.

That covers every proxy, login plugin and distribution's own kubeconfig.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO

from tunewright.errors import ClusterError
from tunewright.remote.connection import FIELD_MANAGER, Connection, ResourceType
from tunewright_api.base import Json

_KLOG = ("E0", "E1", "I0", "I1", "W0", "W1")
"""How the lines of kubectl's own log begin: a level and a month."""


class Kubectl(Connection):
    def get(
        self, *types: ResourceType, name: str = "", labels: str = "", fields: str = ""
    ) -> list[Json]:
        text = self.run(
            "get",
            *(
                [f"{_word(each)}/{name}" for each in types]
                if name
                else [",".join(map(_word, types))]
            ),
            *([f"--selector={labels}"] if labels else []),
            *([f"--field-selector={fields}"] if fields else []),
            *("--ignore-not-found", "-ojson", "--request-timeout=20s"),
        )
        found = json.loads(text or '{"items": []}')
        return list(found.get("items", [found]))

    def watch(self, kind: ResourceType, name: str, seconds: int) -> Iterator[Json]:
        flags = ("--watch", "--output-watch-events", "-ojson", f"--request-timeout={seconds}s")
        return map(json.loads, self._lines("get", f"{_word(kind)}/{name}", *flags))

    def create(self, document: Json) -> None:
        self._with(document, "create")

    def apply(self, document: Json) -> Json:
        flags = ("--server-side", "--force-conflicts", f"--field-manager={FIELD_MANAGER}", "-ojson")
        return dict(json.loads(self._with(document, "apply", *flags)))

    def delete(self, document: Json) -> None:
        self._with(document, "delete", "--wait=false")

    def log(self, pod: str, container: str, *, follow: bool) -> Iterator[bytes]:
        return self._lines("logs", pod, f"--container={container}", *["--follow"] * follow)

    def execute(self, pod: str, *command: str) -> bytes:
        return self.run("exec", pod, "--", *command)

    def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        with self._started(arguments, stdin) as output:
            return output.read()

    def _with(self, document: Json, *arguments: str) -> bytes:
        there = replace(self, namespace=document["metadata"].get("namespace", self.namespace))
        return there.run(*arguments, "-f-", stdin=json.dumps(document).encode())

    def _lines(self, *arguments: str) -> Iterator[bytes]:
        """As they come."""
        with self._started(arguments, b"") as output:
            yield from output

    @contextmanager
    def _started(self, arguments: tuple[str, ...], stdin: bytes) -> Iterator[IO[bytes]]:
        flags = [f"--{name}={value}" for name, value in vars(self).items() if value]
        with TemporaryFile() as given, TemporaryFile() as errors:
            given.write(stdin)
            given.seek(0)
            try:
                process = subprocess.Popen(
                    ["kubectl", *flags, *arguments],
                    stdin=given if stdin else None,  # a login plugin may ask something
                    stdout=subprocess.PIPE,
                    stderr=errors,
                )
            except FileNotFoundError as error:
                raise ClusterError(
                    "Install kubectl, through which clusters are reached."
                ) from error
            with process:
                try:
                    assert process.stdout
                    yield process.stdout
                except BaseException:
                    process.kill()
                    process.wait()  # after Ctrl-C, leaving the block would wait only briefly
                    raise
            if process.returncode:
                errors.seek(0)
                said = errors.read().decode(errors="replace").splitlines()
                plain = " ".join(line for line in said if not line.startswith(_KLOG))
                raise ClusterError(f"kubectl: {plain.removeprefix('error: ')}", _reason(plain))


def _word(kind: ResourceType) -> str:
    group = kind.api_version.rpartition("/")[0]
    return f"{kind.plural}.{group}" if group else kind.plural


def _reason(said: str) -> str:
    if named := re.search(r"from server \((\w+)\)|\((Unauthorized)\)", said):
        return named[1] or named[2]
    if re.search("doesn't have a resource type|no matches for kind", said):
        return "NotInstalled"
    return "Invalid" if " is invalid" in said else "Unreachable"
