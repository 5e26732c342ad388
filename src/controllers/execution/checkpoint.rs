//! Keeps the progress of an Execution with `checkpointEvery` in memory between two status writes.
//!
//! [`engine::next_checkpoint`] says which decisions need not be stored yet. The rest of a reconcile does not know the
//! difference, since it is given the stored object with the unsaved status in place of its own.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::Execution,
    engine::{
        self, Decision,
        json::is_same_once_stored,
        sizes::{self, KIB},
    },
    limits::Reservation,
    runtime::{ReconcileError, Reconciliation},
};

/// An unsaved status up to this size is not counted against the memory budget.
const UNCOUNTED_BYTES: usize = 64 * KIB;

/// The UIDs of the Executions that had no steps in status when this process began to act. An earlier process may have
/// made their first calls. It cannot have made any for an Execution that was created later.
#[derive(Default)]
pub struct FoundAtStart(Mutex<HashSet<String>>);

impl FoundAtStart {
    /// Takes note of one version of an Execution. `is_listing` says whether it comes from the controller's first list.
    pub fn note(&self, execution: &Execution, is_listing: bool) {
        let Some(uid) = &execution.metadata.uid else { return };
        if execution.stored_steps().get(0).is_some() || execution.has_ended() {
            self.0.lock().remove(uid);
        } else if is_listing {
            self.0.lock().insert(uid.clone());
        }
    }

    pub fn contains(&self, execution: &Execution) -> bool {
        execution.metadata.uid.as_ref().is_some_and(|uid| self.0.lock().contains(uid))
    }
}

/// How far one Execution is ahead of its stored status.
#[derive(Default)]
pub struct Checkpoint {
    unsaved: Option<Box<UnsavedProgress>>,
    /// Whether a write has failed by anything but a conflict. It may yet be stored, and would then hide any call made
    /// since. So the next write cannot wait.
    has_write_in_doubt: bool,
}

/// The decisions since the last status write.
struct UnsavedProgress {
    /// The Execution as the API server has it.
    stored: Arc<Execution>,
    /// The same, with the status of the latest decision.
    latest: Arc<Execution>,
    since: Timestamp,
    due_at: Timestamp,
    /// About how much memory the latest status takes.
    bytes: usize,
    reservation: Option<Reservation>,
    lacks_room: bool,
    /// Wakes the Execution when the operator begins to stop, since its call may outlast the grace period.
    wake_at_stop: Option<AbortOnDropHandle<()>>,
}

impl Checkpoint {
    /// Gives a reconcile that has just begun the status that earlier ones have left unsaved.
    pub fn restore(&mut self, current: &mut Reconciliation<Execution>) {
        let Some(unsaved) = &mut self.unsaved else { return };
        if unsaved.stored.resource_version() != current.object.resource_version() {
            let is_same_status = || is_same_once_stored(&json!(unsaved.stored.status), &json!(current.object.status));
            if self.has_write_in_doubt && !is_same_status() {
                // The write was stored after all, and it holds all that was unsaved.
                self.unsaved = None;
                return;
            }
            let status = unsaved.latest.status.clone();
            unsaved.stored = current.object.clone();
            unsaved.latest = Arc::new(Execution { status, ..Execution::clone(&current.object) });
        }
        current.object = unsaved.latest.clone();
    }

    pub fn has_unsaved(&self) -> bool {
        self.unsaved.is_some()
    }

    /// Stores a decision, or keeps it in memory if it may wait for the next checkpoint.
    ///
    /// `decided_on` is the Execution with its template. `watched_version` gives the resourceVersion that the watch has now,
    /// or `None` if the object is gone. If someone else has changed or deleted the object, the decision is written. That
    /// write fails, and so stops the next call.
    pub async fn record(
        &mut self,
        current: &mut Reconciliation<'_, Execution>,
        decided_on: &Execution,
        decision: &Decision,
        watched_version: impl Fn() -> Option<String>,
    ) -> Result<(), ReconcileError> {
        let unsaved = self.unsaved.as_deref();
        let stored = unsaved.map_or(&current.object, |unsaved| &unsaved.stored).clone();
        let since = unsaved.map_or(current.now, |unsaved| unsaved.since);
        // The watch may be any number of our own writes behind.
        let is_known = |version: String| {
            stored.metadata.resource_version.as_ref() == Some(&version) || current.has_replaced(&version)
        };
        let may_wait = |due_at: &Timestamp| {
            current.now < *due_at
                && !self.has_write_in_doubt
                && !unsaved.is_some_and(|unsaved| unsaved.lacks_room)
                && !current.cluster.shutdown.is_draining()
                && current.cluster.lease_guard.check().is_ok()
                && watched_version().is_some_and(is_known)
        };
        if let Some(due_at) = engine::next_checkpoint(&stored, decided_on, &decision.status, since).filter(may_wait) {
            let (metadata, spec) = (stored.metadata.clone(), stored.spec.clone());
            current.object = Arc::new(Execution { metadata, spec, status: Some(decision.status.clone()) });
            let (bytes, reservation) = self.unsaved.take().map_or((0, None), |it| (it.bytes, it.reservation));
            let latest = current.object.clone();
            let unsaved = UnsavedProgress {
                stored,
                latest,
                since,
                due_at,
                bytes,
                reservation,
                lacks_room: false,
                wake_at_stop: None,
            };
            self.unsaved = Some(Box::new(unsaved));
            return Ok(());
        }
        current.object = stored;
        let written = current.write_status(&decision.status, decision.stage, decision.gave_up).await;
        written.inspect_err(|error| self.has_write_in_doubt |= !error.is_conflict())?;
        *self = Self::default();
        Ok(())
    }

    /// Counts the unsaved status against the memory budget as a reconcile ends. Returns when it must be stored, which is
    /// at once if there is no room for it.
    pub fn keep_if_room(&mut self, current: &Reconciliation<Execution>) -> Option<Timestamp> {
        let unsaved = self.unsaved.as_mut()?;
        unsaved.bytes = serde_json::to_vec(&unsaved.latest.status).map_or(0, |json| sizes::parsed_bytes(&json));
        let (shutdown, waker) = (current.cluster.shutdown.clone(), current.waker.clone());
        unsaved.wake_at_stop = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            shutdown.draining().await;
            waker.wake();
        })));
        unsaved.reservation = None;
        if unsaved.bytes > UNCOUNTED_BYTES {
            unsaved.reservation = current.cluster.memory.cache.try_reserve(current.namespace(), unsaved.bytes);
            unsaved.lacks_room = unsaved.reservation.is_none();
        }
        Some(if unsaved.lacks_room { current.now } else { unsaved.due_at })
    }

    /// What the next reconcile needs for its copies of the unsaved status, which the stored object's size leaves out.
    pub fn bytes_to_copy(&self) -> usize {
        self.unsaved.as_ref().map_or(0, |unsaved| 2 * unsaved.bytes)
    }
}
