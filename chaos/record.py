"""All that a run leaves behind for the checker. Times are seconds on one monotonic clock."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Version:
    """One revision of one of our objects, as etcd stored it."""

    seen_at: float
    object: Json


@dataclass
class Call:
    """A request to the user's service. `step` is named as in status: `a`, or `a[2]` for an item."""

    at: float
    uid: str
    step: str
    key: str


@dataclass
class Delivery:
    """A request to the Webhook that was answered with 2xx, and the Execution that the answer named."""

    id: str
    order: int
    sends: bool
    execution: str


@dataclass
class Recorded:
    """A row of the operator's history. `at` is when it was first written, by the wall clock, which the database has."""

    at: float
    phase: str
    steps: int


@dataclass
class Job:
    """One Job, with the revisions of etcd in which it was created, ended and was deleted."""

    name: str
    seen_at: float
    created_in: int
    ended_in: int | None = None
    deleted_in: int | None = None
    # What its container has written as its termination message, if it has succeeded.
    result: Json | None = None


@dataclass
class Span:
    start: float
    end: float


@dataclass
class Record:
    secrets: list[str]
    # By UID, oldest first.
    history: dict[str, list[Version]] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    # The Execution's name and the id of each event that a route answered with 2xx.
    acknowledged: list[tuple[str, str]] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    # The operators' logs, with a line for each fault, and the Kubernetes Events.
    texts: list[str] = field(default_factory=list)
    # Each time that a replica ended: its exit status, or minus the signal, and what it wrote beside its log.
    exits: list[tuple[int, str]] = field(default_factory=list)
    # The times around a long pause of the API server in which no other fault was in force, and only one process led.
    lone_pauses: list[Span] = field(default_factory=list)
    # From each moment when a replica's watches went silent, until it had hung up on them all or the fault gave up.
    silences: list[Span] = field(default_factory=list)
    # The times in which the leader or the API server was paused, or the two were cut apart, so a request could arrive late.
    holdups: list[Span] = field(default_factory=list)
    # At the end: each key's ETag, and by PackReconcile each key's ETag, state and number of entries.
    bucket: dict[str, str] = field(default_factory=dict)
    catalogs: dict[str, dict[str, tuple[str, str, int]]] = field(default_factory=dict)
    # At the end: by PackReconcile, the key and the state of each pack that its catalog lists as not loaded.
    unloaded: dict[str, list[list[str]]] = field(default_factory=dict)
    # At the end: by PackReconcile with `batch`, the key, ETag and generation of each indexed pack.
    generations: dict[str, list[list[str]]] = field(default_factory=dict)
    # At the end: by PackReconcile with `batch`, the Execution, key, ETag and generation in each row of its ledger.
    ledgers: dict[str, list[list[str]]] = field(default_factory=dict)
    # At the end: the id of each row that a `sql` step has inserted, and the UID of its Execution.
    bookings: list[list[str]] = field(default_factory=list)
    # When each object was seen to be deleted, by UID and by the wall clock. Only the operator deletes any.
    deleted_at: dict[str, float] = field(default_factory=dict)
    # At the end: the operator's history by UID, and the sum of its counts of outcomes.
    recorded: dict[str, Recorded] = field(default_factory=dict)
    counted_outcomes: int = 0
