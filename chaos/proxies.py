"""What stands between an operator and a real server, so that faults can be put there."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

from .cluster import Cluster
from .record import Json

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
REASONS = {409: "Conflict", 410: "Expired", 429: "TooManyRequests", 500: "InternalError"}
# The writes that a trap may lie in wait for.
WRITES = {
    "status": r"PATCH .*/status",
    "status of a call that is never resent": r"PATCH .*/executions/once-\d+/status",
    "event": r"PATCH .*/executions/(evented|hooked)-[^/]+",
    "run": r"POST .*/executions",
    "Job": r"POST .*/jobs",
    "deletion of a Job": r"DELETE .*/jobs/[^/]+",
    "annotation": r"PATCH .*/(packreconciles/[^/]+|executions/(?!evented|hooked)[^/]+)",
    "Lease": r"(POST|PUT|DELETE) .*/leases(/.*)?",
}


async def serve(handler: Handler) -> str:
    server = await asyncio.get_running_loop().create_server(web.Server(handler, access_log=None), "127.0.0.1", 0)
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


class Wire:
    """Passes TCP through, and can be cut: by resetting connections, or by letting them hang."""

    def __init__(self, url: str) -> None:
        self.upstream = URL(url)
        self.writers: set[asyncio.StreamWriter] = set()
        # How many cuts are in force, by whether they hang.
        self.cuts: Counter[bool] = Counter()
        self.flowing = asyncio.Event()
        self.flowing.set()

    async def start(self) -> str:
        """Gives the URL that leads through it."""
        server = await asyncio.start_server(self.connect, "127.0.0.1", 0)
        return str(self.upstream.with_port(server.sockets[0].getsockname()[1]))

    async def connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.cuts[False]:
            return writer.close()
        answers, requests = await asyncio.open_connection(self.upstream.host, self.upstream.port)
        await asyncio.gather(self.copy(reader, requests), self.copy(answers, writer))

    async def copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writers.add(writer)
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self.flowing.wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        self.writers.discard(writer)
        writer.close()

    def reset(self) -> None:
        """Ends its connections, and loses what they hold."""
        for writer in self.writers:
            writer.transport.abort()

    @contextmanager
    def severed(self, hangs: bool) -> Iterator[None]:
        self.cuts[hangs] += 1
        if hangs:
            self.flowing.clear()
        else:
            self.reset()
        yield
        self.cuts[hangs] -= 1
        if not self.cuts[True]:
            self.flowing.set()

    async def cut(self, seconds: float, hangs: bool) -> None:
        with self.severed(hangs):
            await asyncio.sleep(seconds)


@dataclass
class Trap:
    """A status to answer with in the API server's place, or what to do once a write has succeeded and before its
    reply goes out. That says whether it does go out."""

    write: str
    effect: int | Callable[[], bool]
    sprung: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(eq=False)
class Watch:
    """A watch that a replica has opened through the proxy."""

    replica: str
    request: web.BaseRequest
    expiry: asyncio.Timeout
    is_silent: bool = False

    def is_open(self) -> bool:
        return self.request.transport is not None and not self.request.transport.is_closing()


class ApiProxy:
    """Passes requests to the API server, except for the writes that meet a trap."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.traps: list[Trap] = []
        self.watches: set[Watch] = set()

    async def spring(self, write: str, effect: int | Callable[[], bool]) -> None:
        """Returns once such a write has met it."""
        trap = Trap(write, effect)
        self.traps.append(trap)
        await trap.sprung.wait()

    def meet(self, request: web.BaseRequest, is_stored: bool) -> int | Callable[[], bool] | None:
        """The effect of the first trap for this write, if now is its time."""
        line = f"{request.method} {request.path}"
        trap = next((trap for trap in self.traps if re.fullmatch(WRITES[trap.write], line)), None)
        if not trap or callable(trap.effect) != is_stored:
            return None
        self.traps.remove(trap)
        trap.sprung.set()
        return trap.effect

    def expire_watches(self) -> None:
        """As the API server does to a watch that has fallen behind a compaction, so that its client must list again."""
        while self.watches:
            self.watches.pop().expiry.reschedule(0)

    def open_watches(self, replica: str) -> list[Watch]:
        return [watch for watch in self.watches if watch.replica == replica and watch.is_open()]

    @contextmanager
    def silenced(self, replica: str) -> Iterator[list[Watch]]:
        """The replica's open watches stay open and forward nothing, as behind a firewall that has forgotten them."""
        watches = self.open_watches(replica)
        for watch in watches:
            watch.is_silent = True
        try:
            yield watches
        finally:
            for watch in watches:
                hang_up(watch.request)

    async def handle(self, replica: str, request: web.BaseRequest) -> web.StreamResponse:
        with suppress(aiohttp.ClientError, OSError):
            return await self.forward(replica, request)
        return hang_up(request)

    async def forward(self, replica: str, request: web.BaseRequest) -> web.StreamResponse:
        body = await request.read()
        if isinstance(code := self.meet(request, is_stored=False), int):
            return web.json_response(failure(code), status=code)
        headers = {name: request.headers[name] for name in ("Accept", "Content-Type") if name in request.headers}
        url, headers = URL(self.cluster.url + request.raw_path, encoded=True), headers | self.cluster.authorization
        async with self.cluster.http.request(
            request.method, url, data=body, headers=headers, ssl=self.cluster.tls, read_bufsize=1 << 24
        ) as reply:
            if reply.ok and callable(act := self.meet(request, is_stored=True)) and not act():
                return hang_up(request)
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            if "watch" in request.query:
                await self.relay_watch(replica, request, reply, response)
            else:
                await response.write(await reply.read())
            return response

    async def relay_watch(
        self, replica: str, request: web.BaseRequest, reply: aiohttp.ClientResponse, response: web.StreamResponse
    ) -> None:
        watch = Watch(replica, request, asyncio.timeout(None))
        try:
            async with watch.expiry:
                self.watches.add(watch)
                async for line in reply.content:
                    if not watch.is_silent:
                        await response.write(line)
                # Not even the end of a silent watch gets through.
                while watch.is_silent and watch.is_open():
                    await asyncio.sleep(0.1)
        except TimeoutError:
            await response.write(json.dumps({"type": "ERROR", "object": failure(410)}).encode() + b"\n")
        finally:
            self.watches.discard(watch)


def failure(code: int) -> Json:
    return {"kind": "Status", "status": "Failure", "code": code, "reason": REASONS[code], "message": "chaos"}


def hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport:
        request.transport.abort()
    return web.Response()
