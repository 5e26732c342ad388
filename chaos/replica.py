"""One of the operator's replicas, started again whenever it ends, as by a kubelet."""

import asyncio
import json
import os
import random
import signal
import time
from contextlib import suppress
from math import inf
from pathlib import Path

import aiohttp

from .cluster import Cluster
from .proxies import Wire
from .record import Json, Record


class Replica:
    def __init__(self, name: str, api_url: str, record: Record) -> None:
        self.name, self.wire, self.record = name, Wire(api_url), record
        self.last_words = ""
        self.process: asyncio.subprocess.Process | None = None
        self.url = ""
        self.is_leader = False
        # When it last won the Lease. A replica that loses the Lease lives on, and may win it again.
        self.elected_at = -inf

    async def run(self, binary: str, state: Path) -> None:
        kubeconfig = state / f"{self.name}.json"
        config = {
            "clusters": [{"name": "it", "cluster": {"server": await self.wire.start()}}],
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "current-context": "it",
        }
        kubeconfig.write_text(json.dumps(config))
        flags = "--leader-elect --listen 127.0.0.1:0 --metrics-listen 127.0.0.1:0 --allow-egress 127.0.0.0/8"
        flags += " --history-secret history"
        env = {"KUBECONFIG": str(kubeconfig), "HOSTNAME": self.name, "REDRIVE_LOG_FORMAT": "json"}
        while True:
            self.process = await asyncio.create_subprocess_exec(
                binary, "operator", *flags.split(), env=env, stderr=asyncio.subprocess.PIPE
            )
            try:
                assert self.process.stderr
                async for line in self.process.stderr:
                    self.hear(line.decode().rstrip())
                self.record.exits.append((await self.process.wait(), self.last_words))
            finally:
                self.send(signal.SIGKILL)
                await self.process.wait()
            # Its pod's network goes with it.
            self.wire.reset()
            self.url, self.is_leader, self.last_words = "", False, ""
            await asyncio.sleep(0.5)

    def hear(self, line: str) -> None:
        self.record.texts.append(f"{self.name} {line}")
        entry = json.loads(line) if line.startswith("{") else {}
        self.last_words += "" if entry else line
        if entry.get("message") == "started":
            self.url = f"http://{entry['listen']}"
        if entry.get("message") == "leading":
            self.is_leader, self.elected_at = True, time.monotonic()
        if entry.get("message", "").startswith("no longer the leader"):
            self.is_leader = False

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            if self.process and self.process.returncode is None:
                os.kill(self.process.pid, number)


async def post(cluster: Cluster, replicas: list[Replica], path: str, body: Json) -> int:
    """Sends a request to a route of either replica, as through a Service. Gives its status, or 0 for no answer."""
    url = f"{random.choice(replicas).url}/v1/namespaces/default/{path}"
    with suppress(aiohttp.ClientError, TimeoutError):
        async with asyncio.timeout(5), cluster.http.post(url, json=body, headers=cluster.authorization) as reply:
            return reply.status
    return 0
