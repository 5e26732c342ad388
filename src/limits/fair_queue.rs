//! A limit on concurrency that no one key, such as a namespace, can use up.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A semaphore with a limit for each key and one for all. Each key queues by itself first. So however much one key has
/// waiting, a newcomer finds at most that key's share ahead of it.
pub struct FairQueue {
    each: usize,
    by_key: Mutex<HashMap<String, Weak<Semaphore>>>,
    total: Arc<Semaphore>,
}

/// A place in a [`FairQueue`]. It is given back when this is dropped.
pub struct Permit {
    _permits: [OwnedSemaphorePermit; 2],
}

impl FairQueue {
    pub fn new(each: usize, total: usize) -> Self {
        Self { each, by_key: Mutex::default(), total: Arc::new(Semaphore::new(total)) }
    }

    /// A queue with no limit for all keys together. This suits work that may hang, since no keys can then starve another.
    pub fn each(each: usize) -> Self {
        Self::new(each, Semaphore::MAX_PERMITS)
    }

    pub fn acquire(&self, key: &str) -> impl Future<Output = Permit> + Send + use<> {
        let mut by_key = self.by_key.lock();
        let own = by_key.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Arc::new(Semaphore::new(self.each));
            by_key.retain(|_, other| other.strong_count() > 0);
            by_key.insert(key.to_owned(), Arc::downgrade(&own));
            own
        });
        let total = self.total.clone();
        let permit = async |semaphore: Arc<Semaphore>| semaphore.acquire_owned().await.expect("it is never closed");
        async move { Permit { _permits: [permit(own).await, permit(total).await] } }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::limits::Waiter;

    #[test]
    fn a_newcomer_does_not_wait_for_a_crowd() {
        let queue = FairQueue::new(2, 2);
        let mut crowd: Vec<_> = (0..100).map(|_| Waiter::new(queue.acquire("crowd"))).collect();
        assert_eq!(crowd.iter_mut().filter_map(|waiter| waiter.is_granted(Waker::noop()).then_some(())).count(), 2);
        let mut newcomer = Waiter::new(queue.acquire("newcomer"));
        assert!(!newcomer.is_granted(Waker::noop()));
        drop(crowd.remove(0));
        assert!(newcomer.is_granted(Waker::noop()));
    }
}
