"""One run: work and faults side by side, then calm until the work has settled, then the checks."""

import argparse
import asyncio
import json
import secrets
import sys
import time
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path

import aiohttp
from yarl import URL

from . import check, check_batches, check_composition, check_jobs, check_repairs, history
from .cluster import Cluster
from .crashes import crash_between_checkpoints
from .deliveries import Deliveries
from .faults import Faults
from .forgery import inert_rules
from .kubelet import Kubelet
from .lake import CATALOGS, Lake, output, server
from .proxies import ApiProxy, Wire, serve
from .record import Record
from .replica import Replica
from .rules import RULES
from .service import Service
from .work import Work

# With the faults over, nothing nudges the operator: it has this long to finish by itself.
CALM = 120
SETTLED = (
    check.stuck_work_is_tombstoned_and_advancing_work_is_not,
    check.the_catalog_ends_equal_to_the_bucket,
    check.the_last_load_is_of_what_the_bucket_holds,
    check_repairs.a_source_has_one_successor_and_they_never_overlap,
    check_composition.an_exactly_once_statement_takes_effect_once,
    *check_batches.RULES,
    # The operator may hear that a Job has ended before the kubelet does.
    *check_jobs.RULES,
    history.each_ended_run_is_recorded_once_as_it_ended,
)


async def run(options: argparse.Namespace, http: aiohttp.ClientSession, record: Record) -> Counter[str]:
    cluster = Cluster(http, json.loads(await output("kubectl", "config", "view", "--raw", "-o", "json")), options.etcd)
    proxy, service = ApiProxy(cluster), Service(record)
    service.url = await serve(service.handle)
    replicas = [Replica(name, await serve(partial(proxy.handle, name)), record) for name in "ab"]
    wires = {name: Wire(server(f"{name}_url")) for name in ("s3", *CATALOGS)}
    faults = Faults(cluster, proxy, replicas, wires, options.state / "kube-apiserver.pid", record)
    work, lake = Work(cluster, replicas, service, record), Lake(cluster, replicas, record)
    deliveries = Deliveries(cluster, replicas, record)
    await work.prepare()
    await deliveries.prepare(service)
    urls = {name: await wire.start() for name, wire in wires.items()}
    await lake.prepare(service, urls)
    await cluster.secret("history", {"url": urls["postgres"]})

    async with asyncio.TaskGroup() as tasks:
        endless = [tasks.create_task(replica.run(options.binary, options.state)) for replica in replicas]
        endless.append(tasks.create_task(cluster.record(record)))
        endless.append(tasks.create_task(Kubelet(cluster, record).run()))
        await faults.leader()
        await history.prepare()
        await crash_between_checkpoints(cluster, replicas, record)
        storm = tasks.create_task(faults.inject(options.faults, options.seed))
        await asyncio.gather(*(it.run(options.seed, lambda: not storm.done()) for it in (work, lake, deliveries)))

        service.has_outages, deadline = False, time.monotonic() + CALM
        while time.monotonic() < deadline:
            await asyncio.sleep(3)
            await lake.read(record)
            await history.read(record)
            if not any(any(rule(record)) for rule in SETTLED):
                break
        events = json.loads(await cluster.request("GET", "/api/v1/namespaces/default/events"))
        record.texts.extend(map(json.dumps, events["items"]))
        for task in endless:
            task.cancel()
    return faults.injected


def judge(record: Record) -> bool:
    is_clean = True
    for rule in RULES:
        breaches = list(rule(record))
        print("FAILED" if breaches else "ok", rule.__name__.replace("_", " "))
        print(*(f"    {breach}\n" for breach in breaches[:10]), sep="", end="")
        is_clean &= not breaches
    if is_clean and (inert := inert_rules(record)):
        print("FAILED: these rules accept a forged record:", *inert)
        return False
    return is_clean


async def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--etcd", required=True)
    parser.add_argument("--state", type=Path, required=True)
    options, is_clean = parser.parse_args(), False
    passwords = [URL(server(f"{name}_url")).password or "" for name in CATALOGS]
    record = Record([secrets.token_hex(), server("s3_secret"), *filter(None, passwords)])
    try:
        async with (
            asyncio.timeout(900 + 3 * options.faults),
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()) as http,
        ):
            injected = await run(options, http, record)
        totals = Counter(name.split(" (")[0] for name in injected.elements())
        print(*(f"{count:5} {name}" for name, count in totals.most_common()), sep="\n")
        print(
            f"seed {options.seed}: {injected.total()} faults, {len(record.history)} objects, {len(record.calls)} calls"
        )
        is_clean = judge(record)
    finally:
        if not is_clean:
            Path("chaos-record.json").write_text(json.dumps(asdict(record)))
            print("The record is in chaos-record.json", file=sys.stderr)
    return is_clean


sys.exit(0 if asyncio.run(main()) else 1)
