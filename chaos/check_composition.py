"""The guarantees of children, of concurrency keys and of exactlyOnce, as rules on a record."""

from collections import Counter

from .check import FINAL, Breaches, label, name, objects, status
from .record import Record

CHILDREN = 2
HOLDERS = 2


def a_child_is_created_once(record: Record) -> Breaches:
    runs = [last for last, _ in objects(record, "Execution")]
    children = Counter(
        (run["metadata"]["ownerReferences"][0]["uid"], run["spec"]["params"]["index"])
        for run in runs
        if label(run) == "child"
    )
    for parent in (run for run in runs if label(run) == "parent"):
        for index in range(CHILDREN):
            if (count := children[parent["metadata"]["uid"], index]) != 1:
                yield f"{name(parent)} has {count} children for item {index}"


def a_key_never_has_more_holders_than_its_max(record: Record) -> Breaches:
    """An Execution counts as a holder from the start of its first step to its end, whatever its status says of keys."""
    keyed = [
        version for last, versions in objects(record, "Execution") if label(last) == "keyed" for version in versions
    ]
    holders: set[str] = set()
    for version in sorted(keyed, key=lambda version: version.seen_at):
        state = status(version)
        if state.get("phase") in FINAL:
            holders.discard(name(version.object))
        elif any("startedAt" in step for step in state.get("steps", [])):
            holders.add(name(version.object))
        if len(holders) > HOLDERS:
            yield f"{sorted(holders)} ran at the same time"


def an_exactly_once_statement_takes_effect_once(record: Record) -> Breaches:
    """Each item inserts one row and has its id as its output. So the rows must be just those that the outputs name."""
    for last, versions in objects(record, "Execution"):
        if label(last) == "booked" and status(versions[-1]).get("phase") == "Succeeded":
            rows = sorted(int(row) for row, uid in record.bookings if uid == last["metadata"]["uid"])
            if rows != (outputs := sorted(status(versions[-1])["steps"][0]["output"])):
                yield f"{name(last)} has the rows {rows}, and the outputs {outputs}"


RULES = [
    a_child_is_created_once,
    a_key_never_has_more_holders_than_its_max,
    an_exactly_once_statement_takes_effect_once,
]
