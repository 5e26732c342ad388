//! The trigger, which starts an Execution for each generation of a pack, and keeps a ledger of how each has ended.
//!
//! It runs as a task beside the passes, and works in rounds. It never polls: a round runs after a pass or a notification,
//! when one of its Executions has changed, when a batch has waited long enough, or to retry a round that failed.
//!
//! `rules`, `backlog` and `loads` decide, and are pure. `worker` runs the rounds.

mod backlog;
mod deferring;
mod finding;
mod following;
mod loads;
mod rules;
mod starting;
#[cfg(test)]
mod tests;
mod worker;

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Wake, Waker},
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::rules::TriggerRules;
use self::worker::{RoundReport, TriggerWorker};
use super::Indexer;
use crate::{
    api::{BackoffConfig, PackReason, PackReconcile, PackReconcileSpec, REQUESTED_AT, TriggerStatus, marks, text},
    runs::RunIndex,
    runtime::Reconciliation,
};

/// The least time between two rounds, in which more Executions end, so that one round replaces many.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two changes of `status.trigger`.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Notifications within one second leave one mark, so the notices are read again this long after a new one.
const RECHECK_AFTER: Duration = Duration::from_secs(2);

/// The handle of the task that runs one object's trigger. Dropping it ends the task.
pub struct TriggerTask {
    pub spec: PackReconcileSpec,
    signals: watch::Sender<TriggerSignals>,
    status: watch::Receiver<Option<TriggerStatus>>,
    _task: AbortOnDropHandle<()>,
}

/// The fields of a PackReconcile whose change means that the catalog may have new rows, or that a failed round is to be
/// tried again.
#[derive(Clone, PartialEq)]
struct TriggerSignals {
    marks: [Option<String>; 2],
    /// The annotations of `redrive reload`.
    reloads: BTreeMap<String, String>,
    has_had_pass: bool,
    /// It changes when a pass ends, unless that failed before it had seen any pack.
    pass: [Option<Timestamp>; 2],
    is_tombstoned: bool,
}

impl TriggerSignals {
    fn of(object: &PackReconcile) -> Self {
        let status = object.status.clone().unwrap_or_default();
        let reloads = object.annotations().iter().filter(|(name, _)| name.starts_with(marks::RELOAD));
        let fruitful_pass = status.last_pass.as_ref().filter(|pass| pass.tally.listed + pass.tally.missing > 0);
        Self {
            marks: [marks::INDEXED_AT, REQUESTED_AT].map(|mark| object.annotations().get(mark).cloned()),
            reloads: reloads.map(|(name, value)| (name.clone(), value.clone())).collect(),
            has_had_pass: status.last_pass.is_some(),
            pass: [status.last_finished_at, fruitful_pass.and_then(|pass| pass.finished_at)],
            is_tombstoned: status.standing.is_tombstoned(),
        }
    }
}

/// Wakes the trigger's task when its template or one of its Executions changes.
struct RunsChanged(Notify);

impl Wake for RunsChanged {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl TriggerTask {
    pub fn start(
        indexer: &Arc<Indexer>,
        runs: &Arc<RunIndex>,
        current: &Reconciliation<PackReconcile>,
    ) -> Option<Self> {
        let object = current.object.clone();
        let worker = TriggerRules::new(&object.spec, object.spec.trigger.as_ref()?)
            .map(|rules| TriggerWorker::new(indexer.clone(), runs.clone(), current.cluster, rules, object.clone()));
        let (signals, signals_receiver) = watch::channel(TriggerSignals::of(&object));
        let (after_round, mut newest) = watch::channel(None);
        let (published, status) = watch::channel(None);
        let waker = current.waker.clone();
        let backoff_config = current.backoff_config();
        let publish = async move {
            while newest.changed().await.is_ok() {
                published.send_replace(newest.borrow_and_update().clone());
                waker.wake_by_ref();
                sleep(STATUS_INTERVAL).await;
            }
        };
        let work = async move {
            match worker {
                Ok(worker) => run(worker, backoff_config, signals_receiver, after_round).await,
                Err(invalid) => {
                    let (reason, message) = (Some(PackReason::InvalidSpec), text::message(&invalid.to_string()));
                    after_round.send_replace(Some(TriggerStatus { reason, message, ..TriggerStatus::default() }));
                }
            }
        };
        let task = async move { _ = tokio::join!(work, publish) };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        Some(Self { spec: object.spec.clone(), signals, status, _task: task })
    }

    /// Passes the latest state of the object to the task, which runs a round if a signal has changed.
    pub fn tell(&self, object: &PackReconcile) {
        let signals = TriggerSignals::of(object);
        self.signals.send_if_modified(|old| std::mem::replace(old, signals.clone()) != signals);
    }

    /// `None` until its first round has ended.
    pub fn status(&self) -> Option<TriggerStatus> {
        self.status.borrow().clone()
    }
}

async fn run(
    mut worker: TriggerWorker,
    backoff_config: BackoffConfig,
    mut signals: watch::Receiver<TriggerSignals>,
    after_round: watch::Sender<Option<TriggerStatus>>,
) {
    let changed = Arc::new(RunsChanged(Notify::new()));
    let _watches = worker.watch(&Waker::from(changed.clone()));
    let mut failures = 0;
    let mut latest = signals.borrow_and_update().clone();
    let mut recheck_at = Some(Instant::now() + RECHECK_AFTER);
    loop {
        let RoundReport { status, has_failed, next_round_at } = worker.run(&latest).await;
        after_round.send_if_modified(|old| old.replace(status.clone()) != Some(status));
        failures = if has_failed { failures + 1 } else { 0 };
        sleep(ROUND_INTERVAL).await;
        let wait = if has_failed {
            // A failed round is tried again on the backoff. Under a tombstone it waits for a signal, as a pass does.
            (!latest.is_tombstoned).then(|| backoff_config.wait(failures).into())
        } else {
            next_round_at.map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        };
        // In this order, so that a trigger which is never idle still hears of new packs.
        tokio::select! {
            biased;
            Ok(()) = signals.changed() => {
                latest = signals.borrow_and_update().clone();
                recheck_at = Some(Instant::now() + RECHECK_AFTER);
                worker.expect_notices();
            }
            () = sleep_until(recheck_at.unwrap_or_else(Instant::now)), if recheck_at.is_some() => {
                recheck_at = None;
                worker.expect_notices();
            }
            () = changed.0.notified(), if !has_failed => {}
            () = sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            else => return,
        }
    }
}
