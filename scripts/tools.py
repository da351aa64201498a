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
    "nodejs 22.*",
    "prometheus 2.*",
    "s5cmd 2.*",
    "seaweedfs 4.*",
]


async def install(prefix: Path) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=host)
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).resolve()))
    os._exit(0)  # rattler's threads can still be in Python while that shuts down, and crash it
