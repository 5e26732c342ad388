//! A place in a queue that is kept between drives, with no task waiting on it.

use std::{
    pin::Pin,
    task::{Context, Waker},
};

use futures::future::{BoxFuture, MaybeDone, maybe_done};

/// Dropping a ticket gives up the place, or what it was granted.
pub struct Waiter<T>(MaybeDone<BoxFuture<'static, T>>);

impl<T> Waiter<T> {
    pub fn new(grant: impl Future<Output = T> + Send + 'static) -> Self {
        // Tokio may otherwise report a free permit as pending, to make a busy task yield.
        Self(maybe_done(Box::pin(tokio::task::coop::unconstrained(grant))))
    }

    /// Whether it has been granted. If not, `waker` is woken when it is.
    pub fn is_granted(&mut self, waker: &Waker) -> bool {
        Pin::new(&mut self.0).poll(&mut Context::from_waker(waker)).is_ready()
    }

    /// The same, giving what was granted.
    pub fn grant(&mut self, waker: &Waker) -> Option<&mut T> {
        self.is_granted(waker);
        Pin::new(&mut self.0).output_mut()
    }

    pub fn into_grant(mut self) -> Option<T> {
        Pin::new(&mut self.0).take_output()
    }
}

/// A ticket for one of two queues, which moves to the other when its holder comes to belong there.
pub struct QueueSlot<T>(Option<(Waiter<T>, bool)>);

impl<T> Default for QueueSlot<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> QueueSlot<T> {
    pub fn is_granted<F>(&mut self, queue: bool, waker: &Waker, join: impl FnOnce() -> F) -> bool
    where
        F: Future<Output = T> + Send + 'static,
    {
        let held =
            self.0.take().and_then(|(mut ticket, held)| (held == queue || ticket.is_granted(waker)).then_some(ticket));
        self.0.insert((held.unwrap_or_else(|| Waiter::new(join())), queue)).0.is_granted(waker)
    }
}
