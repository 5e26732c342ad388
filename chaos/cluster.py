"""The API server and its etcd, as the run itself reaches them: directly, and again until they answer."""

import asyncio
import base64
import json
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress

import aiohttp

from .record import Json, Record, Version

GROUP = "redrive.dev/v1alpha1"


class Cluster:
    def __init__(self, http: aiohttp.ClientSession, kubeconfig: Json, etcd: str) -> None:
        self.http, self.etcd, self.revision = http, etcd, 0
        self.url: str = kubeconfig["clusters"][0]["cluster"]["server"]
        self.tls = ssl.create_default_context(cafile=kubeconfig["clusters"][0]["cluster"]["certificate-authority"])
        self.token: str = kubeconfig["users"][0]["user"]["token"]
        self.authorization = {"Authorization": f"Bearer {self.token}"}

    async def request(self, method: str, path: str, body: Json | None = None) -> str:
        """A create that finds its object there has succeeded before."""
        type_ = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self.authorization | {"Content-Type": type_}
        while True:
            with suppress(aiohttp.ClientError):
                async with self.http.request(
                    method, self.url + path, json=body, headers=headers, ssl=self.tls
                ) as reply:
                    text = await reply.text()
                    if reply.ok or reply.status == 409:
                        return text
                    if reply.status in (400, 422):
                        raise ValueError(text)
            await asyncio.sleep(0.3)

    async def create(self, kind: str, name: str, spec: Json, labels: Json | None = None) -> None:
        metadata = {"name": name, "labels": labels or {}}
        await self.request("POST", path(kind), {"apiVersion": GROUP, "kind": kind, "metadata": metadata, "spec": spec})

    async def secret(self, name: str, data: Json) -> None:
        await self.request(
            "POST", "/api/v1/namespaces/default/secrets", {"metadata": {"name": name}, "stringData": data}
        )

    async def compact(self) -> None:
        async with self.http.post(f"{self.etcd}/v3/kv/compaction", json={"revision": self.revision}) as reply:
            if not reply.ok and "has been compacted" not in await reply.text():
                raise ValueError(await reply.text())

    async def record(self, record: Record) -> None:
        """Follows etcd itself, whose watch misses no revision when the API server restarts."""
        start, end = (base64.b64encode(key).decode() for key in (b"/registry/redrive.dev/", b"/registry/redrive.dev0"))
        watch = {"create_request": {"key": start, "range_end": end, "start_revision": 1, "prev_kv": True}}
        async with self.http.post(f"{self.etcd}/v3/watch", json=watch, read_bufsize=1 << 24) as reply:
            async for line in reply.content:
                result = json.loads(line)["result"]
                record.deleted_at |= dict.fromkeys(deletions(result), time.time())
                for self.revision, stored in puts(result):
                    record.history.setdefault(stored["metadata"]["uid"], []).append(Version(time.monotonic(), stored))
        raise ConnectionError("etcd ended the watch")


def path(kind: str) -> str:
    return f"/apis/{GROUP}/namespaces/default/{kind.lower().replace('policy', 'policie')}s"


def deletions(result: Json) -> Iterator[str]:
    """The UIDs of the objects that have been deleted."""
    for event in result.get("events", []):
        if event.get("type") == "DELETE" and "prev_kv" in event:
            yield json.loads(base64.b64decode(event["prev_kv"]["value"]))["metadata"]["uid"]


def puts(result: Json) -> Iterator[tuple[int, Json]]:
    if result.get("canceled"):
        raise ConnectionError(f"etcd cancelled the watch: {result}")
    for event in result.get("events", []):
        if event.get("type") != "DELETE":
            stored = json.loads(base64.b64decode(event["kv"]["value"]))
            stored["metadata"].pop("managedFields", None)
            # It is not stored, since the API server takes it from etcd's revision.
            stored["metadata"]["resourceVersion"] = event["kv"]["mod_revision"]
            yield int(event["kv"]["mod_revision"]), stored
