"""Installs the programs that the tests and checks run, from conda-forge, into one folder."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

PACKAGES = [
    "actionlint 1.7.*",
    "etcd 3.4.*",
    "kubernetes-client 1.34.*",
    "kubernetes-helm 4.*",
    "kubernetes-server 1.34.*",
    "llama.cpp ==9222 cpu*",
    "nodejs 22.*",
    "prometheus 2.*",
    "s5cmd 2.*",
    "seaweedfs 4.*",
]
OLLAMA = ["ollama 0.24.* cpu*"]
"""It has a folder of its own, as it crashes on llama.cpp's libraries of the same names."""


async def install(prefix: Path) -> None:
    host = rattler.VirtualPackage.detect()
    for folder, packages in ((prefix, PACKAGES), (prefix / "ollama", OLLAMA)):
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=host)
        await rattler.install(records, target_prefix=folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).resolve()))
    os._exit(0)  # rattler's threads can still be in Python while that shuts down, and crash it
