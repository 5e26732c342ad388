"""The guarantees of a trigger with `batch`, as rules on a record. The rules on loads in `check` apply to it as well."""

from collections import Counter

from .check import Breaches, label, name, objects, packs
from .record import Json, Record

MAX_PACKS = 3


def batches(record: Record, template: str) -> list[Json]:
    runs = (last for last, _ in objects(record, "Execution") if label(last) == "triggered")
    return [run for run in runs if run["spec"]["template"] == template]


def members(batch: Json) -> list[tuple[str, str, str]]:
    return [(pack["key"], pack["etag"], str(pack["generation"])) for pack in packs(batch)]


def each_generation_is_in_one_batch_and_none_is_left_out(record: Record) -> Breaches:
    """A generation that is overwritten or deleted before its turn gets no run, so only the last must have a batch."""
    for template, current in record.generations.items():
        counts = Counter(member for batch in batches(record, template) for member in members(batch))
        yield from (f"{template} had {pack} in {count} batches" for pack, count in counts.items() if count > 1)
        yield from (f"{template} had {pack} in no batch" for pack in current if tuple(pack) not in counts)


def a_batch_has_the_members_that_were_stored_and_no_more_than_its_bound(record: Record) -> Breaches:
    for template, ledger in record.ledgers.items():
        runs, stored = batches(record, template), {tuple(row) for row in ledger}
        given = {(name(batch), *member) for batch in runs for member in members(batch)}
        yield from (f"{template} has {row} only in its ledger" for row in sorted(stored - given))
        yield from (f"{template} has {row} only in a run" for row in sorted(given - stored))
        yield from (f"{name(it)} has {len(packs(it))} packs" for it in runs if not 0 < len(packs(it)) <= MAX_PACKS)


RULES = [
    each_generation_is_in_one_batch_and_none_is_left_out,
    a_batch_has_the_members_that_were_stored_and_no_more_than_its_bound,
]
