//! Bounds what a server may send in answer to one request.
//!
//! The PostgreSQL client holds a whole row in memory before it hands that over, and one row can take a gigabyte.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

/// Counts the bytes that one connection has read since it last wrote. Its clones share the count.
#[derive(Clone)]
pub struct AnswerMeter {
    limit: usize,
    read: Arc<AtomicUsize>,
}

/// A connection that fails once its meter has passed the limit.
pub(super) struct MeteredStream {
    pub socket: TcpStream,
    pub meter: AnswerMeter,
}

impl AnswerMeter {
    pub fn new(limit: usize) -> Self {
        Self { limit, read: Arc::default() }
    }

    pub fn is_exceeded(&self) -> bool {
        self.read.load(Ordering::Relaxed) > self.limit
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.meter.is_exceeded() {
            return Poll::Ready(Err(io::Error::other("the answer is too large")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.meter.read.fetch_add(buffer.filled().len() - before, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !self.meter.is_exceeded() {
            self.meter.read.store(0, Ordering::Relaxed);
        }
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
