//! A place in a queue that is kept between reconciles, with no task waiting on it.

use std::{
    pin::Pin,
    task::{Context, Waker},
};

use futures::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;

/// A future that waits in some queue, and is polled by each reconcile instead of by a task. Dropping it gives up the
/// place in the queue, or what it was granted.
pub struct Waiter<T>(
    // The mutex is never locked. It only makes the future `Sync`, so that a reconcile can hold it across an await.
    Mutex<MaybeDone<BoxFuture<'static, T>>>,
);

impl<T> Waiter<T> {
    pub fn new(grant: impl Future<Output = T> + Send + 'static) -> Self {
        // Tokio may otherwise report a free permit as pending, to make a busy task yield.
        Self(Mutex::new(maybe_done(Box::pin(tokio::task::coop::unconstrained(grant)))))
    }

    /// Whether it has been granted. If not, `waker` is woken when it is.
    pub fn is_granted(&mut self, waker: &Waker) -> bool {
        Pin::new(self.0.get_mut()).poll(&mut Context::from_waker(waker)).is_ready()
    }

    /// Like [`Self::is_granted`], but returns what was granted.
    pub fn grant(&mut self, waker: &Waker) -> Option<&mut T> {
        self.is_granted(waker);
        Pin::new(self.0.get_mut()).output_mut()
    }

    pub fn into_grant(mut self) -> Option<T> {
        Pin::new(self.0.get_mut()).take_output()
    }
}

/// A [`Waiter`] in one of two queues. It moves to the other queue when its holder comes to belong there.
pub struct QueueSlot<T>(Option<(Waiter<T>, bool)>);

impl<T> Default for QueueSlot<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> QueueSlot<T> {
    /// `queue` says which of the two the holder belongs in now, and `join` joins that one.
    pub fn is_granted<F>(&mut self, queue: bool, waker: &Waker, join: impl FnOnce() -> F) -> bool
    where
        F: Future<Output = T> + Send + 'static,
    {
        let held =
            self.0.take().and_then(|(mut waiter, held)| (held == queue || waiter.is_granted(waker)).then_some(waiter));
        self.0.insert((held.unwrap_or_else(|| Waiter::new(join())), queue)).0.is_granted(waker)
    }
}
