"""Runs three HTTP calls in a row as a Temporal workflow, 16 at a time, and prints the runs a second.

Usage: temporal.py TEMPORAL-ADDRESS SERVICE-URL ordinary|local

Local activities are Temporal's own way to save writes: their results are recorded together, when the workflow task ends.
"""

import asyncio
import sys
import time
import uuid
from datetime import timedelta

import aiohttp
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

AT_ONCE = 16


class Caller:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session

    @activity.defn
    async def call(self, url: str) -> str:
        async with self.session.get(url, raise_for_status=True) as response:
            return await response.text()


@workflow.defn
class ThreeCalls:
    @workflow.run
    async def run(self, url: str, is_local: bool) -> None:
        timeout = timedelta(minutes=1)
        for _ in range(3):
            if is_local:
                await workflow.execute_local_activity_method(Caller.call, url, start_to_close_timeout=timeout)
            else:
                await workflow.execute_activity_method(Caller.call, url, start_to_close_timeout=timeout)


async def per_second(client: Client, url: str, is_local: bool, each: int) -> float:
    async def in_a_row() -> None:
        for _ in range(each):
            await client.execute_workflow(
                ThreeCalls.run, args=[url, is_local], id=str(uuid.uuid4()), task_queue="bench"
            )

    start = time.monotonic()
    await asyncio.gather(*(in_a_row() for _ in range(AT_ONCE)))
    return AT_ONCE * each / (time.monotonic() - start)


async def main(address: str, url: str, is_local: bool) -> None:
    client = await Client.connect(address)
    async with (
        aiohttp.ClientSession() as session,
        Worker(
            client,
            task_queue="bench",
            workflows=[ThreeCalls],
            activities=[Caller(session).call],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ),
    ):
        await per_second(client, url, is_local, 2)
        print(await per_second(client, url, is_local, 10))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3] == "local"))
