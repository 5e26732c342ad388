"""What stands between an operator and a real server, so that faults can be put there."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from .cluster import Cluster

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
REASONS = {409: "Conflict", 429: "TooManyRequests", 500: "InternalError"}


async def serve(handler: Handler) -> str:
    server = await asyncio.get_running_loop().create_server(web.Server(handler, access_log=None), "127.0.0.1", 0)
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


class Wire:
    """Passes TCP through, and can be cut: by resetting connections, or by letting them hang."""

    def __init__(self, url: str) -> None:
        self.upstream = URL(url)
        self.writers: set[asyncio.StreamWriter] = set()
        self.is_reset = False
        self.flowing = asyncio.Event()
        self.flowing.set()

    async def start(self) -> str:
        """Gives the URL that leads through it."""
        server = await asyncio.start_server(self.connect, "127.0.0.1", 0)
        return str(self.upstream.with_port(server.sockets[0].getsockname()[1]))

    async def connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.is_reset:
            return writer.close()
        answers, requests = await asyncio.open_connection(self.upstream.host, self.upstream.port)
        await asyncio.gather(self.copy(reader, requests), self.copy(answers, writer))

    async def copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writers.add(writer)
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self.flowing.wait()
                writer.write(data)
                await writer.drain()
        self.writers.discard(writer)
        writer.close()

    async def cut(self, seconds: float, hangs: bool) -> None:
        if hangs:
            self.flowing.clear()
        else:
            self.is_reset = True
            for writer in self.writers:
                writer.transport.abort()
        await asyncio.sleep(seconds)
        self.is_reset = False
        self.flowing.set()


class ApiProxy:
    """Passes requests to the API server, except for the next few writes."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        # Each is a status to answer with in the API server's place, or what to do once a write has succeeded and
        # before its reply goes out. That says whether it does go out.
        self.traps: deque[tuple[int | Callable[[], bool], asyncio.Event]] = deque()

    async def spring(self, trap: int | Callable[[], bool]) -> None:
        """Returns once a write has met it."""
        sprung = asyncio.Event()
        self.traps.append((trap, sprung))
        await sprung.wait()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        with suppress(aiohttp.ClientError, OSError):
            return await self.forward(request)
        return hang_up(request)

    async def forward(self, request: web.BaseRequest) -> web.StreamResponse:
        is_write, body = request.method != "GET", await request.read()
        if is_write and self.traps and isinstance(code := self.traps[0][0], int):
            self.traps.popleft()[1].set()
            status = {"kind": "Status", "status": "Failure", "code": code, "reason": REASONS[code], "message": "chaos"}
            return web.json_response(status, status=code)
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers}
        url, headers = URL(self.cluster.url + request.raw_path, encoded=True), headers | self.cluster.authorization
        async with self.cluster.http.request(
            request.method, url, data=body, headers=headers, ssl=self.cluster.tls
        ) as reply:
            if is_write and reply.ok and self.traps and not isinstance(act := self.traps[0][0], int):
                self.traps.popleft()[1].set()
                if not act():
                    return hang_up(request)
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response


def hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()
