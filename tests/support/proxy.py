"""Stands between the operator and the real API server, to listen in and to break things."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from support.servers import free_ports


@dataclass
class Proxy:
    port: int
    writes: list = field(default_factory=list)
    """The method and path of each, apart from the Lease's."""
    after_write: object = None
    """Called with the path once the server has written, before the client hears of it."""
    after_list: object = None
    """The same for a list. Watches flow on meanwhile."""
    stall_watches: bool = False
    fail_writes: bool = False


@contextmanager
def proxy(plane):
    state, loop = Proxy(*free_ports(1)), asyncio.new_event_loop()
    trust = ssl.create_default_context(cafile=plane.ca_file)
    identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identity.load_cert_chain(plane.ca_file, plane.ca_file.with_suffix(".key"))

    async def forward(request):
        writes = request.method != "GET" and "/leases" not in request.path
        if writes and state.fail_writes:
            return web.Response(status=503)
        url = f"https://127.0.0.1:{plane.port}{request.path_qs}"
        headers = {
            k: v for k, v in request.headers.items() if k in ("Authorization", "Content-Type")
        }
        body = await request.read() or None
        async with aiohttp.request(
            request.method, url, data=body, headers=headers, ssl=trust
        ) as upstream:
            if writes:
                state.writes.append((request.method, request.path))
                if state.after_write:
                    state.after_write(request.path)
            if state.after_list and "limit" in request.query:
                await asyncio.to_thread(state.after_list, request.path)
            response = web.StreamResponse(status=upstream.status)
            response.content_type = upstream.content_type
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    if not (state.stall_watches and "watch" in request.query):
                        await response.write(chunk)
            return response

    runner = web.ServerRunner(
        web.Server(forward, loop=loop, handler_cancellation=True), shutdown_timeout=0.1
    )
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(
        web.TCPSite(runner, "127.0.0.1", state.port, ssl_context=identity).start()
    )
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield state
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
