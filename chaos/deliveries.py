"""Signed deliveries to a Webhook. Each is sent until it is acknowledged, and half of them again after that."""

import asyncio
import hashlib
import hmac
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from random import Random, choice

import aiohttp

from .cluster import Cluster
from .record import Delivery, Json, Record
from .replica import Replica
from .service import Service
from .work import ENDLESS, QUICK

START: Json = {"template": "hooked", "params": {"order": "${{ request.body.order }}"}}
SEND: Json = {"type": "${{ request.body.event }}", "data": "${{ request.body.id }}"}
RULES: list[Json] = [
    {"when": "request.body.type == 'start'", "start": START},
    {"when": "request.body.type == 'send'", "send": SEND | {"execution": "${{ request.body.to }}"}},
    {"start": START | {"name": "hooked-Order_${{ request.body.order }}"}, "send": SEND},
]
EVENTS = ("t0", "t1")
# Longer than a failover takes, so that a repeat may meet another leader, and a run that has ended.
LATEST_REPEAT = 25


@dataclass
class Deliveries:
    cluster: Cluster
    replicas: list[Replica]
    record: Record

    async def prepare(self, service: Service) -> None:
        steps = [{"name": it, "event": {"type": it}} for it in EVENTS] + [service.step("a", needs=" ".join(EVENTS))]
        await self.cluster.create("ExecutionTemplate", "hooked", QUICK | ENDLESS | {"steps": steps})
        await self.cluster.secret("sender", {"secret": self.record.secrets[0]})
        verify = {"scheme": "Stripe", "secretRef": {"name": "sender"}}
        await self.cluster.create("Webhook", "hooked", {"verify": verify, "rules": RULES})

    async def run(self, seed: int, goes_on: Callable[[], bool]) -> None:
        dice = Random(seed)
        async with asyncio.TaskGroup() as senders:
            for order in count():
                if not goes_on():
                    return
                # Only a delivery that is never repeated can show that it was lost.
                repeat_after = dice.uniform(0, LATEST_REPEAT) if order % 4 < 2 else None
                senders.create_task(self.place(order, repeat_after))
                await asyncio.sleep(5)

    async def place(self, order: int, repeat_after: float | None) -> None:
        """Either one delivery starts the run and two more feed it, or those two race to start it."""
        body: Json = {"order": order, "type": "both"}
        async with asyncio.TaskGroup() as senders:
            if order % 2:
                start = {"id": f"evt_{order}", "order": order, "type": "start"}
                body |= {"type": "send", "to": await self.deliver(start, senders, repeat_after)}
            for event in EVENTS:
                senders.create_task(
                    self.deliver(body | {"id": f"evt_{order}_{event}", "event": event}, senders, repeat_after)
                )

    async def deliver(self, body: Json, senders: asyncio.TaskGroup, repeat_after: float | None) -> str:
        """Gives the name of the Execution. One that is to be repeated also goes to both replicas at once."""
        while True:
            replicas = [choice(self.replicas)] if repeat_after is None else self.replicas
            names = [name for name in await asyncio.gather(*(self.post(it, body) for it in replicas)) if name]
            if names:
                if repeat_after is not None:
                    senders.create_task(self.repeat(body, senders, repeat_after))
                return names[0]
            await asyncio.sleep(0.5)

    async def repeat(self, body: Json, senders: asyncio.TaskGroup, delay: float) -> None:
        await asyncio.sleep(delay)
        await self.deliver(body, senders, None)

    async def post(self, replica: Replica, body: Json) -> str | None:
        """As with Stripe, each try has a new signature, and a field of its body may differ."""
        text, now = json.dumps(body | {"pending_webhooks": time.monotonic()}), int(time.time())
        signature = hmac.new(self.record.secrets[0].encode(), f"{now}.{text}".encode(), hashlib.sha256).hexdigest()
        url, headers = (
            f"{replica.url}/v1/namespaces/default/webhooks/hooked",
            {"Stripe-Signature": f"t={now},v1={signature}"},
        )
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(5), self.cluster.http.post(url, data=text, headers=headers) as reply:
                if reply.status in (200, 201):
                    name = str((await reply.json())["execution"])
                    self.record.deliveries.append(Delivery(body["id"], body["order"], "event" in body, name))
                    return name
                if reply.status not in (408, 503):
                    raise ValueError(f"{body['id']} was answered with {reply.status}: {await reply.text()}")
        return None
