"""Runs kubectl, so that we reach the cluster just as the user's `kubectl apply` did.

That covers every proxy and login plugin, and the command needs no client library for it.
"""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from tunewright.errors import UsageError
from tunewright_api.base import Json

_KLOG = ("E0", "E1", "I0", "I1", "W0", "W1")
"""How the lines of kubectl's own log begin: a level and a month."""


class ClusterError(UsageError):
    """What kubectl said."""


@dataclass(frozen=True)
class Kubectl:
    namespace: str | None = None
    context: str | None = None
    kubeconfig: Path | None = None

    def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        with self._started(arguments, stdin) as output:
            return output.read()

    def lines(self, *arguments: str) -> Iterator[bytes]:
        """As they come."""
        with self._started(arguments, b"") as output:
            yield from output

    def get(self, *arguments: str) -> list[Json]:
        """Those of the objects that exist."""
        text = self.run("get", *arguments, "--ignore-not-found", "-ojson", "--request-timeout=20s")
        found = json.loads(text or '{"items": []}')
        return list(found.get("items", [found]))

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
                raise ClusterError(f"kubectl: {plain.removeprefix('error: ')}")
