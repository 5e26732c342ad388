"""A steady mix of Executions. Each has a label that tells the checker how it must end."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, pairwise
from random import Random

from . import check
from .check_composition import CHILDREN, HOLDERS
from .check_repairs import SOURCES
from .cluster import Cluster, path
from .record import Json, Record
from .replica import Replica, post
from .service import Service

QUICK: Json = {"backoff": {"pollInterval": "200ms", "maxBackoff": "1s"}, "giveUp": {"maxNoops": 10, "maxStall": 0}}
KEY: Json = {"X-Key": {"name": "service", "key": "token"}}
RETRY: Json = {"retry": {"attempts": 5, "initialDelay": "100ms"}}
ENDLESS: Json = {"giveUp": {"maxNoops": 0, "maxStall": 0}}
RUN_CHILD: Json = {"template": "child", "params": {"index": "${{ index }}"}}
# It is slow, so that faults meet it under way, and patient, since the database has outages.
BOOK: Json = {
    "timeout": "5s",
    "retry": {"attempts": 2, "initialDelay": "100ms", "exhausted": "Block"},
    "sql": {
        "postgres": {"secretRef": {"name": "postgres"}},
        "query": "INSERT INTO bookings (execution) VALUES ($1) RETURNING id, pg_sleep(0.2)",
        "args": ["${{ execution.uid }}"],
        "exactlyOnce": True,
        "output": "result.rows[0].id",
    },
}
SHORT_LIVED: Json = {"ttl": {"succeeded": "0", "failed": "0"}}
MENDED: Json = {"params": {"status": 200}}
# New work waits while this many Executions are under way, but for no longer than this many seconds.
MOST_UNDER_WAY = 40
LONGEST_WAIT = 10


async def room_for_more(record: Record) -> None:
    """On a slow machine, work at a fixed pace would pile up until no fault could end in time."""

    def under_way() -> int:
        phases = (check.status(versions[-1]).get("phase") for _, versions in check.objects(record, "Execution"))
        return sum(phase not in (*check.FINAL, "Tombstoned") for phase in phases)

    deadline = time.monotonic() + LONGEST_WAIT
    while under_way() >= MOST_UNDER_WAY and time.monotonic() < deadline:
        await asyncio.sleep(0.2)


def repairs(service: Service) -> dict[str, Json]:
    """Each fails at its last step, with the status in its params."""

    def undone(name: str, query: str, needs: str) -> Json:
        # In the undo of an inherited step, `execution` is the source. The step that failed knows who is really calling.
        url = service.step(f"{name}.undo", query)["http"]["url"].replace("execution.uid", "steps.c.output.body.uid")
        return service.step(name, query, needs) | {"undo": {"http": {"url": url}}}

    items = undone("b", "item=${{ index }}", "n") | {"forEach": {"items": "[1, 2]"}}
    first, status = [undone("a", "", ""), service.step("n", needs="a"), items], "status=${{ params.status }}"
    last = service.step("c", status, "b")
    spec = ENDLESS | {"params": {"status": 503}, "steps": [*first, last]}
    return {
        "undone": spec | {"steps": [*first, last | {"undo": undone("c", "", "")["undo"]}]},
        "resumed": spec,
        "superseded": spec | {"onFailure": "Park"},
        # Its retry fails too, and undoes what it has inherited.
        "handed-on": spec | {"onFailure": "Park"},
    }


def saga(service: Service, query: str) -> Json:
    """A line in which `b` and `f` have an undo, and `e` calls with this query. Only the others can run unrecorded."""
    queries = {"c": "item=${{ index }}", "e": query}
    steps = {it: service.step(it, queries.get(it, ""), needs) for needs, it in pairwise(["", *"abcdef"])}
    steps["c"] |= {"forEach": {"items": "[1, 2, 3]", "parallelism": 2}}
    for it in "bf":
        steps[it] |= {"undo": {"http": service.step(f"{it}.undo")["http"]}}
    return {"steps": list(steps.values())}


def jobs(service: Service) -> dict[str, Json]:
    """They never give up, since a fault can keep the kubelet from starting a pod for longer than any small budget."""

    def job(name: str, behaviour: str, needs: str = "") -> Json:
        return {"name": name, "needs": needs.split(), "job": {"container": {"image": "chaos", "args": [behaviour]}}}

    step, twice = service.step, {"retry": {"attempts": 2, "initialDelay": "100ms"}}
    specs: dict[str, Json] = {
        "job": {"steps": [job("a", "succeed"), step("b", needs="a")]},
        "job-retried": {"steps": [job("a", "fail-once") | twice]},
        "job-cancelled": {"steps": [job("a", "hang")]},
        "job-timed-out": {"steps": [job("a", "hang") | twice | {"timeout": "1s"}], "finally": [step("b")]},
        "checkpointed-job": {
            "checkpointEvery": "1h",
            "steps": [step("a"), step("b", needs="a"), job("c", "succeed", "b"), step("d", needs="c")],
        },
    }
    return {kind: spec | ENDLESS for kind, spec in specs.items()}


def mix(service: Service) -> dict[str, Json]:
    step, until = service.step, "response.body.done"
    events = [{"name": f"e{n}", "needs": [f"e{n - 1}"][:n], "event": {"type": f"t{n}"}} for n in range(3)]
    return {
        "healthy": {"steps": [step("a", secretHeaders=KEY), step("b", needs="a"), step("c", needs="a")]},
        "retried": {"steps": [step("a", "failures=2") | RETRY, {"name": "b", "needs": ["a"], "sleep": "1s"}]},
        "items": {
            "steps": [step("a", "item=${{ index }}") | {"forEach": {"items": "[1, 2, 3, 4, 5]", "parallelism": 2}}]
        },
        # More polls in all than its budget has.
        "advancing": {
            "steps": [step(b, "doneAt=4", a, until=until) for a, b in zip(["", *"abcd"], "abcde", strict=True)]
        },
        "parked": {"steps": [step("a", "outages") | {"policy": "shaky"}]} | ENDLESS,
        "once": {"steps": [step("a", resend=False), step("b", needs="a", resend=False)]},
        "failing": {
            "steps": [step("a", "status=400", secretHeaders=KEY), step("b", needs="a")],
            "finally": [step("c")],
        }
        | SHORT_LIVED,
        "parent": {"steps": [{"name": "a", "forEach": {"items": f"lists.range({CHILDREN})"}, "run": RUN_CHILD}]}
        | SHORT_LIVED,
        "booked": {"steps": [BOOK | {"name": "a", "forEach": {"items": "lists.range(8)", "parallelism": 2}}]} | ENDLESS,
        "keyed": {"concurrency": {"key": "k", "max": HOLDERS}, "steps": [step("a"), step("b", needs="a")]},
        "checkpointed": {"checkpointEvery": "500ms"} | saga(service, ""),
        "checkpointed-failing": {"checkpointEvery": "1h"} | saga(service, "status=400"),
        "evented": {"steps": [*events, step("a", needs="e2")], "giveUp": {"maxNoops": 2}},
        "stuck": {"steps": [step("a", until=until)], "giveUp": {"maxNoops": 4}},
        "stalled": {"steps": [step("a", until=until)], "giveUp": {"maxNoops": 0, "maxStall": "3s"}},
    }


@dataclass
class Work:
    cluster: Cluster
    replicas: list[Replica]
    service: Service
    record: Record

    async def prepare(self) -> None:
        await self.cluster.secret("service", {"token": self.record.secrets[0]})
        policy = {
            "retry": {"attempts": 2, "initialDelay": "100ms", "exhausted": "Block"},
            "circuitBreaker": {"minimumCalls": 3, "window": "10s", "breakDuration": "2s"},
            "bulkhead": {"maxConcurrency": 2},
        }
        await self.cluster.create("StepPolicy", "shaky", policy)
        await self.cluster.create("ExecutionTemplate", "child", QUICK | {"steps": [self.service.step("a")]})

    async def run(self, seed: int, goes_on: Callable[[], bool]) -> None:
        dice, specs = Random(seed), list((mix(self.service) | repairs(self.service) | jobs(self.service)).items())
        async with asyncio.TaskGroup() as senders:
            for number in count():
                if not goes_on():
                    return
                kind, spec = specs[number % len(specs)]
                name = f"{kind}-{number}"
                await self.cluster.create("Execution", name, QUICK | spec, {"kind": kind})
                if kind == "evented":
                    # In any order, one of them twice, and some after the tombstone.
                    for index in [0, 1, 2, dice.randrange(3)]:
                        senders.create_task(self.send(name, index, dice.uniform(0, 4)))
                if kind == "keyed":
                    # More than the key has places for.
                    for more in range(HOLDERS + 1):
                        await self.cluster.create("Execution", f"{name}-{more}", QUICK | spec, {"kind": kind})
                if kind == "job-cancelled":
                    # Before its Job is created, or just then, or while it runs.
                    senders.create_task(self.cancel(name, dice.choice([0, 0.1, 1, 3])))
                if kind in SOURCES:
                    senders.create_task(self.retry_twice(name, kind))
                await asyncio.sleep(0.4)
                await room_for_more(self.record)

    async def cancel(self, name: str, delay: float) -> None:
        await asyncio.sleep(delay)
        await self.cluster.request("PATCH", f"{path('Execution')}/{name}", {"spec": {"cancel": True}})

    async def retry_twice(self, name: str, kind: str) -> None:
        """As two people do who see the same alert."""

        def has_failed(stored: Json) -> bool:
            state = stored.get("status", {})
            return state.get("reason") == "CallFailed" and state["phase"] in ("Failed", "Blocked")

        while not any(check.name(it) == name and has_failed(it) for it, _ in check.objects(self.record, "Execution")):
            await asyncio.sleep(0.3)
        label, more = ("failing-retry", {"onFailure": "Fail"}) if kind == "handed-on" else ("retry", MENDED)
        spec = QUICK | ENDLESS | {"resumeFrom": {"name": name}} | more
        await asyncio.gather(*(self.cluster.create("Execution", f"{name}-{n}", spec, {"kind": label}) for n in "xy"))

    async def send(self, name: str, index: int, delay: float) -> None:
        """As a webhook does: again until it is acknowledged, and then never."""
        await asyncio.sleep(delay)
        event = {"id": str(index), "type": f"t{index}"} | ({"prev": str(index - 1)} if index else {})
        while (status := await post(self.cluster, self.replicas, f"executions/{name}/events", event)) not in (200, 201):
            if status in (400, 404, 409):
                raise ValueError(f"{name} answered event {index} with {status}")
            await asyncio.sleep(0.5)
        self.record.acknowledged.append((name, str(index)))
