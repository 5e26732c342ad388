//! Bounds the error responses on an HTTP/1 connection.
//!
//! The ClickHouse client reads an error to its end however long it is, and lets nobody wrap its responses. So the limit
//! is on the connection beneath it. When that fails, the client still reports the error's code or its status.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// An error from ClickHouse has a few hundred bytes, and one from a proxy is a small web page.
const MAX_ERROR_BYTES: usize = 256 << 10;

/// A connection that fails once a response has passed the limit, unless its head says that it is a success.
pub(super) struct BoundedErrors<S> {
    socket: TokioIo<S>,
    response: ResponseSoFar,
}

/// What has been read since the last request was written.
pub(crate) enum ResponseSoFar {
    Head(Vec<u8>),
    Success,
    Failure { bytes: usize },
}

impl ResponseSoFar {
    pub(crate) fn add(&mut self, more: &[u8]) {
        match self {
            Self::Success => {}
            Self::Failure { bytes } => *bytes += more.len(),
            Self::Head(read) => {
                let searched = read.len().saturating_sub(3);
                read.extend_from_slice(more);
                match memmem::find(&read[searched..], b"\r\n\r\n") {
                    Some(end) if is_success(&read[..searched + end]) => *self = Self::Success,
                    None if read.len() <= MAX_ERROR_BYTES => {}
                    _ => *self = Self::Failure { bytes: read.len() },
                }
            }
        }
    }

    fn is_too_long(&self) -> bool {
        matches!(self, Self::Failure { bytes } if *bytes > MAX_ERROR_BYTES)
    }
}

/// The same test as the client's own, which decides whether it streams the body or collects it.
fn is_success(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head).to_ascii_lowercase();
    head.split_ascii_whitespace().nth(1) == Some("200") && !head.contains("\nx-clickhouse-exception-code:")
}

impl<S> BoundedErrors<S> {
    pub fn around(socket: S) -> TokioIo<Self> {
        TokioIo::new(Self { socket: TokioIo::new(socket), response: ResponseSoFar::Head(Vec::new()) })
    }
}

impl<S: hyper::rt::Read + Unpin> AsyncRead for BoundedErrors<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.response.is_too_long() {
            return Poll::Ready(Err(io::Error::other("the error is too long")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.response.add(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: hyper::rt::Write + Unpin> AsyncWrite for BoundedErrors<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write(context, bytes));
        self.response = ResponseSoFar::Head(Vec::new());
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl<S: Connection> Connection for BoundedErrors<S> {
    fn connected(&self) -> Connected {
        self.socket.inner().connected()
    }
}
