//! The bulkhead: a count of attempts under way, and a queue in front of it.
//!
//! Attempts are counted even while no bound is set, so one that is added later holds at once.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::Bulkhead;
use crate::controllers::policy::PolicySeries;

pub struct BulkheadLimiter {
    counts: Mutex<Counts>,
    /// Held by the first in the queue. It is fair, which is what keeps the order.
    front: tokio::sync::Mutex<()>,
    changed: Notify,
    series: Arc<PolicySeries>,
}

#[derive(Default)]
struct Counts {
    bound: Option<Bulkhead>,
    inside: u32,
    waiting: u32,
}

impl Counts {
    fn try_enter(&mut self) -> bool {
        let has_room = self.bound.is_none_or(|bound| self.inside < bound.max_concurrency);
        self.inside += u32::from(has_room);
        has_room
    }
}

/// Given back when it is dropped, however the attempt ended.
pub struct BulkheadPermit(Arc<BulkheadLimiter>);

struct Waiting<'a>(&'a BulkheadLimiter);

impl BulkheadLimiter {
    pub fn new(series: Arc<PolicySeries>) -> Arc<Self> {
        Arc::new(Self { counts: Mutex::default(), front: Default::default(), changed: Notify::new(), series })
    }

    pub fn edit(&self, bound: Option<Bulkhead>) {
        self.counts.lock().bound = bound;
        self.changed.notify_one();
    }

    /// A place for what is under way already, whether or not there is room.
    pub fn occupy(self: &Arc<Self>) -> BulkheadPermit {
        self.counts.lock().inside += 1;
        BulkheadPermit(self.clone())
    }

    pub async fn enter(self: &Arc<Self>, on_wait: impl FnOnce()) -> Option<BulkheadPermit> {
        let _waiting = {
            let mut counts = self.counts.lock();
            if counts.waiting == 0 && counts.try_enter() {
                return Some(BulkheadPermit(self.clone()));
            }
            // Those for whom a place is already free are on their way in, and no longer take up the queue.
            let room = counts
                .bound
                .and_then(|bound| Some(bound.queue_depth? + bound.max_concurrency.saturating_sub(counts.inside)));
            if room.is_some_and(|room| counts.waiting >= room) {
                return None;
            }
            counts.waiting += 1;
            self.series.queue_depth(counts.waiting);
            Waiting(self)
        };
        on_wait();
        let _front = self.front.lock().await;
        while !self.counts.lock().try_enter() {
            self.changed.notified().await;
        }
        Some(BulkheadPermit(self.clone()))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut counts = self.0.counts.lock();
        counts.waiting -= 1;
        self.0.series.queue_depth(counts.waiting);
    }
}

impl Drop for BulkheadPermit {
    fn drop(&mut self) {
        self.0.counts.lock().inside -= 1;
        self.0.changed.notify_one();
    }
}
