"""Crashes that are sure to fall between two checkpoints, which the random faults do only by chance.

One Execution kills the leader each time that it reaches its third step. Two others are then in the middle of calls that
no status shows. Before the next leader begins, one of them is cancelled, and the other passes its deadline.
"""

import asyncio
import signal

from aiohttp import web

from . import check
from .cluster import Cluster, path
from .proxies import serve
from .record import Json, Record
from .replica import Replica
from .service import Service
from .work import QUICK, saga

# More than the budget allows. The service then stops killing, so that the checker gets to say so.
MOST_CRASHES = 5


class FatalService(Service):
    """A call with `fatal` in its query kills the leader. One with `held` is not answered until that has happened."""

    def __init__(self, record: Record, replicas: list[Replica]) -> None:
        super().__init__(record)
        self.replicas, self.crashes, self.held = replicas, 0, 0
        self.has_crashed = asyncio.Event()

    async def handle(self, request: web.BaseRequest) -> web.Response:
        response = await super().handle(request)
        if "fatal" in request.query and self.crashes < MOST_CRASHES:
            self.crashes += 1
            for replica in self.replicas:
                if replica.is_leader:
                    replica.send(signal.SIGKILL)
            self.has_crashed.set()
        if "held" in request.query:
            self.held += 1
            await self.has_crashed.wait()
        return response


async def crash_between_checkpoints(cluster: Cluster, replicas: list[Replica], record: Record) -> None:
    service = FatalService(record, replicas)
    service.url = await serve(service.handle)

    async def create(kind: str, spec: Json) -> None:
        await cluster.create("Execution", kind, QUICK | spec, {"kind": kind})

    async def comes_to_rest(kind: str) -> None:
        def is_at_rest(last: Json) -> bool:
            return check.name(last) == kind and last.get("status", {}).get("phase") in (*check.FINAL, "Tombstoned")

        while not any(is_at_rest(last) for last, _ in check.objects(record, "Execution")):
            await asyncio.sleep(0.2)

    # The leader stores each call of a run that it finds at its start. Once it has finished one, its start is over.
    await create("checkpointed", {"steps": [service.step("a")]})
    await comes_to_rest("checkpointed")

    # A killed leader's Lease takes longer than the deadline to run out.
    rarely = {"checkpointEvery": "1h"}
    await create("checkpointed-cancelled", rarely | saga(service, "held"))
    await create("checkpointed-late", rarely | saga(service, "held") | {"deadline": "10s"})
    while service.held < 2:
        await asyncio.sleep(0.05)
    steps = [service.step("a"), service.step("b", needs="a"), service.step("c", "fatal", "b")]
    await create("checkpointed-crashing", rarely | {"steps": steps, "giveUp": {"maxNoops": 1}})
    await service.has_crashed.wait()
    await cluster.request("PATCH", f"{path('Execution')}/checkpointed-cancelled", {"spec": {"cancel": True}})
    await comes_to_rest("checkpointed-crashing")
    await comes_to_rest("checkpointed-cancelled")
    await create("checkpointed-retry", {"resumeFrom": {"name": "checkpointed-cancelled"}})
    await comes_to_rest("checkpointed-retry")
