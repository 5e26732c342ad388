"""The user's service. It notes each call, and answers as the query tells it to."""

import asyncio
import random
import time
from collections import Counter

from aiohttp import web

from .record import Call, Json, Record


class Service:
    def __init__(self, record: Record) -> None:
        self.record, self.url = record, ""
        self.counts: Counter[str] = Counter()
        self.has_outages = True

    def step(self, name: str, query: str = "", needs: str = "", **http: object) -> Json:
        """A step that calls it."""
        url = f"{self.url}/${{{{ execution.uid }}}}/{name}?{query}"
        return {"name": name, "needs": needs.split(), "http": {"url": url, **http}}

    async def handle(self, request: web.BaseRequest) -> web.Response:
        (_, uid, step), query = request.path.split("/"), request.query
        step += f"[{query['item']}]" if "item" in query else ""
        self.record.calls.append(Call(time.monotonic(), uid, step, request.headers["Idempotency-Key"]))
        self.counts[uid + step] += 1
        count = self.counts[uid + step]
        # Time for a fault to find the call under way.
        await asyncio.sleep(random.uniform(0, 0.3))
        is_down = "outages" in query and self.has_outages and time.monotonic() % 40 < 15
        status = 503 if is_down or count <= int(query.get("failures", 0)) else int(query.get("status", 200))
        answer = {"done": count >= float(query.get("doneAt", "inf")), "echo": request.headers.get("X-Key"), "uid": uid}
        return web.json_response(answer, status=status)
