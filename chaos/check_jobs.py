"""The guarantees of `job` steps, as rules on a record. They go by etcd's revisions, which put Jobs and statuses in one order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from .check import Breaches, name, objects, revision, status, work
from .record import Job, Json, Record, Version

# How long a request that a fault has held up may take to be stored, once that fault is over.
DELIVERED_IN = 10


@dataclass
class Attempt:
    """One attempt of a `job` step, by the statuses that name its Job."""

    # The revision of each such status, with the step as it is shown there.
    shown: list[tuple[int, Json]] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)

    def names(self) -> set[str]:
        return {step["job"]["name"] for _, step in self.shown}

    def first_with(self, mark: str) -> float:
        """The revision in which its Job first had this field in status."""
        return next((at for at, step in self.shown if mark in step["job"]), inf)


def job_steps(record: Record) -> Iterator[tuple[list[Version], str, list[Attempt]]]:
    """For each `job` step: the versions of its Execution, its name, and its attempts in order."""
    by_name = defaultdict(list)
    for job in record.jobs:
        by_name[job.name].append(job)
    for last, versions in objects(record, "Execution"):
        for step in (it["name"] for it in last["spec"].get("steps", []) if "job" in it):
            attempts: dict[int, Attempt] = defaultdict(Attempt)
            for version in versions:
                if "job" in (state := work(status(version)).get(step, {})):
                    attempts[state.get("attempts", 0)].shown.append((revision(version), state))
            for attempt in attempts.values():
                attempt.jobs = [job for it in attempt.names() for job in by_name[it]]
            yield versions, step, list(attempts.values())


def on_time(record: Record, attempt: Attempt) -> list[Job]:
    """Its Jobs, without those whose creation a fault may have held up until the attempt was stopped.

    Nothing can take back a request that is on its way, so the guarantees leave that case out.
    """

    def is_late(job: Job) -> bool:
        was_held = any(span.start <= job.seen_at <= span.end + DELIVERED_IN for span in record.holdups)
        return was_held and job.created_in > attempt.first_with("stoppedAt")

    return [job for job in attempt.jobs if not is_late(job)]


def over_in(job: Job) -> float:
    return min(job.ended_in or inf, job.deleted_in or inf)


def an_attempt_has_one_job_which_was_stored_first(record: Record) -> Breaches:
    """An attempt that is stopped before its Job is known to exist may have none."""
    unclaimed = {job.name for job in record.jobs}
    for versions, step, attempts in job_steps(record):
        for number, attempt in enumerate(attempts, 1):
            subject = f"{name(versions[0].object)}: attempt {number} of {step}"
            unclaimed -= attempt.names()
            is_missing = attempt.first_with("createdAt") < inf and not attempt.jobs
            if len(attempt.names()) > 1 or len(on_time(record, attempt)) > 1 or is_missing:
                yield f"{subject} had {len(attempt.jobs)} Jobs, under the names {sorted(attempt.names())}"
            if any(job.created_in < attempt.shown[0][0] for job in attempt.jobs):
                yield f"{subject} was stored only after its Job had been created"
    yield from (f"no status names the Job {it}" for it in sorted(unclaimed))


def a_step_succeeds_only_if_its_job_did_and_has_its_output(record: Record) -> Breaches:
    """No pod that has ended is deleted here, so no result may be lost."""
    for versions, step, attempts in job_steps(record):
        shown = ((revision(version), work(status(version)).get(step, {})) for version in versions)
        if success := next((it for it in shown if it[1].get("phase") == "Succeeded"), None):
            at, state = success
            results = [job.result for last in attempts[-1:] for job in last.jobs if job.result and over_in(job) < at]
            if results != [state.get("output")]:
                yield f"{name(versions[0].object)}: {step} gave {state.get('output')}, and its Job {results}"


def a_job_is_followed_by_another_only_once_it_has_failed_or_was_stopped(record: Record) -> Breaches:
    for versions, step, attempts in job_steps(record):
        for earlier, later in pairwise(attempts):
            for job in on_time(record, earlier):
                if job.result or over_in(job) > later.shown[0][0]:
                    yield f"{name(versions[0].object)}: {step} was tried again, though {job.name} had not failed"


def a_job_is_deleted_only_once_its_stop_is_stored(record: Record) -> Breaches:
    """Otherwise a crash would turn a cancellation into a failed attempt."""
    for _, _, attempts in job_steps(record):
        for attempt in attempts:
            for job in attempt.jobs:
                if job.deleted_in and job.deleted_in < attempt.first_with("stoppedAt"):
                    yield f"{job.name} was deleted, though no status had said to stop it"


def no_job_is_left_running_after_its_execution_has_ended(record: Record) -> Breaches:
    for versions, _, attempts in job_steps(record):
        ended_in = next((revision(version) for version in versions if "finishedAt" in status(version)), inf)
        for job in (job for attempt in attempts for job in on_time(record, attempt)):
            if over_in(job) > ended_in:
                yield f"{job.name} was running after {name(versions[0].object)} had ended"


RULES = [
    an_attempt_has_one_job_which_was_stored_first,
    a_step_succeeds_only_if_its_job_did_and_has_its_output,
    a_job_is_followed_by_another_only_once_it_has_failed_or_was_stopped,
    a_job_is_deleted_only_once_its_stop_is_stored,
    no_job_is_left_running_after_its_execution_has_ended,
]
