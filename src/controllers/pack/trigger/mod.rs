//! The trigger: starts one Execution for each indexed version of a pack. The catalog is its queue.
//!
//! It is a task beside the passes. It never polls: it works when a pack has been indexed, or when one of its
//! Executions has changed.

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

use self::worker::Rounds;
use super::Indexer;
use crate::{
    api::{BackoffConfig, PackReconcile, PackReconcileSpec, REQUESTED_AT, TriggerStatus, marks},
    runs::{RunIndex, RunStarter},
    runtime::Drive,
};

/// The least time between two rounds, in which more Executions end, so that one round replaces many.
const PACE: Duration = Duration::from_millis(100);
/// The least time between two changes of `status.trigger`.
const SHOWN_EVERY: Duration = Duration::from_secs(1);
/// Notifications within one second leave one mark, so the catalog is read again this long after a new one.
const AFTERMATH: Duration = Duration::from_secs(2);

/// Dropping it ends the task.
pub struct Triggering {
    pub spec: PackReconcileSpec,
    news: watch::Sender<News>,
    shown: watch::Receiver<Option<TriggerStatus>>,
    _task: AbortOnDropHandle<()>,
}

/// All of an object that says that its catalog may have new rows, or that a failed round is to be tried again.
#[derive(Clone, PartialEq)]
struct News {
    marks: [Option<String>; 2],
    pass: (Option<u64>, Option<Timestamp>),
    is_tombstoned: bool,
}

impl News {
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

struct Changed(Notify);

impl Wake for Changed {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Triggering {
    pub fn start(indexer: &Arc<Indexer>, runs: &Arc<RunIndex>, drive: &Drive<PackReconcile>) -> Option<Self> {
        let object = drive.object.clone();
        let starter = RunStarter::new(&drive.cluster.client, &object.namespace()?);
        let rounds = Rounds::new(indexer.clone(), runs.clone(), starter, object.spec.trigger.clone()?, object.clone());
        let ((news, heard), (found, mut newest)) = (watch::channel(News::of(&object)), watch::channel(None));
        let ((show, shown), waker, backoff_config) = (watch::channel(None), drive.waker.clone(), drive.backoff_config);
        let publish = async move {
            while newest.changed().await.is_ok() {
                show.send_replace(newest.borrow_and_update().clone());
                waker.wake_by_ref();
                sleep(SHOWN_EVERY).await;
            }
        };
        let task = async move { _ = tokio::join!(run(rounds, backoff_config, heard, found), publish) };
        let task = AbortOnDropHandle::new(tokio::spawn(task.in_current_span()));
        Some(Self { spec: object.spec.clone(), news, shown, _task: task })
    }

    pub fn tell(&self, object: &PackReconcile) {
        let news = News::of(object);
        self.news.send_if_modified(|old| std::mem::replace(old, news.clone()) != news);
    }

    /// `None` until its first round has ended.
    pub fn status(&self) -> Option<TriggerStatus> {
        self.shown.borrow().clone()
    }
}

async fn run(
    mut rounds: Rounds,
    backoff_config: BackoffConfig,
    mut news: watch::Receiver<News>,
    found: watch::Sender<Option<TriggerStatus>>,
) {
    let changed = Arc::new(Changed(Notify::new()));
    let _watches = rounds.watch(&Waker::from(changed.clone()));
    let (mut failures, mut aftermath) = (0, None);
    loop {
        let (status, has_failed) = rounds.run().await;
        found.send_if_modified(|old| old.replace(status.clone()) != Some(status));
        failures = if has_failed { failures + 1 } else { 0 };
        sleep(PACE).await;
        // A failed round is tried again on the backoff. Under a tombstone it waits for news, as a pass does.
        let is_retried = has_failed && !news.borrow().is_tombstoned;
        tokio::select! {
            () = changed.0.notified(), if !has_failed => continue,
            () = sleep(backoff_config.wait(failures).into()), if is_retried => {}
            () = sleep_until(aftermath.unwrap_or_else(Instant::now)), if aftermath.is_some() => aftermath = None,
            Ok(()) = news.changed() => aftermath = Some(Instant::now() + AFTERMATH),
            else => return,
        }
        rounds.expect_new_rows();
    }
}
