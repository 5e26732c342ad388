//! The trigger, which starts one Execution for each indexed version of a pack. The catalog is its queue.
//!
//! It runs as a task beside the passes, and works in rounds. It never polls: a round runs when a pack has been indexed,
//! when one of its Executions has changed, or to retry a round that failed.

mod worker;

use std::{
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

use self::worker::TriggerWorker;
use super::Indexer;
use crate::{
    api::{BackoffConfig, PackReconcile, PackReconcileSpec, REQUESTED_AT, TriggerStatus, marks},
    runs::{RunIndex, RunStarter},
    runtime::Reconciliation,
};

/// The least time between two rounds, in which more Executions end, so that one round replaces many.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two changes of `status.trigger`.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Notifications within one second leave one mark, so the catalog is read again this long after a new one.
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
    pass: (Option<u64>, Option<Timestamp>),
    is_tombstoned: bool,
}

impl TriggerSignals {
    fn of(object: &PackReconcile) -> Self {
        let status = object.status.clone().unwrap_or_default();
        let indexed = status.current_pass.map(|pass| pass.tally.indexed).filter(|indexed| *indexed > 0);
        Self {
            marks: [marks::INDEXED_AT, REQUESTED_AT].map(|mark| object.annotations().get(mark).cloned()),
            pass: (indexed, status.last_pass.and_then(|pass| pass.finished_at)),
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
        let starter = RunStarter::new(&current.cluster.client, &object.namespace()?);
        let worker =
            TriggerWorker::new(indexer.clone(), runs.clone(), starter, object.spec.trigger.clone()?, object.clone());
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
        let task = async move { _ = tokio::join!(run(worker, backoff_config, signals_receiver, after_round), publish) };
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
    let mut recheck_at = None;
    loop {
        let (status, has_failed) = worker.run().await;
        after_round.send_if_modified(|old| old.replace(status.clone()) != Some(status));
        failures = if has_failed { failures + 1 } else { 0 };
        sleep(ROUND_INTERVAL).await;
        // A failed round is tried again on the backoff. Under a tombstone it waits for a signal, as a pass does.
        let is_retried = has_failed && !signals.borrow().is_tombstoned;
        tokio::select! {
            () = changed.0.notified(), if !has_failed => continue,
            () = sleep(backoff_config.wait(failures).into()), if is_retried => {}
            () = sleep_until(recheck_at.unwrap_or_else(Instant::now)), if recheck_at.is_some() => recheck_at = None,
            Ok(()) = signals.changed() => recheck_at = Some(Instant::now() + RECHECK_AFTER),
            else => return,
        }
        worker.expect_new_rows();
    }
}
