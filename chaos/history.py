"""The operator's history, as the run reads it, and its guarantees as rules on a record."""

import asyncio

from .check import Breaches, name, objects
from .lake import sql
from .record import Record, Recorded


async def prepare() -> None:
    """Has the database note when each run is first written. The leader creates the tables."""
    while await sql("postgres", "SELECT to_regclass('redrive_executions') IS NOT NULL") != [["t"]]:
        await asyncio.sleep(0.2)
    await sql("postgres", "ALTER TABLE redrive_executions ADD written_at timestamptz DEFAULT clock_timestamp()")


async def read(record: Record) -> None:
    steps = "SELECT count(*) FROM redrive_step_runs AS step WHERE step.uid = run.uid AND item IS NULL"
    query = f"SELECT uid, extract(epoch FROM written_at), phase, ({steps}) FROM redrive_executions AS run"
    rows = await sql("postgres", query)
    record.recorded = {uid: Recorded(float(at), phase, int(count)) for uid, at, phase, count in rows}
    [[total]] = await sql("postgres", "SELECT coalesce(sum(count), 0) FROM redrive_outcomes")
    record.counted_outcomes = int(total)


def no_run_is_deleted_before_it_is_recorded(record: Record) -> Breaches:
    """Nothing collects garbage here. In a cluster, children would go at the moment when their parent does."""
    for last, _ in objects(record, "Execution"):
        uid, owners = last["metadata"]["uid"], last["metadata"].get("ownerReferences", [])
        deletions = [record.deleted_at[it] for it in (uid, *(it["uid"] for it in owners)) if it in record.deleted_at]
        if deletions and (uid not in record.recorded or record.recorded[uid].at > min(deletions)):
            yield f"{name(last)} was deleted before it was recorded"


def each_ended_run_is_recorded_once_as_it_ended(record: Record) -> Breaches:
    for last, _ in objects(record, "Execution"):
        end, row = last.get("status", {}), record.recorded.get(last["metadata"]["uid"])
        expected = (end["phase"], len(end.get("steps", []) + end.get("undo", []))) if "finishedAt" in end else None
        if (found := row and (row.phase, row.steps)) != expected:
            yield f"{name(last)} is recorded as {found}, and not as {expected}"
    if record.counted_outcomes != len(record.recorded):
        yield f"{len(record.recorded)} runs are counted as {record.counted_outcomes} outcomes"


RULES = [no_run_is_deleted_before_it_is_recorded, each_ended_run_is_recorded_once_as_it_ended]
