"""The API server and its etcd, as the run itself reaches them: directly, and again until they answer."""

import asyncio
import base64
import json
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from .record import Json, Record, Version

GROUP = "redrive.dev/v1alpha1"


@dataclass
class Change:
    """One write to etcd. `value` is what was stored, or for a deletion, what had been there."""

    key: str
    revision: int
    is_deletion: bool
    value: bytes


class Cluster:
    def __init__(self, http: aiohttp.ClientSession, kubeconfig: Json, etcd: str) -> None:
        self.http, self.etcd, self.revision = http, etcd, 0
        self.url: str = kubeconfig["clusters"][0]["cluster"]["server"]
        self.tls = ssl.create_default_context(cafile=kubeconfig["clusters"][0]["cluster"]["certificate-authority"])
        self.token: str = kubeconfig["users"][0]["user"]["token"]
        self.authorization = {"Authorization": f"Bearer {self.token}"}

    async def request(self, method: str, path: str, body: Json | None = None, may_be_absent: bool = False) -> str:
        """A create that finds its object there has succeeded before. An object that may be absent, and is, gives no text."""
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
                    if reply.status == 404 and may_be_absent:
                        return ""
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

    async def changes(self, prefix: str) -> AsyncIterator[Change]:
        """Follows the keys under a prefix in etcd itself, whose watch misses no revision when the API server restarts."""
        start, end = (base64.b64encode(key.encode()).decode() for key in (prefix, prefix.removesuffix("/") + "0"))
        watch = {"create_request": {"key": start, "range_end": end, "start_revision": 1, "prev_kv": True}}
        async with self.http.post(f"{self.etcd}/v3/watch", json=watch, read_bufsize=1 << 24) as reply:
            async for line in reply.content:
                result = json.loads(line)["result"]
                if result.get("canceled"):
                    raise ConnectionError(f"etcd cancelled the watch: {result}")
                for event in result.get("events", []):
                    key, is_deletion = base64.b64decode(event["kv"]["key"]).decode(), event.get("type") == "DELETE"
                    value = event.get("prev_kv" if is_deletion else "kv", {}).get("value", "")
                    yield Change(key, int(event["kv"]["mod_revision"]), is_deletion, base64.b64decode(value))
        raise ConnectionError("etcd ended the watch")

    async def record(self, record: Record) -> None:
        async for change in self.changes("/registry/redrive.dev/"):
            if not change.is_deletion:
                self.revision, stored = change.revision, json.loads(change.value)
                stored["metadata"].pop("managedFields", None)
                # It is not stored, since the API server takes it from etcd's revision.
                stored["metadata"]["resourceVersion"] = str(change.revision)
                record.history.setdefault(stored["metadata"]["uid"], []).append(Version(time.monotonic(), stored))
            elif change.value:
                record.deleted_at[json.loads(change.value)["metadata"]["uid"]] = time.time()


def path(kind: str) -> str:
    return f"/apis/{GROUP}/namespaces/default/{kind.lower().replace('policy', 'policie')}s"
