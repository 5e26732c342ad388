"""The guarantees of retries and undo, as rules on a record. They go by the calls that the service has seen."""

from collections import defaultdict
from itertools import pairwise

from .check import FINAL, Breaches, calls_by_step, label, name, objects, status, work
from .record import Call, Record, Version

# The kinds of Execution that two people retry at once, and one that is retried after a crash.
SOURCES = ("resumed", "superseded", "handed-on", "checkpointed-cancelled")


def successors(record: Record) -> dict[str, list[list[Version]]]:
    """By the name of their source, the versions of each retry that has taken over."""
    found = defaultdict(list)
    for last, versions in objects(record, "Execution"):
        if "resumeFrom" in last["spec"] and any(status(version).get("steps") for version in versions):
            found[last["spec"]["resumeFrom"]["name"]].append(versions)
    return found


def calls_of(record: Record) -> dict[str, dict[str, list[Call]]]:
    """By UID, and then by step."""
    found: dict[str, dict[str, list[Call]]] = defaultdict(dict)
    for (uid, step), calls in calls_by_step(record).items():
        found[uid][step] = calls
    return found


def uid(versions: list[Version]) -> str:
    return str(versions[0].object["metadata"]["uid"])


def undo_of(step: str) -> str:
    stem, bracket, index = step.partition("[")
    return f"{stem}.undo{bracket}{index}"


def a_retry_repeats_no_success_and_keeps_the_key_of_an_unknown_outcome(record: Record) -> Breaches:
    calls, retries = calls_of(record), successors(record)
    for source, versions in objects(record, "Execution"):
        earlier, ended = calls[uid(versions)], work(status(versions[-1]))
        for retry in retries[name(source)]:
            for step in calls[uid(retry)].keys() & earlier.keys():
                keeps_key = calls[uid(retry)][step][0].key == earlier[step][0].key
                if undo_of(step) in earlier:
                    if keeps_key:
                        yield f"{name(source)}: {step} was undone, and its retry kept its key"
                elif ended.get(step, {}).get("phase") == "Succeeded":
                    yield f"{name(source)}: {step} had succeeded, and its retry called it again"
                elif not keeps_key:
                    yield f"{name(source)}: {step} may have acted, and its retry used a new key"


def a_source_has_one_successor_and_they_never_overlap(record: Record) -> Breaches:
    calls, retries = calls_of(record), successors(record)
    for source, versions in objects(record, "Execution"):
        if len(retries[name(source)]) != (label(source) in SOURCES):
            yield f"{name(source)} has {len(retries[name(source)])} successors"
        for retry in retries[name(source)]:
            began = next(version.seen_at for version in retry if status(version).get("steps"))
            has_ended = any(status(version).get("phase") in FINAL for version in versions if version.seen_at <= began)
            if not has_ended or any(call.at > began for made in calls[uid(versions)].values() for call in made):
                yield f"{name(source)} was still running when its successor began"


def what_may_have_acted_is_undone_in_reverse(record: Record) -> Breaches:
    """The steps of these Executions form a line, in the order in which they are written."""
    calls, retries = calls_of(record), successors(record)
    for source, versions in objects(record, "Execution"):
        order = [step["name"] for step in source["spec"].get("steps", []) if "undo" in step]
        standing: set[str] = set()
        for run in [versions, *retries[name(source)]] if order else []:
            made, end = calls[uid(run)], status(run[-1])
            standing |= {step for step in made if step.partition("[")[0] in order}
            times = [[call.at for it in made if it.startswith(f"{step}.undo") for call in made[it]] for step in order]
            if any(max(later) > min(earlier) for earlier, later in pairwise(filter(None, times))):
                yield f"{name(run[0].object)} was not undone in reverse"
            if end.get("phase") == "Succeeded" and any(times):
                yield f"{name(run[0].object)} has succeeded, but was undone"
            standing = {step for step in standing if undo_of(step) not in made}
            if end.get("phase") == "Failed" and standing and "Not undone" not in end["message"]:
                yield f"{name(run[0].object)} has failed without undoing {sorted(standing)}"


RULES = [
    a_retry_repeats_no_success_and_keeps_the_key_of_an_unknown_outcome,
    a_source_has_one_successor_and_they_never_overlap,
    what_may_have_acted_is_undone_in_reverse,
]
