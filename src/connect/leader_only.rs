//! Keeps a replica that no longer leads from sending anything.
//!
//! A leader may be frozen past its Lease at any point between storing a call and sending it, and wake after its
//! successor has recorded the step. So the Lease is checked at the last point that there is: each write to a socket.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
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
pub struct LeaseGuard(Arc<Mutex<Option<Instant>>>);

/// This process may no longer act, because another one may be leading by now.
#[derive(Debug, thiserror::Error)]
#[error("the Lease has run out")]
pub struct LeaseExpired;

impl LeaseGuard {
    pub fn allow_until(&self, end: Instant) {
        *self.0.lock() = Some(end);
    }

    /// Removes the limit. This is for when the controllers have stopped, and only the routes have yet to end.
    pub fn lift(&self) {
        *self.0.lock() = None;
    }

    pub fn check(&self) -> Result<(), LeaseExpired> {
        let end = *self.0.lock();
        if end.is_some_and(|end| end <= Instant::now()) { Err(LeaseExpired) } else { Ok(()) }
    }
}

/// A TCP connection that refuses writes once the Lease has run out.
pub(super) struct LeaderOnlyStream {
    pub socket: TokioIo<TcpStream>,
    pub lease_guard: LeaseGuard,
}

impl Write for LeaderOnlyStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.lease_guard.check().map_err(io::Error::other)?;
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
        self.socket.connected()
    }
}
