//! What a `reconcile` function works with: its object, the time, and the means to write status and to be requeued.

use std::{sync::Arc, task::Waker, thread};

use jiff::Timestamp;
use kube::{
    ResourceExt,
    core::ObjectMeta,
    runtime::{controller::Action, events::EventType},
};
use tokio::sync::OwnedMutexGuard;

use super::{
    Cluster, Kind, PollPurpose, ReconcileError, error_policy as policy,
    status::{StatusWriter, WriteError},
};
use crate::{
    api::{BackoffConfig, Budget, GaveUp, Stage},
    limits::{Permit, QueueSlot, Reservation, Waiter},
    telemetry::{KindMetrics, Span},
};

/// What the shared code keeps in memory for one object, from one reconcile to the next.
pub(super) struct Bookkeeping<K> {
    pub writer: StatusWriter<K>,
    /// The object's place among those that wait to be reconciled.
    pub turn: QueueSlot<Permit>,
    /// How much its next reconcile has asked for to parse with, and its place among those that wait for memory.
    pub memory: Option<(usize, Waiter<Reservation>)>,
    /// Its place in the poll queue.
    poll_turn: QueueSlot<()>,
    /// How many status writes in a row have failed.
    failed_writes: u32,
    /// A generation that is too large to be stored with a status.
    refused_generation: Option<i64>,
}

impl<K> Default for Bookkeeping<K> {
    fn default() -> Self {
        Self {
            writer: StatusWriter::default(),
            turn: QueueSlot::default(),
            memory: None,
            poll_turn: QueueSlot::default(),
            failed_writes: 0,
            refused_generation: None,
        }
    }
}

impl<K> Bookkeeping<K> {
    pub fn has_refused(&self, meta: &ObjectMeta) -> bool {
        self.refused_generation.is_some() && self.refused_generation == meta.generation
    }

    pub fn leave_queues(&mut self) {
        self.turn = QueueSlot::default();
        self.memory = None;
        self.poll_turn = QueueSlot::default();
    }
}

/// What a reconcile holds while it runs: its place among the reconciles, and its share of the memory budget.
pub(super) struct ReconcileTurn {
    pub _place: QueueSlot<Permit>,
    pub _memory: Option<Waiter<Reservation>>,
    /// About how much memory one copy of the object takes.
    pub object_bytes: usize,
    /// How much of that memory is for parsing, beyond the object itself.
    pub bytes_for_parsing: usize,
}

/// One reconcile of one object. It holds the object's turn until it is dropped.
pub struct Reconciliation<'a, K> {
    /// The newest version of the object that this process knows. A status write replaces it.
    pub object: Arc<K>,
    /// The time to decide by.
    pub now: Timestamp,
    /// Whether the object's poll is due, and has its turn in the poll queue.
    pub poll_turn: bool,
    /// Waking it has the object reconciled again.
    pub waker: Waker,
    pub cluster: &'a Cluster,
    pub metrics: &'a KindMetrics,
    pub span: Span,
    default_backoff: BackoffConfig,
    bookkeeping: OwnedMutexGuard<Bookkeeping<K>>,
    turn: ReconcileTurn,
    _timer: Box<dyn Send + Sync + 'a>,
}

impl<'a, K: Kind> Reconciliation<'a, K> {
    pub(super) fn new(
        object: Arc<K>,
        (cluster, metrics, default_backoff): (&'a Cluster, &'a KindMetrics, BackoffConfig),
        waker: Waker,
        bookkeeping: OwnedMutexGuard<Bookkeeping<K>>,
        turn: ReconcileTurn,
    ) -> Self {
        let span = Span::of_object("drive", object.meta().uid.as_deref().unwrap_or_default());
        span.set("redrive.kind", K::kind(&()));
        span.set("redrive.name", object.name_any());
        span.set("k8s.namespace.name", object.namespace().unwrap_or_default());
        let mut reconciliation = Self {
            object,
            now: Timestamp::MIN,
            poll_turn: false,
            waker,
            cluster,
            metrics,
            span,
            default_backoff,
            bookkeeping,
            turn,
            _timer: Box::new(metrics.time_reconcile()),
        };
        reconciliation.read_clock();
        reconciliation
    }

    /// Sets the time to decide by. If a poll is due by then, the object joins the poll queue.
    pub fn read_clock(&mut self) {
        self.now = super::now();
        let budget = self.budget();
        let is_last = budget.due_poll_reaches_bound(&self.backoff_config(), self.now);
        let may_poll = budget.poll_is_due(self.now) && !self.cluster.shutdown.is_draining();
        let purpose = if is_last { PollPurpose::Last } else { PollPurpose::Routine };
        let join = || self.cluster.poll_queue.turn(&self.object.namespace().unwrap_or_default(), purpose);
        self.poll_turn = may_poll && self.bookkeeping.poll_turn.is_granted(is_last, &self.waker, join);
    }

    /// How much memory this reconcile may spend on parsing one thing, such as a response. See [`super::ControllerState`].
    pub fn bytes_for_parsing(&self) -> usize {
        self.turn.bytes_for_parsing
    }

    pub fn namespace(&self) -> &str {
        self.object.meta().namespace.as_deref().unwrap_or_default()
    }

    pub fn backoff_config(&self) -> BackoffConfig {
        self.object.backoff_config(self.default_backoff)
    }

    /// Whether one of this process's status writes has replaced this version of the object. Versions are remembered only
    /// until the watch has caught up with those writes.
    pub fn has_replaced(&self, version: &str) -> bool {
        self.bookkeeping.writer.has_replaced(version)
    }

    /// Stores a decision, and only then tells people and metrics of it. An unchanged status is not written.
    pub async fn write_status(
        &mut self,
        status: &K::Status,
        stage: Stage,
        gave_up: Option<GaveUp>,
    ) -> Result<(), ReconcileError> {
        let poll_was_due_at = self.budget().next_poll_at().filter(|_| self.poll_turn);
        let written = self.bookkeeping.writer.write(self.cluster, &self.object, self.turn.object_bytes, status).await;
        self.object = written.map_err(|error| self.write_failed(error))?;
        self.bookkeeping.failed_writes = 0;
        if self.poll_turn || !self.budget().poll_is_due(self.now) {
            self.bookkeeping.poll_turn = QueueSlot::default();
        }
        if let Some(due) = poll_was_due_at {
            self.metrics.polled(self.now.duration_since(due).unsigned_abs());
        }
        self.report(stage, gave_up);
        Ok(())
    }

    /// The last line of every `reconcile`. `timer` is when time alone will next change something, apart from a poll.
    ///
    /// Blocked work gives [`ReconcileError::Blocked`], which the error policy turns into the backoff.
    pub fn requeue(&self, timer: Option<Timestamp>) -> Result<Action, ReconcileError> {
        policy::requeue(&self.budget(), &self.backoff_config(), timer, self.now, Timestamp::now())
    }

    /// Publishes a Kubernetes Event about the object.
    pub fn publish(&self, type_: EventType, reason: &'static str, note: &str) {
        self.cluster.publish(self.object.object_ref(&()), type_, reason, note);
    }

    fn budget(&self) -> Budget {
        self.object.common_status().map(|status| status.budget.clone()).unwrap_or_default()
    }

    fn report(&self, stage: Stage, gave_up: Option<GaveUp>) {
        self.metrics.count_reconcile(stage);
        if let Some((phase, reason)) = self.object.phase_and_reason() {
            self.span.set("redrive.phase", phase);
            self.span.set("redrive.reason", reason);
        }
        if let Some(gave_up) = gave_up {
            self.metrics.gave_up(gave_up.bound);
            let message = self.object.common_status().and_then(|status| status.tombstone_message());
            self.publish(EventType::Warning, "Tombstoned", message.unwrap_or_default());
        }
        if stage == Stage::Resumed {
            self.publish(EventType::Normal, "Resumed", "the tombstone was dropped");
        }
    }

    fn write_failed(&mut self, source: WriteError) -> ReconcileError {
        let wait = policy::wait_after_failed_write(&self.backoff_config(), self.bookkeeping.failed_writes);
        match source {
            WriteError::Outdated => {}
            WriteError::TooLarge => {
                self.metrics.count_reconcile(Stage::Error);
                self.publish(EventType::Warning, "SpecTooLarge", &source.to_string());
                // The next reconcile finds the generation refused, and ends the object's work.
                self.bookkeeping.refused_generation = self.object.meta().generation;
                self.waker.wake_by_ref();
            }
            WriteError::Failed(_) => {
                self.metrics.count_reconcile(Stage::Error);
                tracing::warn!(error = %source, ?wait, "trying again later");
                self.bookkeeping.failed_writes = self.bookkeeping.failed_writes.saturating_add(1);
                if self.bookkeeping.failed_writes == 3 {
                    self.publish(EventType::Warning, "StatusNotWritten", &source.to_string());
                }
            }
        }
        ReconcileError::StatusNotWritten { source, wait }
    }
}

impl<K> Drop for Reconciliation<'_, K> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.metrics.count_reconcile(Stage::Error);
        }
    }
}
