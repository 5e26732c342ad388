//! Keeps a replica that no longer leads from sending anything.
//!
//! A leader may be frozen past its Lease at any point between storing a call and sending it, and wake after its
//! successor has recorded the step. So the Lease is checked at the last point that there is: each write to a socket.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use parking_lot::Mutex;
use tokio::{net::TcpStream, time::Instant};

/// Says until when this process may act. Until it has taken a Lease, and if it needs none, there is no limit.
#[derive(Clone, Default)]
pub struct LeaseGuard(Arc<Mutex<LeaseTerm>>);

/// When the Lease runs out, and the connections that wait for it to be renewed.
#[derive(Default)]
struct LeaseTerm {
    end: Option<Instant>,
    /// How long it had run out before each renewal so far, in all.
    lapsed_before: Duration,
    writers: Vec<Waker>,
}

/// This process may not act, because another one may be leading by now.
#[derive(Debug, thiserror::Error)]
#[error("the Lease has run out")]
pub struct LeaseExpired;

impl LeaseTerm {
    fn time_lapsed(&self) -> Duration {
        self.lapsed_before + self.end.map_or(Duration::ZERO, |end| end.elapsed())
    }

    fn has_ended(&self) -> bool {
        self.end.is_some_and(|end| end <= Instant::now())
    }
}

impl LeaseGuard {
    pub fn allow_until(&self, end: Instant) {
        let mut term = self.0.lock();
        term.lapsed_before = term.time_lapsed();
        term.end = Some(end);
        term.writers.drain(..).for_each(Waker::wake);
    }

    /// Removes the limit. This is for when the controllers have stopped, and only the routes have yet to end. A
    /// Lease that has run out stays so, or the calls that it holds back could still go out.
    pub fn lift(&self) {
        self.0.lock().end.take_if(|end| *end > Instant::now());
    }

    /// For how long this process has been held back so far, in all.
    pub fn time_lapsed(&self) -> Duration {
        self.0.lock().time_lapsed()
    }

    pub fn check(&self) -> Result<(), LeaseExpired> {
        if self.0.lock().has_ended() { Err(LeaseExpired) } else { Ok(()) }
    }

    fn poll_allowed(&self, context: &Context) -> Poll<()> {
        let mut term = self.0.lock();
        if !term.has_ended() {
            return Poll::Ready(());
        }
        term.writers.push(context.waker().clone());
        Poll::Pending
    }
}

/// A TCP connection that holds back its writes while the Lease has run out. They go on if the same Lease is renewed, since
/// nobody else has led in between. If another replica has taken it, this process ends.
pub(super) struct LeaderOnlyStream {
    pub socket: TokioIo<TcpStream>,
    pub lease_guard: LeaseGuard,
    /// Whether a proxy reads the requests, which must then name their whole URL.
    pub ends_at_proxy: bool,
    pub opened_at: OpenedAt,
}

/// When a connection was opened. hyper hands this back with an error, which shows whether the connection was reused.
#[derive(Clone, Copy)]
pub(super) struct OpenedAt(pub std::time::Instant);

impl Write for LeaderOnlyStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.lease_guard.poll_allowed(context));
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl Read for LeaderOnlyStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl Connection for LeaderOnlyStream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.ends_at_proxy).extra(self.opened_at)
    }
}
