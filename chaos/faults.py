"""The faults. The seed decides which come, in what order and for how long; where each lands is up to the moment."""

import asyncio
import os
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

from .cluster import Cluster
from .proxies import ApiProxy, Wire
from .replica import Replica

# Long enough that the other replica takes the Lease.
LONG = 18.0


@dataclass
class Faults:
    cluster: Cluster
    proxy: ApiProxy
    replicas: list[Replica]
    wires: dict[str, Wire]
    api_pid_file: Path
    injected: Counter[str] = field(default_factory=Counter)

    async def inject(self, count: int, seed: int) -> None:
        """Faults overlap, except that one which takes the leader away waits until there is one that has had time to work."""
        dice, kinds = Random(seed), self.kinds()
        # Each kind comes at least once, however short the run.
        names = [*kinds, *dice.choices(list(kinds), [weight for weight, _ in kinds.values()], k=count)][:count]
        dice.shuffle(names)
        async with asyncio.TaskGroup() as under_way:
            for name in names:
                fault = under_way.create_task(kinds[name][1](dice.uniform(0.5, 4), dice.random() < 0.5))
                if "leader" in name or name == "restart the API server":
                    await fault
                    await self.leader()
                    await asyncio.sleep(1)
                await asyncio.sleep(dice.uniform(0, 0.5))
                self.injected[name] += 1

    def kinds(self) -> dict[str, tuple[int, Callable[[float, bool], Coroutine[None, None, None]]]]:
        """Each with its weight. It is given a time in seconds, and the toss of a coin."""
        spring = self.proxy.spring
        return {
            "answer a write with 409": (130, lambda *_: spring(409)),
            "answer a write with 429": (130, lambda *_: spring(429)),
            "answer a write with 500": (130, lambda *_: spring(500)),
            "drop the reply to a write that succeeded": (250, lambda *_: spring(lambda: False)),
            "compact etcd": (30, lambda *_: self.cluster.compact()),
            **{f"cut {name}": (50, wire.cut) for name, wire in self.wires.items()},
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
        """At the worst moment: a write is stored, and whoever made it is yet to hear that."""
        leader = await self.leader()

        def strike() -> bool:
            leader.send(number)
            return True

        await self.proxy.spring(strike)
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
