//! The poll queue: polls start at a bounded rate, namespaces taking turns. Fresh work never enters it.
//!
//! Each poll costs the API server writes, which slow fresh work down. So while there is fresh work, routine polls that
//! have had to queue use only some of the turns.

use std::{
    collections::VecDeque,
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// Routine polls yield all but one of this many turns to fresh work. Last polls and resumes still go first in that one.
const TURNS_PER_ROUTINE_POLL: u32 = 4;

/// Why an object waits in the poll queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PollPurpose {
    /// A poll that would give up. It goes first in its namespace, since it takes load off the queue for good.
    Last,
    /// What blocked the work has changed, so it is likely to go on.
    Resume,
    /// Any other poll. Only these yield to fresh work.
    Routine,
}

/// Limits how many polls start each second, so that stuck work cannot crowd out healthy work.
#[derive(Clone)]
pub struct PollQueue(Option<Arc<PacedPolls>>);

/// The inside of a [`PollQueue`] that has a limit.
struct PacedPolls {
    rate: DefaultDirectRateLimiter,
    queue: Mutex<RoundRobin<oneshot::Sender<()>>>,
    joined: Notify,
    /// Whether fresh work has been reconciled since the last turn.
    saw_fresh_work: AtomicBool,
}

impl PollQueue {
    /// A rate of 0 is no limit.
    pub fn start(per_second: u32) -> Self {
        Self(NonZeroU32::new(per_second).map(|rate| {
            // A small burst makes up for timers that fire late, which would otherwise lower the rate.
            let burst = NonZeroU32::new(per_second.div_ceil(10)).unwrap_or(NonZeroU32::MIN);
            let rate = RateLimiter::direct(Quota::per_second(rate).allow_burst(burst));
            let paced = Arc::new(PacedPolls {
                rate,
                queue: Mutex::new(RoundRobin(VecDeque::new())),
                joined: Notify::new(),
                saw_fresh_work: AtomicBool::new(false),
            });
            tokio::spawn(paced.clone().serve());
            paced
        }))
    }

    /// Has routine polls yield the next turn, unless they have yielded enough in a row.
    pub(super) fn note_fresh_work(&self) {
        self.0.iter().for_each(|paced| paced.saw_fresh_work.store(true, Ordering::Relaxed));
    }

    /// Waits for a turn.
    pub fn turn(&self, namespace: &str, purpose: PollPurpose) -> impl Future<Output = ()> + Send + use<> {
        let wait = self.0.as_ref().and_then(|paced| {
            let mut queue = paced.queue.lock();
            if queue.0.is_empty() && paced.rate.check().is_ok() {
                return None;
            }
            let (grant, wait) = oneshot::channel();
            queue.push(namespace, purpose, grant);
            paced.joined.notify_one();
            Some(wait)
        });
        async {
            if let Some(wait) = wait {
                _ = wait.await;
            }
        }
    }
}

impl PacedPolls {
    async fn serve(self: Arc<Self>) {
        let mut yielded = 0;
        loop {
            self.joined.notified().await;
            while !self.queue.lock().0.is_empty() {
                self.rate.until_ready().await;
                let yields = must_yield(&mut yielded, self.saw_fresh_work.swap(false, Ordering::Relaxed));
                let pop = if yields { RoundRobin::pop_unless_routine } else { RoundRobin::pop };
                let mut queue = self.queue.lock();
                // A waiter that has left does not use up the turn.
                while pop(&mut queue).is_some_and(|grant| grant.send(()).is_err()) {}
            }
        }
    }
}

/// Whether routine polls yield this turn. `yielded` counts the turns that they have yielded in a row.
fn must_yield(yielded: &mut u32, saw_fresh_work: bool) -> bool {
    *yielded = if saw_fresh_work { (*yielded + 1) % TURNS_PER_ROUTINE_POLL } else { 0 };
    *yielded > 0
}

/// The namespaces that have waiters, the next to be served first.
struct RoundRobin<T>(VecDeque<NamespaceWaiters<T>>);

/// The polls of one namespace that wait for a turn, served in the order of these fields.
struct NamespaceWaiters<T> {
    namespace: String,
    last_polls: VecDeque<T>,
    resumes: VecDeque<T>,
    routine_polls: VecDeque<T>,
}

impl<T> RoundRobin<T> {
    fn push(&mut self, namespace: &str, purpose: PollPurpose, waiter: T) {
        let position = self.0.iter().position(|waiters| waiters.namespace == namespace).unwrap_or_else(|| {
            self.0.push_back(NamespaceWaiters {
                namespace: namespace.to_owned(),
                last_polls: VecDeque::new(),
                resumes: VecDeque::new(),
                routine_polls: VecDeque::new(),
            });
            self.0.len() - 1
        });
        let waiters = &mut self.0[position];
        match purpose {
            PollPurpose::Last => waiters.last_polls.push_back(waiter),
            PollPurpose::Resume => waiters.resumes.push_back(waiter),
            PollPurpose::Routine => waiters.routine_polls.push_back(waiter),
        }
    }

    fn pop(&mut self) -> Option<T> {
        let mut waiters = self.0.pop_front()?;
        let next = waiters.pop_unless_routine().or_else(|| waiters.routine_polls.pop_front());
        if !waiters.is_empty() {
            self.0.push_back(waiters);
        }
        next
    }

    /// The namespace keeps its place. Otherwise it might never be at the front when routine polls have their turn.
    fn pop_unless_routine(&mut self) -> Option<T> {
        let next = self.0.iter_mut().find_map(NamespaceWaiters::pop_unless_routine);
        self.0.retain(|waiters| !waiters.is_empty());
        next
    }
}

impl<T> NamespaceWaiters<T> {
    fn pop_unless_routine(&mut self) -> Option<T> {
        self.last_polls.pop_front().or_else(|| self.resumes.pop_front())
    }

    fn is_empty(&self) -> bool {
        self.last_polls.is_empty() && self.resumes.is_empty() && self.routine_polls.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::{PollPurpose::*, *};

    #[test]
    fn namespaces_take_turns_and_routine_polls_go_last_in_each() {
        let mut queue = RoundRobin(VecDeque::new());
        for (namespace, purpose, name) in
            [("a", Routine, "a1"), ("a", Resume, "a2"), ("a", Last, "a3"), ("b", Routine, "b1")]
        {
            queue.push(namespace, purpose, name);
        }
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), ["a3", "b1", "a2", "a1"]);
    }

    #[test]
    fn only_routine_polls_yield_and_they_keep_their_places() {
        let mut queue = RoundRobin(VecDeque::new());
        for (namespace, purpose, name) in
            [("a", Routine, "a1"), ("a", Resume, "a2"), ("b", Routine, "b1"), ("c", Last, "c1")]
        {
            queue.push(namespace, purpose, name);
        }
        assert_eq!(std::iter::from_fn(|| queue.pop_unless_routine()).collect::<Vec<_>>(), ["a2", "c1"]);
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), ["a1", "b1"]);
    }

    #[test]
    fn routine_polls_get_every_fourth_turn_beside_fresh_work_and_every_turn_after_it() {
        let mut yielded = 0;
        let turns = (1..=12).filter(|turn| !must_yield(&mut yielded, *turn <= 10));
        assert_eq!(Vec::from_iter(turns), [4, 8, 11, 12]);
    }
}
