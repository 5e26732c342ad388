"""The faults. The seed decides which come, in what order and for how long; where each lands is up to the moment."""

import asyncio
import os
import signal
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from math import inf
from pathlib import Path
from random import Random

from . import check
from .cluster import Cluster
from .proxies import ApiProxy, Wire
from .record import Json, Record, Span, Version
from .replica import Replica

# Long enough that the other replica takes the Lease.
LONG = 18.0
# Longer than the Lease, and than the operator's timeout for a request.
LONG_API_PAUSE = 30.0
# The faults that run alone take most of a minute each, so they come once, and once more for every so many faults.
FAULTS_PER_LONE_ROUND = 300
# A fault that is not over by then shows that the operator has stopped doing something.
PATIENCE = 180
# No further fault begins while one has been under way for longer than this. A streak of new leaders could otherwise use
# up its patience, if none of them leads for long enough to do what it waits for.
OVERLAP = 60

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
        """Each kind comes at least once, however short the run. A new leader or a new list reconciles everything again,
        which would hide work that an earlier fault had left stalled. So the run ends with faults that cause neither."""
        dice, quiet = Random(seed), self.quiet_kinds()
        kinds = quiet | self.loud_kinds()
        names = [name for name in kinds if name not in quiet]
        lone_rounds = 1 + count // FAULTS_PER_LONE_ROUND
        more = max(0, count - len(kinds) - lone_rounds * len(self.lone_kinds()))
        names += dice.choices(list(kinds), [weight for weight, _ in kinds.values()], k=more)
        await self.overlap(names, kinds, dice)
        for number in range(lone_rounds):
            for name, fault in self.lone_kinds().items():
                await self.run(name, fault, 0, number % 2 == 0)
        await self.overlap(list(quiet), kinds, dice)

    async def overlap(self, names: list[str], kinds: dict[str, tuple[int, Fault]], dice: Random) -> None:
        """Injects these faults in a random order, and returns once all of them are over."""
        dice.shuffle(names)
        begun: deque[tuple[float, asyncio.Task[None]]] = deque()
        async with asyncio.TaskGroup() as under_way:
            for name in names:
                while begun and begun[0][0] < time.monotonic() - OVERLAP:
                    await begun.popleft()[1]
                fault = under_way.create_task(self.run(name, kinds[name][1], dice.uniform(0.5, 4), dice.random() < 0.5))
                begun.append((time.monotonic(), fault))
                # Faults overlap, except that a leader gets time to work before it is taken away.
                if "leader" in name or name == "restart the API server":
                    await fault
                    await asyncio.sleep(1)
                await asyncio.sleep(dice.uniform(0, 0.5))

    async def run(self, name: str, fault: Fault, seconds: float, coin: bool) -> None:
        self.record.texts.append(f"fault: {name}")
        try:
            async with asyncio.timeout(PATIENCE):
                await fault(seconds, coin)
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
            **self.on_writes("Job", 12),
            "refuse to delete a Job": (12, lambda *_: self.proxy.spring("deletion of a Job", 500)),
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
            "kill the leader as it creates a Job": (6, lambda *_: self.end_leader(signal.SIGKILL, "Job")),
            "pause the leader": (15, self.pause_leader),
            "pause the leader past its Lease": (10, partial(self.at_length, self.pause_leader)),
            "cut the leader off": (15, self.cut_leader),
            "cut the leader off past its Lease": (6, partial(self.at_length, self.cut_leader)),
            "restart the API server": (6, self.restart_api_server),
            "pause the API server": (15, self.pause_api_server),
        }

    def lone_kinds(self) -> dict[str, Fault]:
        """These run with no other fault, so that what follows can be blamed on them alone."""
        return {
            "pause the API server past the Lease": self.pause_api_server_at_length,
            "silence the leader's watches": self.silence_watches,
        }

    async def leader(self) -> Replica:
        while len(leaders := [replica for replica in self.replicas if replica.is_leader]) != 1:
            await asyncio.sleep(0.05)
        return leaders[0]

    @contextmanager
    def holding_up(self) -> Iterator[None]:
        """Tells the checker that a request which the leader has sent may arrive only after this."""
        self.record.holdups.append(span := Span(time.monotonic(), inf))
        yield
        span.end = time.monotonic()

    async def signal_leader(self, number: signal.Signals, write: str = "status") -> Replica:
        """At the worst moment: a write is stored, and the leader is yet to hear that."""
        leader = await self.leader()

        def strike() -> bool:
            leader.send(number)
            return True

        await self.proxy.spring(write, strike)
        return leader

    async def end_leader(self, number: signal.Signals, write: str = "status") -> None:
        if process := (await self.signal_leader(number, write)).process:
            await process.wait()

    async def kill_other(self, *_: object) -> None:
        leader = await self.leader()
        next(replica for replica in self.replicas if replica is not leader).send(signal.SIGKILL)

    async def pause_leader(self, seconds: float, _: bool) -> None:
        leader = await self.signal_leader(signal.SIGSTOP)
        with self.holding_up():
            await asyncio.sleep(seconds)
        leader.send(signal.SIGCONT)

    async def cut_leader(self, seconds: float, hangs: bool) -> None:
        leader = await self.leader()
        with self.holding_up():
            await leader.wire.cut(seconds, hangs)

    async def at_length(self, fault: Callable[[float, bool], Awaitable[None]], seconds: float, coin: bool) -> None:
        await fault(LONG + seconds, coin)

    async def restart_api_server(self, *_: object) -> None:
        os.kill(int(self.api_pid_file.read_text()), signal.SIGKILL)
        await asyncio.sleep(0.5)
        await self.cluster.request("GET", "/readyz")

    async def pause_api_server(self, seconds: float, _: bool, write: str = "status") -> None:
        """Just after it has stored a status, so that the call which follows is answered and cannot be recorded."""
        stopped = []

        def strike() -> bool:
            stopped.append(int(self.api_pid_file.read_text()))
            # Another fault may kill the API server at any moment.
            with suppress(ProcessLookupError):
                os.kill(stopped[0], signal.SIGSTOP)
            return True

        try:
            await self.proxy.spring(write, strike)
            with self.holding_up():
                await asyncio.sleep(seconds)
        finally:
            for pid in stopped:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    async def pause_api_server_at_length(self, _: float, holds_standby_back: bool) -> None:
        """Afterwards both replicas race for the Lease. Only the old leader knows which calls it has sent, so its work
        can be judged strictly only if it wins. Holding the standby back makes sure of that."""
        calm_since = time.monotonic()
        # Earlier faults may have left a backlog, or a leader that is about to lose its Lease.
        while True:
            leader = await self.leader()
            start = max(calm_since, leader.elected_at)
            if any(self.endings_of_once(Span(start, inf))):
                break
            await asyncio.sleep(0.2)
        standby = next(replica for replica in self.replicas if replica is not leader)
        with standby.wire.severed(hangs=True) if holds_standby_back else nullcontext():
            await self.pause_api_server(LONG_API_PAUSE, False, "status of a call that is never resent")
            resumed_at = time.monotonic()
            while max(leader.elected_at, standby.elected_at) < resumed_at:
                await asyncio.sleep(0.05)
            while not all(self.endings_of_once(Span(start, resumed_at))):
                await asyncio.sleep(0.2)
            if standby.elected_at < start:
                self.record.lone_pauses.append(Span(start, time.monotonic()))

    def endings_of_once(self, created_in: Span) -> Iterator[bool]:
        """For each Execution of the kind "once" that was created in this span, whether it has ended."""
        for last, versions in check.objects(self.record, "Execution"):
            if check.label(last) == "once" and created_in.start < versions[0].seen_at < created_in.end:
                yield check.status(versions[-1]).get("phase") in check.FINAL

    async def silence_watches(self, *_: object) -> None:
        # After the fault before this one, the leader's watches may all be waiting out their backoff.
        while not self.proxy.open_watches((leader := await self.leader()).name):
            await asyncio.sleep(0.1)
        start = time.monotonic()
        with self.proxy.silenced(leader.name) as watches:
            while any(watch.is_open() for watch in watches) and time.monotonic() - start <= check.SILENCE_NOTICED_IN:
                await asyncio.sleep(0.1)
            self.record.silences.append(Span(start, time.monotonic()))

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
