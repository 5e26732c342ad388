"""The faults. The seed decides which come, in what order and for how long; where each lands is up to the moment."""

import asyncio
import os
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path
from random import Random

from . import check
from .cluster import Cluster
from .proxies import ApiProxy, Wire
from .record import Json, Record, Version
from .replica import Replica

# Long enough that the other replica takes the Lease.
LONG = 18.0
# A fault that is not over by then shows that the operator has stopped doing something.
PATIENCE = 180

# It is given a time in seconds, and the toss of a coin.
Fault = Callable[[float, bool], Coroutine[None, None, None]]


@dataclass
class Faults:
    cluster: Cluster
    proxy: ApiProxy
    replicas: list[Replica]
    wires: dict[str, Wire]
    api_pid_file: Path
    record: Record
    injected: Counter[str] = field(default_factory=Counter)

    async def inject(self, count: int, seed: int) -> None:
        """Each kind comes at least once, however short the run. A new leader or a new list drives everything again,
        which would hide work that an earlier fault had left stalled. So the run ends with faults that cause neither."""
        dice, quiet = Random(seed), self.quiet_kinds()
        kinds = quiet | self.loud_kinds()
        names = [name for name in kinds if name not in quiet]
        names += dice.choices(list(kinds), [weight for weight, _ in kinds.values()], k=max(0, count - len(kinds)))
        for act in (names, list(quiet)):
            dice.shuffle(act)
            async with asyncio.TaskGroup() as under_way:
                for name in act:
                    fault = under_way.create_task(self.run(name, kinds[name][1], dice.uniform(0.5, 4), dice.random()))
                    # Faults overlap, except that a leader gets time to work before it is taken away.
                    if "leader" in name or name == "restart the API server":
                        await fault
                        await asyncio.sleep(1)
                    await asyncio.sleep(dice.uniform(0, 0.5))

    async def run(self, name: str, fault: Fault, seconds: float, coin: float) -> None:
        self.record.texts.append(f"fault: {name}")
        try:
            async with asyncio.timeout(PATIENCE):
                await fault(seconds, coin < 0.5)
                await self.leader()
        except TimeoutError:
            raise TimeoutError(f"'{name}' did not land, or left no single leader") from None
        self.injected[name] += 1

    def on_writes(self, write: str, weight: int) -> dict[str, tuple[int, Fault]]:
        def trap(effect: int | Callable[[], bool]) -> Fault:
            return lambda *_: self.proxy.spring(write, effect)

        refusals = {f"answer a write with {code} ({write})": (weight, trap(code)) for code in (409, 429, 500)}
        return refusals | {f"drop the reply to a write that succeeded ({write})": (2 * weight, trap(lambda: False))}

    def quiet_kinds(self) -> dict[str, tuple[int, Fault]]:
        """Each with its weight."""
        return {
            **self.on_writes("status", 80),
            **self.on_writes("event", 12),
            **self.on_writes("run", 12),
            **self.on_writes("annotation", 12),
            **{f"cut {name} until a pass fails": (10, partial(self.outage, name)) for name in self.wires},
        }

    def loud_kinds(self) -> dict[str, tuple[int, Fault]]:
        return {
            **self.on_writes("Lease", 12),
            **{f"cut {name}": (40, wire.cut) for name, wire in self.wires.items()},
            "compact etcd, and expire the watches": (30, self.compact),
            "kill the other replica": (30, self.kill_other),
            "stop the leader": (25, lambda *_: self.end_leader(signal.SIGTERM)),
            "kill the leader": (12, lambda *_: self.end_leader(signal.SIGKILL)),
            "pause the leader": (15, self.pause_leader),
            "pause the leader past its Lease": (10, partial(self.at_length, self.pause_leader)),
            "cut the leader off": (15, self.cut_leader),
            "cut the leader off past its Lease": (6, partial(self.at_length, self.cut_leader)),
            "restart the API server": (6, self.restart_api_server),
        }

    async def leader(self) -> Replica:
        while len(leaders := [replica for replica in self.replicas if replica.is_leader]) != 1:
            await asyncio.sleep(0.05)
        return leaders[0]

    async def signal_leader(self, number: signal.Signals) -> Replica:
        """At the worst moment: a status is stored, and the leader is yet to hear that."""
        leader = await self.leader()

        def strike() -> bool:
            leader.send(number)
            return True

        await self.proxy.spring("status", strike)
        return leader

    async def end_leader(self, number: signal.Signals) -> None:
        if process := (await self.signal_leader(number)).process:
            await process.wait()

    async def kill_other(self, *_: object) -> None:
        leader = await self.leader()
        next(replica for replica in self.replicas if replica is not leader).send(signal.SIGKILL)

    async def pause_leader(self, seconds: float, _: bool) -> None:
        leader = await self.signal_leader(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        leader.send(signal.SIGCONT)

    async def cut_leader(self, seconds: float, hangs: bool) -> None:
        await (await self.leader()).wire.cut(seconds, hangs)

    async def at_length(self, fault: Callable[[float, bool], Awaitable[None]], seconds: float, coin: bool) -> None:
        await fault(LONG + seconds, coin)

    async def restart_api_server(self, *_: object) -> None:
        os.kill(int(self.api_pid_file.read_text()), signal.SIGKILL)
        await asyncio.sleep(0.5)
        await self.cluster.request("GET", "/readyz")

    async def compact(self, *_: object) -> None:
        await self.cluster.compact()
        self.proxy.expire_watches()

    async def outage(self, store: str, *_: object) -> None:
        start, reason = time.monotonic(), "ListFailed" if store == "s3" else "CatalogFailed"

        def has_failed(last: Json, versions: list[Version]) -> bool:
            recent = takewhile(lambda version: version.seen_at > start, reversed(versions))
            return store in ("s3", check.name(last)) and any(
                check.status(version).get("reason") == reason for version in recent
            )

        with self.wires[store].severed(hangs=False):
            while not any(has_failed(*packs) for packs in check.objects(self.record, "PackReconcile")):
                await asyncio.sleep(0.5)
