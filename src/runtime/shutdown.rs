//! A clean stop: nothing new starts, what is under way is recorded, and only then do the loops end.

use std::time::Duration;

use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// Tells the controllers that the operator is stopping, and keeps count of the work that it must wait for.
#[derive(Clone, Default)]
pub struct Shutdown {
    draining: CancellationToken,
    work: TaskTracker,
}

/// Something that a clean stop waits for, until this is dropped.
pub type WorkGuard = TaskTrackerToken;

impl Shutdown {
    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    pub async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// `None` once nothing new may start.
    pub fn begin_work(&self) -> Option<WorkGuard> {
        // In this order, a drain that begins in between cannot miss it.
        let work = self.work.token();
        (!self.is_draining()).then_some(work)
    }

    /// Runs a short task that a clean stop waits for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.work.spawn(task);
    }

    /// Says whether all work ended within `grace`.
    pub async fn drain(&self, grace: Duration) -> bool {
        self.draining.cancel();
        self.work.close();
        tokio::time::timeout(grace, self.work.wait()).await.is_ok()
    }
}
