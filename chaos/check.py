"""The guarantees, as rules on a record. Each yields a line for every breach. Nothing here comes from the operator's code."""

import json
import re
import signal
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise

from .record import Call, Json, Record, Version

FINAL = ("Succeeded", "Failed", "Skipped", "Cancelled")
ENDS = {"stuck": "Tombstoned", "stalled": "Tombstoned", "superseded": "Cancelled", "handed-on": "Cancelled"}
ENDS |= dict.fromkeys(("failing", "undone", "resumed", "failing-retry"), "Failed")
ENDS |= dict.fromkeys(("checkpointed-failing", "checkpointed-late"), "Failed")
ENDS |= {"checkpointed-cancelled": "Cancelled", "checkpointed-crashing": "Tombstoned"}
ENDS |= {"job-cancelled": "Cancelled", "job-timed-out": "Failed"}
MAY_BE_TOMBSTONED = ("evented", "stuck", "stalled", "checkpointed-crashing")
# Their calls are retried after a 503, with the same key.
RETRIED = ("retried", "parked")
SILENCE_NOTICED_IN = 60

Breaches = Iterator[str]


def objects(record: Record, *kinds: str) -> Iterator[tuple[Json, list[Version]]]:
    """Each object as it ended, and all its versions."""
    return (
        (versions[-1].object, versions) for versions in record.history.values() if versions[0].object["kind"] in kinds
    )


def name(stored: Json) -> str:
    return str(stored["metadata"]["name"])


def label(stored: Json) -> str:
    labels = stored["metadata"].get("labels", {})
    if "redrive.dev/webhook" in labels:
        return "hooked"
    return str(labels.get("kind", "child" if "redrive.dev/parent" in labels else "triggered"))


def expected_end(last: Json) -> str:
    """Of two retries of one source, one must lose. Another rule checks that only one does."""
    has_lost = last.get("status", {}).get("reason") == "AlreadyResumed"
    return "Failed" if has_lost else ENDS.get(label(last), "Succeeded")


def status(version: Version) -> Json:
    return version.object.get("status") or {}


def work(state: Json) -> dict[str, Json]:
    """The steps and their items, by name. An item that has started and is no longer listed has succeeded."""
    found = {}
    for step in state.get("steps", []) + state.get("undo", []):
        items = step.get("forEach", {})
        found[step["name"]] = step
        found |= {f"{step['name']}[{index}]": {"phase": "Succeeded"} for index in range(items.get("started", 0))}
        found |= {item["name"]: item for item in items.get("items", [])}
    return found


def calls_by_step(record: Record) -> dict[tuple[str, str], list[Call]]:
    grouped = defaultdict(list)
    for call in record.calls:
        grouped[call.uid, call.step].append(call)
    return grouped


def no_acknowledged_event_is_lost(record: Record) -> Breaches:
    ended = {name(last): last for last, _ in objects(record, "Execution")}
    for execution, event in record.acknowledged:
        if [step.get("eventId") for step in ended[execution]["status"].get("steps", [])].count(event) != 1:
            yield f"{execution} did not take event {event} exactly once"


def is_same_ending(recorded: Json, later: Json | None) -> bool:
    """Of the items that have succeeded with a note, only the first stays listed, so an entry may give way to another."""
    return later == recorded or later == {"phase": recorded["phase"]}


def no_recorded_step_runs_again(record: Record) -> Breaches:
    calls = calls_by_step(record)
    for last, versions in objects(record, "Execution"):
        recorded: dict[str, Json] = {}
        for version in versions:
            steps = work(status(version))
            changed = (step for step in recorded if not is_same_ending(recorded[step], steps.get(step)))
            yield from (f"{name(last)}: {step} changed after its end" for step in changed)
            for step in steps.keys() - recorded.keys():
                if steps[step]["phase"] in FINAL:
                    recorded[step] = steps[step]
                    if any(call.at > version.seen_at for call in calls[last["metadata"]["uid"], step]):
                        yield f"{name(last)}: {step} was called after its end"


def each_call_was_stored_first(record: Record) -> Breaches:
    for (uid, step), calls in calls_by_step(record).items():
        versions = record.history[uid]
        # These have a rule of their own, in check_checkpoints.
        if label(versions[0].object).startswith("checkpointed"):
            continue
        stored = {work(status(version)).get(step, {}).get("call", {}).get("sentAt") for version in versions} - {None}
        allowed = 1 if label(versions[0].object) == "once" else len(stored)
        if len(calls) > min(allowed, len(stored)):
            yield f"{name(versions[0].object)}: {step} had {len(calls)} calls, and {len(stored)} were stored"


def no_step_succeeds_without_its_calls(record: Record) -> Breaches:
    calls = calls_by_step(record)
    for last, versions in objects(record, "Execution"):
        end = status(versions[-1])
        spec: Json = end.get("template") or last["spec"]
        steps = work(end)
        urls = {it["name"]: it["http"]["url"] for it in spec.get("steps", []) + spec.get("finally", []) if "http" in it}
        for step, state in steps.items():
            url = urls.get(step.split("[")[0])
            if url and state["phase"] == "Succeeded" and "forEach" not in state:
                asked = dict(re.findall(r"(failures|doneAt)=(\d+)", url))
                needed = int(asked.get("failures", 0)) + int(asked.get("doneAt", 1))
                if (made := len(calls[last["metadata"]["uid"], step])) < needed:
                    yield f"{name(last)}: {step} succeeded after {made} calls of {needed}"
        if end.get("phase") == "Failed" and any(
            steps[it["name"]]["phase"] != "Succeeded" for it in spec.get("finally", [])
        ):
            yield f"{name(last)} ended without its finally"


def a_step_has_one_idempotency_key(record: Record) -> Breaches:
    owners: dict[str, tuple[str, str]] = {}
    for (uid, step), calls in calls_by_step(record).items():
        stored, keys = record.history[uid][0].object, {call.key for call in calls}
        end = work(status(record.history[uid][-1])).get(step, {})
        # Each poll of an `until` has a key of its own. The last may have been cut off before it went out.
        polls = end.get("attempts", 0) if label(stored) in ("advancing", "stuck", "stalled") else 1
        if len(keys) not in (polls, polls - ("call" in end)):
            yield f"{name(stored)}: {step} had {len(keys)} keys"
        # A retry may keep the keys of its source.
        owner = (stored["spec"].get("resumeFrom", {}).get("name", name(stored)), step)
        if any(owners.setdefault(key, owner) != owner for key in keys):
            yield f"{name(stored)}: {step} had another step's key"


def a_budget_shrinks_only_by_progress_or_a_give_up(record: Record) -> Breaches:
    def milestones(state: Json) -> object:
        steps = [
            (step, "startedAt" in it, "podStartedAt" in it, it["phase"] in FINAL) for step, it in work(state).items()
        ]
        return steps, state.get("lastFinishedAt"), state.get("finishedAt")

    for last, versions in objects(record, "Execution", "PackReconcile"):
        for before, after in pairwise(map(status, versions)):
            was, now = before.get("budget", {}), after.get("budget", {})
            give_ups = now.get("giveUps", 0) - was.get("giveUps", 0)
            has_shrunk = now.get("noops", 0) < was.get("noops", 0) or now.get("since", "~") > was.get("since", "~")
            if give_ups < 0 or (has_shrunk and not give_ups and milestones(before) == milestones(after)):
                yield f"{name(last)} went from {was} to {now}"


def stuck_work_is_tombstoned_and_advancing_work_is_not(record: Record) -> Breaches:
    calls = calls_by_step(record)
    for last, versions in objects(record, "Execution"):
        kind, end = label(last), status(versions[-1])
        phases = [status(version).get("phase") for version in versions]
        was_cut_off = kind == "once" and end.get("reason") == "Interrupted"
        # Each crash after the first is a no-op, so one call that crashes keep cutting off does spend its budget.
        crashes = max((step.get("call", {}).get("interruptions", 0) for step in end.get("steps", [])), default=0)
        was_cut_off |= kind == "evented" and phases[-1] == "Tombstoned" and crashes > last["spec"]["giveUp"]["maxNoops"]
        if phases[-1] != expected_end(last) and not was_cut_off:
            yield f"{name(last)} ended {phases[-1]}: {end.get('message')}"
        if "Tombstoned" in phases and kind not in MAY_BE_TOMBSTONED:
            yield f"{name(last)} was tombstoned"
        if kind in ("stuck", "stalled") and "Tombstoned" in phases[:-1]:
            yield f"{name(last)} was written to under its tombstone"
        # Its first call, one resend of that, and its polls.
        if kind == "stuck" and len(calls[last["metadata"]["uid"], "a"]) > 2 + last["spec"]["giveUp"]["maxNoops"]:
            yield f"{name(last)} made more calls than its budget allows"


def conditions_agree(record: Record) -> Breaches:
    for last, versions in objects(record, "Execution", "PackReconcile"):
        for state in filter(lambda state: "phase" in state, map(status, versions)):
            phase, holding = state["phase"], {it["type"] for it in state["conditions"] if it["status"] == "True"}
            expected = {
                "Succeeded": {"Ready"},
                "Synced": {"Ready"},
                "Failed": {"Stalled"},
                "Cancelled": {"Stalled"},
                "Tombstoned": {"Stalled", "Tombstoned"},
            }.get(phase, {"Reconciling"} | (holding & {"Ready"} if last["kind"] == "PackReconcile" else set()))
            if holding - {"Triggering"} != expected or not any(it["type"] == "Ready" for it in state["conditions"]):
                yield f"{name(last)} was {phase} with {sorted(holding)}"


def a_pass_that_does_not_finish_stays_owed(record: Record) -> Breaches:
    for last, versions in objects(record, "PackReconcile"):
        for before, after in pairwise(map(status, versions)):
            ended, finished_at = after.get("lastPass", {}), after.get("lastFinishedAt")
            has_failed = ended.get("failed") or ended.get("finishedAt") != finished_at
            is_ready = any(it["type"] == "Ready" and it["status"] == "True" for it in after.get("conditions", []))
            if has_failed and (is_ready or not after.get("owed")):
                yield f"{name(last)} made nothing of the pass {ended}"
            if before.get("owed") and not after.get("owed") and before.get("lastFinishedAt") == finished_at:
                yield f"{name(last)} ceased to owe a pass, though none had finished since {finished_at}"


def the_catalog_ends_equal_to_the_bucket(record: Record) -> Breaches:
    expected = {
        key: (etag, "indexed", 1) if key.startswith("good") else (etag, "rejected", 0)
        for key, etag in record.bucket.items()
    }
    for catalog, rows in record.catalogs.items():
        for key in expected.keys() | rows.keys():
            if rows.get(key) != expected.get(key):
                yield f"{catalog} has {rows.get(key)} for {key}, and the bucket {expected.get(key)}"


def loads(record: Record) -> dict[tuple[str, str], list[list[Version]]]:
    """The runs of each template and key, in the order in which they were created."""
    grouped = defaultdict(list)
    for last, versions in objects(record, "Execution"):
        if label(last) == "triggered":
            for pack in packs(last):
                grouped[last["spec"]["template"], pack["key"]].append(versions)
    return {pack: sorted(runs, key=lambda run: revision(run[0])) for pack, runs in grouped.items()}


def revision(version: Version) -> int:
    return int(version.object["metadata"]["resourceVersion"])


def packs(stored: Json) -> list[Json]:
    """What a trigger's Execution is to load, whether that is one pack or a batch."""
    params = stored["spec"]["params"]
    return list(params["packs"]) if "packs" in params else [params["pack"]]


def pack_of(run: list[Version], key: str) -> Json:
    return next(pack for pack in packs(run[0].object) if pack["key"] == key)


def each_generation_has_one_run_and_a_key_one_at_a_time(record: Record) -> Breaches:
    for pack, runs in loads(record).items():
        counts = Counter((it["generation"], it["etag"]) for it in (pack_of(run, pack[1]) for run in runs))
        yield from (f"{pack} had {count} runs for {content}" for content, count in counts.items() if count > 1)
        for earlier, later in pairwise(runs):
            if not any("finishedAt" in status(it) and revision(it) < revision(later[0]) for it in earlier):
                yield f"{name(later[0].object)} started before {name(earlier[0].object)} had ended"


def the_last_load_is_of_what_the_bucket_holds(record: Record) -> Breaches:
    """No load fails here, so SQL has nothing to explain, and must say so."""
    runs = loads(record)
    for catalog in record.catalogs:
        for key, etag in record.bucket.items():
            loaded = [
                pack_of(run, key) for run in runs.get((catalog, key), []) if status(run[-1]).get("phase") == "Succeeded"
            ]
            if key.startswith("good") and [pack["etag"] for pack in loaded[-1:]] != [etag]:
                yield f"{catalog} last loaded {loaded[-1:]} for {key}, and the bucket has {etag}"
        yield from (f"{catalog} lists {row} as not loaded" for row in record.unloaded[catalog])


def no_secret_is_shown_and_nothing_panics(record: Record) -> Breaches:
    stored = (json.dumps(version.object) for versions in record.history.values() for version in versions)
    for text in (*record.texts, *stored):
        if any(word in text for word in (*record.secrets, "panicked")):
            yield text[:300]


def a_pause_alone_fails_no_work_and_repeats_no_call(record: Record) -> Breaches:
    """Only Executions that were created in the span count, since an earlier fault may have interrupted the others."""
    calls = calls_by_step(record)
    for span in record.lone_pauses:
        for last, versions in objects(record, "Execution"):
            if not span.start < versions[0].seen_at < span.end:
                continue
            states = [status(version) for version in versions if version.seen_at < span.end]
            if states[-1].get("phase") == "Failed" and expected_end(last) != "Failed":
                yield f"{name(last)} failed: {states[-1].get('message')}"
            for step in work(status(versions[-1])) if label(last) not in RETRIED else ():
                keys = [call.key for call in calls[last["metadata"]["uid"], step] if call.at < span.end]
                if len(keys) > len(set(keys)):
                    yield f"{name(last)}: {step} was called again, though it had been answered"


def silent_watches_are_noticed(record: Record) -> Breaches:
    for span in record.silences:
        if span.end - span.start > SILENCE_NOTICED_IN:
            yield f"a watch was still open after {SILENCE_NOTICED_IN} s of silence"


def no_replica_ends_without_a_cause(record: Record) -> Breaches:
    """A replica that cannot renew its Lease stops acting and keeps trying. It ends only if another has taken over."""
    causes = ("cannot read the CRD", "another replica has taken the Lease")
    for code, words in record.exits:
        if code not in (0, -signal.SIGKILL) and not any(cause in words for cause in causes):
            yield f"one ended with {code}: {words}"


RULES: list[Callable[[Record], Breaches]] = [
    no_acknowledged_event_is_lost,
    no_recorded_step_runs_again,
    each_call_was_stored_first,
    no_step_succeeds_without_its_calls,
    a_step_has_one_idempotency_key,
    a_budget_shrinks_only_by_progress_or_a_give_up,
    stuck_work_is_tombstoned_and_advancing_work_is_not,
    conditions_agree,
    a_pass_that_does_not_finish_stays_owed,
    the_catalog_ends_equal_to_the_bucket,
    each_generation_has_one_run_and_a_key_one_at_a_time,
    the_last_load_is_of_what_the_bucket_holds,
    no_secret_is_shown_and_nothing_panics,
    a_pause_alone_fails_no_work_and_repeats_no_call,
    silent_watches_are_noticed,
    no_replica_ends_without_a_cause,
]
