"""Lets one replica work at a time.

The client library has an elector, but that waits without limit for a silent API server, and so
goes on leading, and it does not hand the Lease back when it stops. No clock is compared with
another machine's: a Lease has run out once this process has seen it unchanged for its duration.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from tunewright_api.base import Json
from tunewright_operator.kube import APIS, FAILED_CALL, Kube

log = logging.getLogger(__name__)


class LeaseLostError(Exception):
    pass


class Lease:
    def __init__(self, kube: Kube, path: str, holder: str, seconds: int) -> None:
        self._kube, self._holder, self._seconds = kube, holder, seconds
        self._namespace, self._name = path.split("/")
        self._seen: Json | None = None
        self._seen_at = 0.0
        self._renewed_at = 0.0

    @property
    def held_elsewhere(self) -> bool:
        return _holder(self._seen) not in ("", self._holder)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Waits for the Lease. If it is lost, the block is cancelled and an error raised."""
        log.info("Trying to acquire Lease %s/%s as %s", self._namespace, self._name, self._holder)
        await self._take()
        log.info("Leading")
        try:
            async with asyncio.TaskGroup() as tasks:
                keeping = tasks.create_task(self._keep())
                yield
                keeping.cancel()
        finally:
            with suppress(*FAILED_CALL):
                await asyncio.wait_for(self._give_back(), 3)

    async def _take(self) -> None:
        while True:
            try:
                if await self._try_to_take():
                    return
            except FAILED_CALL as error:
                log.warning("Could not acquire or renew the Lease: %r", error)
            await asyncio.sleep(self._seconds / 6)

    async def _keep(self) -> None:
        """Gives up while a third of the time is left, so that two replicas never work at once."""
        while True:
            try:
                async with asyncio.timeout(
                    self._renewed_at + self._seconds * 2 / 3 - time.monotonic()
                ):
                    await asyncio.sleep(self._seconds / 6)
                    await self._take()
            except TimeoutError:
                raise LeaseLostError("The Lease could not be renewed in time.") from None

    async def _try_to_take(self) -> bool:
        began = time.monotonic()
        live = await self._kube.get("Lease", self._namespace, self._name)
        if live != self._seen:
            self._seen, self._seen_at = live, time.monotonic()
        if live and self.held_elsewhere:
            duration = live["spec"].get("leaseDurationSeconds", self._seconds)
            if began < self._seen_at + duration:
                return False
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        spec = {"holderIdentity": self._holder, "leaseDurationSeconds": self._seconds}
        spec |= {"renewTime": now} | ({} if _holder(live) == self._holder else {"acquireTime": now})
        self._seen = await self._write(live, spec)
        self._renewed_at = began
        return True

    async def _give_back(self) -> None:
        live = await self._kube.get("Lease", self._namespace, self._name)
        if _holder(live) == self._holder:
            await self._write(live, {"holderIdentity": None})

    async def _write(self, live: Json | None, spec: Json) -> Json:
        """Fails if another replica has written since `live` was read."""
        if live:
            unchanged = {"resourceVersion": live["metadata"]["resourceVersion"]}
            return await self._kube.patch(live, {"metadata": unchanged, "spec": spec})
        metadata = {"namespace": self._namespace, "name": self._name}
        return await self._kube.create(
            {
                "apiVersion": APIS["Lease"].version,
                "kind": "Lease",
                "metadata": metadata,
                "spec": spec,
            }
        )


def _holder(lease: Json | None) -> str:
    return str(lease.get("spec", {}).get("holderIdentity", "")) if lease else ""
