//! The memory budget, `--memory-budget`. Whatever takes memory in proportion to the size of users' data reserves it
//! here first, and waits its turn if there is none.
//!
//! The budget is divided into pools, by what the memory is for. Work that holds memory from one pool only ever waits for
//! a later one, so there can be no deadlock. And slow endpoints, which hold memory for downloads, cannot take what is
//! needed to reconcile.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The most that a call holds without counting it: its connection's buffer, and a small request and response.
const CALL_BYTES: usize = 256 << 10;

/// The pools of the memory budget, in the order in which work may wait for them.
pub struct MemoryBudget {
    /// Large objects that are active, and their compiled plans. These are kept only
    /// while there is room, and nothing waits for it.
    pub cache: MemoryPool,
    /// The buffers of calls under way. It is counted in calls, and comes on top of the other pools.
    pub calls: MemoryPool,
    /// Large requests, from when they are built until they have been answered.
    pub requests: MemoryPool,
    /// Response bodies of up to a few hundred KiB, from their first bytes until their result is stored.
    pub small_downloads: MemoryPool,
    /// Larger response bodies, and large footers.
    pub large_downloads: MemoryPool,
    /// Large objects and response bodies in their parsed form, for the length of one reconcile.
    pub reconciles: MemoryPool,
    /// Decoded footers. Small ones have a pool of their own, so that a large footer holds none of them up.
    pub small_footers: MemoryPool,
    pub large_footers: MemoryPool,
}

impl MemoryBudget {
    pub fn new(bytes: usize) -> Self {
        let sixteenths = |count: usize| MemoryPool::new(bytes / 16 * count);
        Self {
            cache: sixteenths(2),
            calls: MemoryPool::new(bytes / CALL_BYTES),
            requests: sixteenths(1),
            small_downloads: sixteenths(1),
            large_downloads: sixteenths(3),
            reconciles: sixteenths(4),
            small_footers: sixteenths(2),
            large_footers: sixteenths(3),
        }
    }
}

/// So many bytes, shared fairly among namespaces.
///
/// Namespaces take turns. One that holds memory already gets more only while it would hold no more than is left for all
/// the others. So the first takes at most half, the second a quarter, and so on. A single reservation that is larger than
/// the pool waits until it can have the pool to itself.
#[derive(Clone)]
pub struct MemoryPool(Arc<Mutex<PoolState>>);

/// Who holds how much of a [`MemoryPool`], and who waits for it.
struct PoolState {
    capacity: usize,
    free: usize,
    held: HashMap<Arc<str>, usize>,
    /// The namespaces that have waiters, with the next to be served first.
    waiting: VecDeque<(Arc<str>, VecDeque<MemoryRequest>)>,
}

/// A reservation that has not been granted yet.
struct MemoryRequest {
    bytes: usize,
    grant: oneshot::Sender<Reservation>,
}

/// Memory that has been granted. It is given back when this is dropped.
pub struct Reservation {
    pool: MemoryPool,
    namespace: Arc<str>,
    bytes: usize,
}

/// Serves the queue again when a waiter leaves it, since that waiter may have held the others up.
struct LeavesQueue {
    granted: oneshot::Receiver<Reservation>,
    pool: MemoryPool,
}

impl MemoryPool {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(PoolState {
            capacity,
            free: capacity,
            held: HashMap::new(),
            waiting: VecDeque::new(),
        })))
    }

    pub fn capacity(&self) -> usize {
        self.0.lock().capacity
    }

    /// Joins the queue at once. The future gives the memory when its turn has come.
    pub fn reserve(&self, namespace: &str, bytes: usize) -> impl Future<Output = Reservation> + Send + use<> {
        let (grant, granted) = oneshot::channel();
        self.0.lock().join(namespace, MemoryRequest { bytes, grant });
        self.serve();
        let mut waiter = LeavesQueue { granted, pool: self.clone() };
        async move { waiter.wait().await }
    }

    /// Returns the memory only if it is there to be had now.
    pub fn try_reserve(&self, namespace: &str, bytes: usize) -> Option<Reservation> {
        let mut state = self.0.lock();
        let fits = bytes <= state.free && state.is_within_share(namespace, bytes);
        fits.then(|| self.take(&mut state, namespace.into(), bytes))
    }

    fn take(&self, state: &mut PoolState, namespace: Arc<str>, bytes: usize) -> Reservation {
        state.free -= bytes;
        if bytes > 0 {
            *state.held.entry(namespace.clone()).or_default() += bytes;
        }
        Reservation { pool: self.clone(), namespace, bytes }
    }

    /// Grants all that can be granted now.
    fn serve(&self) {
        loop {
            let mut state = self.0.lock();
            let Some((namespace, MemoryRequest { bytes, grant })) = state.next_to_serve() else { return };
            let reservation = self.take(&mut state, namespace, bytes);
            // If the waiter has just left, the reservation is dropped, and that takes the lock.
            drop(state);
            _ = grant.send(reservation);
        }
    }
}

impl PoolState {
    fn join(&mut self, namespace: &str, mut request: MemoryRequest) {
        request.bytes = request.bytes.min(self.capacity);
        match self.waiting.iter_mut().find(|(other, _)| **other == *namespace) {
            Some((_, requests)) => requests.push_back(request),
            None => self.waiting.push_back((namespace.into(), [request].into())),
        }
    }

    fn is_within_share(&self, namespace: &str, bytes: usize) -> bool {
        self.held.get(namespace).is_none_or(|held| held + 2 * bytes <= self.free)
    }

    fn next_to_serve(&mut self) -> Option<(Arc<str>, MemoryRequest)> {
        self.waiting.retain_mut(|(_, requests)| {
            while requests.pop_front_if(|request| request.grant.is_closed()).is_some() {}
            !requests.is_empty()
        });
        let next =
            self.waiting.iter().position(|(namespace, requests)| self.is_within_share(namespace, requests[0].bytes))?;
        // If the next one does not fit yet, all wait for it. Otherwise small requests could keep a large one out for ever.
        if self.waiting[next].1[0].bytes > self.free {
            return None;
        }
        let (namespace, mut requests) = self.waiting.remove(next)?;
        let request = requests.pop_front()?;
        self.waiting.push_back((namespace.clone(), requests));
        Some((namespace, request))
    }
}

impl Reservation {
    /// Gives back all but so many bytes.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        if surplus == 0 {
            return;
        }
        self.bytes -= surplus;
        let mut state = self.pool.0.lock();
        state.free += surplus;
        match state.held.get_mut(&self.namespace) {
            Some(held) if *held > surplus => *held -= surplus,
            _ => drop(state.held.remove(&self.namespace)),
        }
        drop(state);
        self.pool.serve();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl LeavesQueue {
    async fn wait(&mut self) -> Reservation {
        (&mut self.granted).await.expect("the pool keeps a request for as long as someone waits for it")
    }
}

impl Drop for LeavesQueue {
    fn drop(&mut self) {
        self.granted.close();
        self.pool.serve();
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::limits::Waiter;

    fn ask(pool: &MemoryPool, namespace: &str, bytes: usize, count: usize) -> Vec<Waiter<Reservation>> {
        (0..count).map(|_| Waiter::new(pool.reserve(namespace, bytes))).collect()
    }

    fn granted(waiters: &mut [Waiter<Reservation>]) -> usize {
        waiters.iter_mut().filter_map(|waiter| waiter.is_granted(Waker::noop()).then_some(())).count()
    }

    #[test]
    fn namespaces_that_never_give_memory_back_still_leave_some_for_a_newcomer() {
        let pool = MemoryPool::new(64);
        let mut slow = ["a", "b", "c"].map(|namespace| ask(&pool, namespace, 1, 100));
        assert_eq!(slow.each_mut().map(|waiters| granted(waiters)), [32, 16, 8]);
        assert_eq!(granted(&mut ask(&pool, "newcomer", 4, 1)), 1);
    }

    #[test]
    fn namespaces_take_turns_at_reservations_that_each_need_the_whole_pool() {
        let pool = MemoryPool::new(10);
        let mut crowd = ask(&pool, "crowd", 1000, 50);
        let mut newcomer = ask(&pool, "newcomer", 1000, 1);
        assert_eq!((granted(&mut crowd), granted(&mut newcomer)), (1, 0));
        crowd.drain(..2);
        assert_eq!((granted(&mut crowd), granted(&mut newcomer)), (0, 1));
    }

    #[test]
    fn a_large_request_is_not_overtaken_and_lets_the_others_through_when_it_leaves() {
        let pool = MemoryPool::new(10);
        let held = pool.try_reserve("a", 5).unwrap();
        let large = ask(&pool, "b", 8, 1);
        let mut small = ask(&pool, "c", 1, 1);
        assert_eq!(granted(&mut small), 0);
        drop(large);
        assert_eq!(granted(&mut small), 1);
        drop((held, small));
        assert!(pool.try_reserve("a", 11).is_none() && pool.try_reserve("a", 10).is_some());
    }

    #[test]
    fn shrinking_a_reservation_serves_those_who_wait() {
        let pool = MemoryPool::new(10);
        let mut held = pool.try_reserve("a", 10).unwrap();
        let mut waiters = ask(&pool, "b", 6, 1);
        held.shrink_to(5);
        assert_eq!(granted(&mut waiters), 0);
        held.shrink_to(4);
        assert_eq!(granted(&mut waiters), 1);
    }
}
