"""A bare client of the API server: one connection pool, and no thought between two writes."""

import asyncio
import json
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tunewright_api.base import Json
from tunewright_operator.kube import APIS

T = TypeVar("T")

_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE")


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    def path(self, kind: str, namespace: str | None = None) -> str:
        version, plural = APIS[kind]
        root = "api" if version == "v1" else "apis"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"/{root}/{version}{scope}/{plural}"

    async def send(self, method: str, path: str, body: str | None = None) -> str:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        async with self._session.request(method, path, data=body, headers=headers) as response:
            text = await response.text()
            if not response.ok:
                raise RuntimeError(text)
            return text

    async def exists(self, path: str) -> bool:
        async with self._session.get(path) as response:
            return response.ok

    async def create(self, kind: str, namespace: str, body: str) -> str:
        return await self.send("POST", f"{self.path(kind, namespace)}?fieldValidation=Strict", body)

    async def items(self, kind: str) -> list[Json]:
        return list(json.loads(await self.send("GET", f"{self.path(kind)}?limit=10"))["items"])

    @asynccontextmanager
    async def watch(self, kind: str) -> AsyncIterator[Callable[[], Awaitable[bytes]]]:
        """Gives a function that waits for the next change."""
        listed = json.loads(await self.send("GET", f"{self.path(kind)}?limit=1"))
        query = {"watch": "1", "resourceVersion": listed["metadata"]["resourceVersion"]}
        async with self._session.get(self.path(kind), params=query) as response:
            yield response.content.readline

    async def writes(self) -> Counter[str]:
        """As the server has counted them, apart from the renewals of Leases."""
        lines = (await self.send("GET", "/metrics")).splitlines(keepends=True)
        text = "".join(line for line in lines if line.startswith("apiserver_request_total"))
        counts = Counter[str]()
        for family in text_string_to_metric_families(text):
            for _, labels, value, *_ in family.samples:
                if labels["verb"] in _WRITES and labels["resource"] != "leases":
                    counts[f"{labels['verb']} {labels['resource']}"] += int(value)
        return counts


@asynccontextmanager
async def connect(plane: Any, token: str) -> AsyncIterator[Client]:
    trust = ssl.create_default_context(cafile=plane.ca_file)
    async with aiohttp.ClientSession(
        f"https://127.0.0.1:{plane.port}",
        connector=aiohttp.TCPConnector(ssl=trust, limit=0),
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(),
        read_bufsize=1 << 20,
    ) as session:
        yield Client(session)


async def each(do: Callable[[T], Awaitable[object]], items: Iterable[T], at_once: int) -> None:
    shared = iter(items)

    async def work() -> None:
        for item in shared:
            await do(item)

    await asyncio.gather(*(work() for _ in range(at_once)))
