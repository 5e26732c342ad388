"""A bucket whose Parquet files come, change and go, with two triggers on each kind of catalog. One of them has `batch`."""

import asyncio
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from random import Random
from xml.etree import ElementTree

from yarl import URL

from .check_batches import MAX_PACKS
from .cluster import Cluster
from .record import Record
from .replica import Replica, post
from .service import Service
from .work import QUICK, room_for_more

SAMPLE = (Path(__file__).parent.parent / "e2e/three-rows.parquet").read_bytes()
CATALOGS = ("postgres", "clickhouse")
# The name of each PackReconcile, which is also that of its template, and its kind of catalog.
BATCHED = {f"{catalog}-batches": catalog for catalog in CATALOGS}
RECONCILES = {catalog: catalog for catalog in CATALOGS} | BATCHED
# Packs come at such a pace that some batches fill up, and others have waited long enough.
BATCH = {"maxPacks": MAX_PACKS, "maxWait": "4s"}


def server(name: str) -> str:
    return os.environ[f"REDRIVE_TEST_{name.upper()}"]


def table(name: str) -> str:
    return name.replace("-", "_")


def parquet(serial: int) -> bytes:
    """The sample, made unlike any other by bytes between its data and its footer."""
    footer = 8 + int.from_bytes(SAMPLE[-8:-4], "little")
    return SAMPLE[:-footer] + str(serial).encode() + SAMPLE[-footer:]


async def output(*command: str, stdin: bytes = b"") -> str:
    done = await asyncio.to_thread(subprocess.run, command, input=stdin, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


async def s3(method: str, target: str, body: bytes = b"") -> str:
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"redrive:{server('s3_secret')}"]
    data = ["--data-binary", "@-"] if method == "PUT" else []
    return await output("curl", "-fsS", "-X", method, *signed, *data, f"{server('s3_url')}/lake{target}", stdin=body)


async def sql(catalog: str, query: str) -> list[list[str]]:
    url = server(f"{catalog}_url")
    command = (
        ["psql", "-XAtF", "\t", url, "-c"] if catalog == "postgres" else ["curl", "-fsS", str(URL(url) / ".."), "-d"]
    )
    return [line.split("\t") for line in (await output(*command, query)).splitlines()]


@dataclass
class Lake:
    cluster: Cluster
    replicas: list[Replica]
    record: Record

    async def prepare(self, service: Service, urls: dict[str, str]) -> None:
        await s3("PUT", "")
        await sql("postgres", "CREATE TABLE bookings (id serial, execution text)")
        await self.cluster.secret("s3", {"AWS_ACCESS_KEY_ID": "redrive", "AWS_SECRET_ACCESS_KEY": server("s3_secret")})
        for catalog in CATALOGS:
            await self.cluster.secret(catalog, {"url": urls[catalog]})
        for name, catalog in RECONCILES.items():
            # A run is soon deleted, and then only the catalog knows of it.
            template = {"steps": [service.step("a")], "ttl": {"succeeded": "1s"}}
            await self.cluster.create("ExecutionTemplate", name, QUICK | template)
            spec = {
                "source": {"bucket": "lake", "endpoint": urls["s3"], "secretRef": {"name": "s3"}},
                "format": "Parquet",
                "catalog": {catalog: {"secretRef": {"name": catalog}, "table": table(name)}},
                "interval": "5s",
                "backoff": {"maxBackoff": "2s"},
                "giveUp": {"maxNoops": 3},
                "trigger": {"template": name, "batch": BATCH} if name in BATCHED else {"template": name},
            }
            await self.cluster.create("PackReconcile", name, spec)

    async def run(self, seed: int, goes_on: Callable[[], bool]) -> None:
        """Half of the notifications are lost, and none is sent again."""
        dice = Random(seed)
        async with asyncio.TaskGroup() as senders:
            for serial in count():
                if not goes_on():
                    return
                change = dice.choices(["new", "corrupt", "overwrite", "restore", "delete"], [4, 1, 3, 3, 1])[0]
                number = serial if change in ("new", "corrupt") else dice.randint(max(0, serial - 6), serial)
                key = f"{'corrupt' if change == 'corrupt' else 'good'}-{number}.parquet"
                body = parquet(number if change == "restore" else serial)[: -1 if change == "corrupt" else None]
                await s3("DELETE" if change == "delete" else "PUT", f"/{key}", body)
                for name in RECONCILES:
                    if dice.random() < 0.5:
                        route = f"packreconciles/{name}/notify"
                        senders.create_task(post(self.cluster, self.replicas, route, {"keys": [key]}))
                await asyncio.sleep(1.5)
                await room_for_more(self.record)

    async def read(self, record: Record) -> None:
        record.bookings = await sql("postgres", "SELECT id, execution FROM bookings")
        record.bucket, after = {}, ""
        while page := ElementTree.fromstring(await s3("GET", f"?list-type=2&start-after={after}")).findall(
            "{*}Contents"
        ):
            for listed in page:
                after = listed.findtext("{*}Key", "")
                record.bucket[after] = listed.findtext("{*}ETag", "").strip('"')
        for name, catalog in BATCHED.items():
            columns = f"key, etag, generation FROM {table(name)}"
            record.generations[name] = await sql(catalog, f"SELECT {columns} WHERE state = 'indexed'")
            record.ledgers[name] = await sql(catalog, f"SELECT execution, {columns}_loads")
        for name, catalog in RECONCILES.items():
            counts = await sql(catalog, f"SELECT key, etag, count(*) FROM {table(name)}_entries GROUP BY key, etag")
            entries = {(key, etag): int(number) for key, etag, number in counts}
            rows = await sql(catalog, f"SELECT key, etag, state FROM {table(name)}")
            found = {key: (etag, state, entries.pop((key, etag), 0)) for key, etag, state in rows}
            found |= {f"{key}@{etag}": (etag, "no row", number) for (key, etag), number in entries.items()}
            record.unloaded[name] = await sql(catalog, f"SELECT key, state FROM {table(name)}_unloaded")
            record.catalogs[name] = {key: row for key, row in found.items() if row[1] != "missing"}
