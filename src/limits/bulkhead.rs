//! The bulkhead: a count of attempts under way, and a queue in front of it.
//!
//! Attempts are counted even while no bound is set, so one that is added later holds at once.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::Bulkhead;

/// Enforces a [`Bulkhead`]. Unlike a semaphore, its size can change while callers are inside or queued.
pub struct BulkheadLimiter {
    counts: Mutex<BulkheadCounts>,
    /// Held by the first in the queue. It is fair, which is what keeps the order.
    front: tokio::sync::Mutex<()>,
    changed: Notify,
    /// Told the length of the queue whenever that changes.
    on_queue_depth: Box<dyn Fn(u32) + Send + Sync>,
}

/// The bound in force, and how many callers are inside and queued.
#[derive(Default)]
struct BulkheadCounts {
    bound: Option<Bulkhead>,
    inside: u32,
    waiting: u32,
}

impl BulkheadCounts {
    fn try_enter(&mut self) -> bool {
        let has_room = self.bound.is_none_or(|bound| self.inside < bound.max_concurrency);
        self.inside += u32::from(has_room);
        has_room
    }
}

/// A place inside a bulkhead. It is given back when this is dropped, however the attempt ended.
pub struct BulkheadPermit(Arc<BulkheadLimiter>);

/// Counts a caller as queued until it is dropped.
struct BulkheadWaiter<'a>(&'a BulkheadLimiter);

impl BulkheadLimiter {
    pub fn new(on_queue_depth: impl Fn(u32) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            counts: Mutex::default(),
            front: Default::default(),
            changed: Notify::new(),
            on_queue_depth: Box::new(on_queue_depth),
        })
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

    /// Waits for a place, or returns `None` at once if the queue is full. `on_wait` is called first if it queues.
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
            (self.on_queue_depth)(counts.waiting);
            BulkheadWaiter(self)
        };
        on_wait();
        let _front = self.front.lock().await;
        while !self.counts.lock().try_enter() {
            self.changed.notified().await;
        }
        Some(BulkheadPermit(self.clone()))
    }
}

impl Drop for BulkheadWaiter<'_> {
    fn drop(&mut self) {
        let mut counts = self.0.counts.lock();
        counts.waiting -= 1;
        (self.0.on_queue_depth)(counts.waiting);
    }
}

impl Drop for BulkheadPermit {
    fn drop(&mut self) {
        self.0.counts.lock().inside -= 1;
        self.0.changed.notify_one();
    }
}
