"""The guarantees of Executions with `checkpointEvery`, as rules on a record. They go by the calls that the service saw."""

from collections.abc import Iterator

from .check import Breaches, label, name, objects, status, work
from .check_repairs import calls_of, uid, undo_of
from .record import Json, Record, Version


def with_checkpoints(record: Record) -> Iterator[tuple[Json, list[Version]]]:
    return (run for run in objects(record, "Execution") if label(run[0]).startswith("checkpointed"))


def times_stored(versions: list[Version], step: str) -> int:
    """How many different calls of a step its statuses have shown."""
    return len({work(status(version)).get(step, {}).get("call", {}).get("sentAt") for version in versions} - {None})


def has_undo(last: Json, step: str) -> bool:
    return any(it["name"] == step.partition("[")[0] and "undo" in it for it in last["spec"].get("steps", []))


def a_step_is_called_unrecorded_at_most_once_and_never_if_it_has_an_undo(record: Record) -> Breaches:
    calls = calls_of(record)
    for last, versions in with_checkpoints(record):
        for step, made in calls[uid(versions)].items():
            unrecorded = len(made) - times_stored(versions, step)
            if unrecorded > (0 if has_undo(last, step) or ".undo" in step else 1):
                yield f"{name(last)}: {step} had {unrecorded} calls that no status has shown"


def a_run_that_crashes_the_operator_runs_out_of_budget(record: Record) -> Breaches:
    """Each call of its step `c` kills the leader. The first leaves no trace, and the second has a free resend."""
    [(last, versions)] = [run for run in with_checkpoints(record) if label(run[0]) == "checkpointed-crashing"]
    made, end = calls_of(record)[uid(versions)], status(versions[-1])
    if end.get("phase") != "Tombstoned" or len(made["c"]) > 2 + last["spec"]["giveUp"]["maxNoops"]:
        yield f"{name(last)} is {end.get('phase')} after {len(made['c'])} crashes"
    if len(made["a"]) == times_stored(versions, "a"):
        yield f"{name(last)} stored each call first, so it shows nothing about checkpoints"


def what_ran_between_checkpoints_is_undone_and_nothing_else(record: Record) -> Breaches:
    calls = calls_of(record)
    for last, versions in with_checkpoints(record):
        made, has_failed = calls[uid(versions)], status(versions[-1]).get("phase") in ("Failed", "Cancelled")
        for step in made:
            if has_failed and has_undo(last, step) and undo_of(step) not in made:
                yield f"{name(last)}: {step} was called, and was not undone"
            if ".undo" in step and not times_stored(versions, step.replace(".undo", "")):
                yield f"{name(last)}: {step} was called, though its step had never been tried"


RULES = [
    a_step_is_called_unrecorded_at_most_once_and_never_if_it_has_an_undo,
    a_run_that_crashes_the_operator_runs_out_of_budget,
    what_ran_between_checkpoints_is_undone_and_nothing_else,
]
