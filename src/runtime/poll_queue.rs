//! The poll queue: polls start at a bounded rate, namespaces taking turns. Fresh work never enters it.

use std::{collections::VecDeque, num::NonZeroU32, sync::Arc};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// Limits how many polls start each second, so that stuck work cannot crowd out healthy work.
#[derive(Clone)]
pub struct PollQueue(Option<Arc<PacedPolls>>);

/// The inside of a [`PollQueue`] that has a limit.
struct PacedPolls {
    rate: DefaultDirectRateLimiter,
    queue: Mutex<RoundRobin<oneshot::Sender<()>>>,
    joined: Notify,
}

impl PollQueue {
    /// A rate of 0 is no limit.
    pub fn start(per_second: u32) -> Self {
        Self(NonZeroU32::new(per_second).map(|rate| {
            // A small burst makes up for timers that fire late, which would otherwise lower the rate.
            let burst = NonZeroU32::new(per_second.div_ceil(10)).unwrap_or(NonZeroU32::MIN);
            let rate = RateLimiter::direct(Quota::per_second(rate).allow_burst(burst));
            let paced =
                Arc::new(PacedPolls { rate, queue: Mutex::new(RoundRobin(VecDeque::new())), joined: Notify::new() });
            tokio::spawn(paced.clone().serve());
            paced
        }))
    }

    /// Waits for a turn. `is_last` marks a poll that would give up: it goes first in its namespace,
    /// since it takes load off the queue for good.
    pub fn turn(&self, namespace: &str, is_last: bool) -> impl Future<Output = ()> + Send + use<> {
        let wait = self.0.as_ref().and_then(|paced| {
            let mut queue = paced.queue.lock();
            if queue.0.is_empty() && paced.rate.check().is_ok() {
                return None;
            }
            let (grant, wait) = oneshot::channel();
            queue.push(namespace, is_last, grant);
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
        loop {
            self.joined.notified().await;
            while !self.queue.lock().0.is_empty() {
                self.rate.until_ready().await;
                let mut queue = self.queue.lock();
                // A waiter that has left does not use up the turn.
                while queue.pop().is_some_and(|grant| grant.send(()).is_err()) {}
            }
        }
    }
}

/// The namespaces that have waiters, the next to be served first.
struct RoundRobin<T>(VecDeque<NamespaceWaiters<T>>);

/// The polls of one namespace that wait for a turn.
struct NamespaceWaiters<T> {
    namespace: String,
    last_polls: VecDeque<T>,
    others: VecDeque<T>,
}

impl<T> RoundRobin<T> {
    fn push(&mut self, namespace: &str, is_last: bool, waiter: T) {
        let position = self.0.iter().position(|waiters| waiters.namespace == namespace).unwrap_or_else(|| {
            self.0.push_back(NamespaceWaiters {
                namespace: namespace.to_owned(),
                last_polls: VecDeque::new(),
                others: VecDeque::new(),
            });
            self.0.len() - 1
        });
        let waiters = &mut self.0[position];
        if is_last { &mut waiters.last_polls } else { &mut waiters.others }.push_back(waiter);
    }

    fn pop(&mut self) -> Option<T> {
        let mut waiters = self.0.pop_front()?;
        let next = waiters.last_polls.pop_front().or_else(|| waiters.others.pop_front());
        if !waiters.last_polls.is_empty() || !waiters.others.is_empty() {
            self.0.push_back(waiters);
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_take_turns_and_last_polls_go_first_in_each() {
        let mut queue = RoundRobin(VecDeque::new());
        for (namespace, is_last, name) in
            [("a", false, "a1"), ("a", false, "a2"), ("a", true, "a3"), ("b", false, "b1")]
        {
            queue.push(namespace, is_last, name);
        }
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), ["a3", "b1", "a1", "a2"]);
    }
}
