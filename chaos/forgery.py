"""Shows that no rule is inert: each must object to a clean record that has been altered to break it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from math import inf

from . import (
    check,
    check_batches,
    check_checkpoints,
    check_composition,
    check_jobs,
    check_repairs,
    check_webhooks,
    history,
)
from .record import Call, Job, Json, Record, Recorded, Span, Version
from .rules import RULES

Forgery = tuple[Callable[[Record], check.Breaches], Record]


def forged_repairs(record: Record, first: Callable[[str], tuple[str, list[Version]]]) -> list[Forgery]:
    source, versions = first("superseded")
    [retry] = check_repairs.successors(record)[check.name(versions[0].object)]
    successor, undone = check_repairs.uid(retry), first("undone")[0]

    def with_calls(change: Callable[[Call], list[Call]]) -> Record:
        return replace(record, calls=[new for call in record.calls for new in change(call)])

    keys, overlap, undo = check_repairs.RULES
    return [
        (keys, with_calls(lambda it: [it, replace(it, uid=successor)] if it.uid == source else [it])),
        (keys, with_calls(lambda it: [replace(it, key="new") if it.uid == successor else it])),
        (overlap, replace(record, history=record.history | {"twin": retry})),
        (overlap, with_calls(lambda it: [replace(it, at=inf) if it.uid == source else it])),
        (undo, with_calls(lambda it: [] if (it.uid, it.step) == (undone, "b.undo[1]") else [it])),
        (undo, with_calls(lambda it: [replace(it, at=-it.at) if it.uid == undone else it])),
    ]


def forged_checkpoints(record: Record, first: Callable[[str], tuple[str, list[Version]]]) -> list[Forgery]:
    (crashing, versions), retry = first("checkpointed-crashing"), first("checkpointed-retry")[0]
    cancelled, late = first("checkpointed-cancelled")[0], first("checkpointed-late")[0]

    def with_call(uid: str, step: str, change: Callable[[Call], list[Call]]) -> Record:
        """With this in place of the first call of a step."""
        at = next(at for at, call in enumerate(record.calls) if (call.uid, call.step) == (uid, step))
        return replace(record, calls=record.calls[:at] + change(record.calls[at]) + record.calls[at + 1 :])

    unrecorded, budget, undo = check_checkpoints.RULES
    keys = check_repairs.a_retry_repeats_no_success_and_keeps_the_key_of_an_unknown_outcome
    return [
        (unrecorded, with_call(crashing, "a", lambda it: [it, it])),
        (unrecorded, with_call(cancelled, "b", lambda it: [it, it])),
        (budget, with_call(crashing, "c", lambda it: [it, it])),
        (budget, with_call(crashing, "a", lambda _: [])),
        (budget, replace(record, history=record.history | {crashing: versions[:-1]})),
        (undo, replace(record, calls=[it for it in record.calls if (it.uid, it.step) != (cancelled, "b.undo")])),
        (undo, with_call(cancelled, "b", lambda it: [it, replace(it, step="f.undo")])),
        (undo, with_call(late, "b", lambda it: [it, replace(it, step="f")])),
        (keys, with_call(retry, "e", lambda it: [replace(it, key="new")])),
    ]


def forged_deliveries(record: Record, uid: str, versions: list[Version]) -> list[Forgery]:
    def with_events(times: int) -> Record:
        last = deepcopy(versions[-1])
        last.object["spec"]["events"] *= times
        return replace(record, history=record.history | {uid: [*versions, last]})

    lost, repeated = check_webhooks.RULES
    return [
        (lost, replace(record, history={other: its for other, its in record.history.items() if other != uid})),
        (lost, with_events(0)),
        (repeated, replace(record, history=record.history | {"twin": versions[:1]})),
        (repeated, with_events(2)),
    ]


def forged_history(record: Record, parent: str, child: str) -> list[Forgery]:
    def with_row(uid: str, row: Recorded) -> Record:
        return replace(record, recorded=record.recorded | {uid: row})

    early, whole = history.RULES
    without_parent = replace(record, recorded={uid: row for uid, row in record.recorded.items() if uid != parent})
    return [
        (early, without_parent),
        (early, with_row(parent, replace(record.recorded[parent], at=inf))),
        (early, with_row(child, replace(record.recorded[child], at=inf))),
        (whole, without_parent),
        (whole, with_row(parent, replace(record.recorded[parent], steps=0))),
        (whole, replace(record, counted_outcomes=record.counted_outcomes + 1)),
    ]


def forged_jobs(record: Record) -> list[Forgery]:
    # One run of each kind, none of whose Jobs came late.
    chosen = {
        check.label(versions[0].object): (versions, its)
        for versions, _, its in check_jobs.job_steps(record)
        if all(len(it.jobs) == 1 and it.jobs[0].created_in < it.first_with("stoppedAt") for it in its)
    }
    runs = {check_repairs.uid(versions): versions for versions, _ in chosen.values()}
    jobs = [attempt.jobs[0] for _, its in chosen.values() for attempt in its]

    def with_jobs(old: Job, *new: Job) -> Record:
        """Only those runs, with these Jobs in place of one, and with no fault to blame for a late one."""
        return replace(record, jobs=[*(job for job in jobs if job is not old), *new], history=runs, holdups=[])

    (failed, good), (_, stopped) = ([it.jobs[0] for it in chosen[kind][1]] for kind in ("job-retried", "job-timed-out"))
    never = 2**62
    one, output, follows, deleted, left = check_jobs.RULES
    return [
        (one, with_jobs(good)),
        (one, with_jobs(good, good, good)),
        (one, with_jobs(good, good, replace(good, name="stray"))),
        (one, with_jobs(good, replace(good, created_in=1))),
        (one, with_jobs(stopped, stopped, replace(stopped, created_in=never))),
        (output, with_jobs(good, replace(good, result=None))),
        (output, with_jobs(good, replace(good, result={"token": "other"}))),
        (output, with_jobs(good, replace(good, ended_in=never))),
        (follows, with_jobs(failed, replace(failed, result=good.result))),
        (follows, with_jobs(failed, replace(failed, ended_in=never))),
        (deleted, with_jobs(good, replace(good, deleted_in=never))),
        (deleted, with_jobs(stopped, replace(stopped, deleted_in=stopped.created_in))),
        (left, with_jobs(stopped, replace(stopped, deleted_in=None))),
        (left, with_jobs(stopped, replace(stopped, deleted_in=never))),
        # A fault does not excuse a Job that was created in time.
        (left, replace(with_jobs(stopped, replace(stopped, deleted_in=None)), holdups=[Span(-inf, inf)])),
    ]


def forged_batches(record: Record) -> list[Forgery]:
    template, ledger = next(iter(record.ledgers.items()))
    current = tuple(record.generations[template][0])
    batch = next(it for it in check_batches.batches(record, template) if current in check_batches.members(it))
    uid = batch["metadata"]["uid"]
    without = replace(record, history={other: its for other, its in record.history.items() if other != uid})
    swollen = deepcopy(record.history[uid])
    swollen[-1].object["spec"]["params"]["packs"] *= check_batches.MAX_PACKS + 1
    once, stored = check_batches.RULES
    return [
        (once, replace(record, history=record.history | {"twin": record.history[uid]})),
        (once, without),
        (stored, without),
        (stored, replace(record, ledgers={template: ledger[1:]})),
        (stored, replace(record, history=record.history | {uid: swollen})),
    ]


def forged_loads(record: Record) -> list[Forgery]:
    (catalog, key), runs = next(it for it in check.loads(record).items() if it[0][1] in record.bucket)
    stale = deepcopy(runs[-1])
    check.pack_of(stale, key)["etag"] = "stale"
    # The one starts together with the last run, and the other long after it.
    late = deepcopy(stale)
    late[0].object["metadata"]["resourceVersion"] = str(2**62)
    again = deepcopy(runs[-1])
    again[0].object["metadata"]["resourceVersion"] = str(2**62)
    once, last = (
        check.each_generation_has_one_run_and_a_key_one_at_a_time,
        check.the_last_load_is_of_what_the_bucket_holds,
    )
    return [
        (once, replace(record, history=record.history | {"twin": again})),
        (once, replace(record, history=record.history | {"twin": stale})),
        (last, replace(record, history=record.history | {"twin": late})),
        (last, replace(record, bucket=record.bucket | {"good": "lost"})),
        (last, replace(record, unloaded=record.unloaded | {catalog: [["good", "running"]]})),
    ]


def inert_rules(record: Record) -> list[str]:
    def first(kind: str) -> tuple[str, list[Version]]:
        return next(it for it in record.history.items() if kind_of(it[1][0].object) == kind)

    def kind_of(stored: Json) -> str:
        return check.label(stored) if stored["kind"] == "Execution" else str(stored["kind"])

    def followed_by(kind: str, *changes: Json) -> Record:
        """With more versions of an object, each with these fields in its status."""
        uid, versions = first(kind)
        more = [deepcopy(versions[-1]) for _ in changes]
        for version, change in zip(more, changes, strict=True):
            check.status(version).update(change)
        return replace(record, history=record.history | {uid: versions + more})

    call = next(call for call in record.calls if call.uid == first("healthy")[0])
    advancing = first("advancing")[0]
    polls = [it for it in record.calls if (it.uid, it.step) == (advancing, "a")]
    # One healthy Execution with one of its calls, as if it had run while the API server paused.
    paused = replace(record, history=dict([first("healthy")]), calls=[call], lone_pauses=[Span(-inf, inf)])
    failed = {call.uid: followed_by("healthy", {"phase": "Failed"}).history[call.uid]}
    forgeries: list[Forgery] = [
        (check.no_acknowledged_event_is_lost, followed_by("evented", {"steps": []})),
        (check.no_recorded_step_runs_again, replace(record, calls=[replace(call, at=inf)])),
        (check.no_recorded_step_runs_again, followed_by("healthy", {"steps": []})),
        (check.each_call_was_stored_first, replace(record, calls=[call] * 99)),
        (
            check.no_step_succeeds_without_its_calls,
            replace(record, calls=[it for it in record.calls if it.uid != call.uid]),
        ),
        (check.a_step_has_one_idempotency_key, replace(record, calls=[replace(it, key="one") for it in polls])),
        (check.a_step_has_one_idempotency_key, replace(record, calls=[call, replace(call, key="other")])),
        (check.a_step_has_one_idempotency_key, replace(record, calls=[call, replace(call, step="other")])),
        (
            check.a_budget_shrinks_only_by_progress_or_a_give_up,
            followed_by("healthy", {"budget": {"noops": 2}}, {"budget": {"noops": 1}}),
        ),
        (check.stuck_work_is_tombstoned_and_advancing_work_is_not, followed_by("stuck", {"phase": "Blocked"})),
        (
            check.stuck_work_is_tombstoned_and_advancing_work_is_not,
            followed_by("advancing", {"phase": "Tombstoned"}, {"phase": "Succeeded"}),
        ),
        (check.conditions_agree, followed_by("healthy", {"phase": "Running"})),
        (check.a_pass_that_does_not_finish_stays_owed, followed_by("PackReconcile", {"owed": True}, {"owed": False})),
        (check.a_pass_that_does_not_finish_stays_owed, followed_by("PackReconcile", {"lastPass": {"failed": 1}})),
        (check.the_catalog_ends_equal_to_the_bucket, replace(record, bucket=record.bucket | {"good": "lost"})),
        *forged_loads(record),
        (check.no_secret_is_shown_and_nothing_panics, followed_by("healthy", {"message": record.secrets[0]})),
        (check.a_pause_alone_fails_no_work_and_repeats_no_call, replace(paused, calls=[call, call])),
        (check.a_pause_alone_fails_no_work_and_repeats_no_call, replace(paused, history=failed)),
        (check.silent_watches_are_noticed, replace(record, silences=[Span(0, 61)])),
        (check.no_replica_ends_without_a_cause, replace(record, exits=[(1, "no longer the leader")])),
        (check.no_replica_ends_without_a_cause, replace(record, exits=[(-6, "")])),
    ]
    forgeries += forged_repairs(record, first) + forged_deliveries(record, *first("hooked"))
    forgeries += forged_history(record, first("parent")[0], first("child")[0]) + forged_checkpoints(record, first)
    forgeries += forged_jobs(record) + forged_batches(record)
    never_ended = {
        uid: [it for it in its if "finishedAt" not in check.status(it)] for uid, its in record.history.items()
    }
    forgeries += [
        (
            check_composition.a_child_is_created_once,
            replace(record, history=record.history | {"twin": first("child")[1]}),
        ),
        (check_composition.a_key_never_has_more_holders_than_its_max, replace(record, history=never_ended)),
    ]
    once, twice = check_composition.an_exactly_once_statement_takes_effect_once, [["0", first("booked")[0]]]
    forgeries += [(once, replace(record, bookings=rows)) for rows in (record.bookings + twice, record.bookings[1:])]
    untried = set(RULES) - {rule for rule, _ in forgeries}
    return [rule.__name__ for rule in (*untried, *(rule for rule, forged in forgeries if not any(rule(forged))))]
