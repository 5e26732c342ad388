//! Reads and decompresses a response's body within the memory budget, and within the time that its call has left.

use std::{
    convert::Infallible,
    future::{poll_fn, ready},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower::{BoxError, ServiceExt, service_fn};
use tower_http::decompression::Decompression;

use crate::{
    connect::LeaseGuard,
    engine::sizes::{KIB, RESPONSE_BYTES},
    limits::{MemoryBudget, Reservation},
};

/// A body up to this size takes less than its connection's buffer does, and never waits for memory.
const UNCOUNTED_BYTES: usize = 16 * KIB;
const SMALL_DOWNLOAD_BYTES: usize = 256 * KIB;
/// The most that a brotli decoder holds besides its output. That of gzip holds less than a connection's buffer.
const BROTLI_WINDOW_BYTES: usize = 16 * KIB * KIB;
/// The content codings that have been registered for compression. Some servers put other words in that header, such as
/// `none` or `utf-8`, and those change nothing.
const CODINGS: [&str; 7] = ["gzip", "x-gzip", "deflate", "br", "zstd", "compress", "x-compress"];
/// No server gives up on a client sooner than this.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(1);

/// When a call times out. Time that the call loses through the operator is added to it: waiting for memory, and waiting
/// for the Lease to be renewed.
pub struct CallDeadline {
    at: Instant,
    lease_guard: LeaseGuard,
    /// How much of the time without a Lease has been made up for, or was before the call.
    lapse_counted: Duration,
    memory_waits: MemoryWaits,
}

/// The time that one call has spent waiting for memory. Its clones share the count.
#[derive(Clone, Default)]
pub struct MemoryWaits(Arc<Mutex<MemoryWaitTotal>>);

/// The waits that have ended, and whether another is under way.
#[derive(Clone, Copy, Default)]
struct MemoryWaitTotal {
    ended: Duration,
    is_waiting: bool,
}

/// Why a body was not read to its end.
pub enum DownloadError {
    TimedOut,
    TooLarge,
    Transport(hyper::Error),
    /// It cannot be decoded by its `Content-Encoding`, for this reason.
    Undecodable(String),
    /// The connection failed after the endpoint had been kept waiting for the operator's memory.
    KeptWaiting,
}

/// A body, which holds its share of the memory budget for as long as any copy of it exists.
struct Download {
    bytes: Vec<u8>,
    reservation: Option<Reservation>,
}

impl AsRef<[u8]> for Download {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl MemoryWaits {
    /// Waits for a reservation. The call's deadline stands still meanwhile.
    pub async fn count<T>(&self, reserve: impl Future<Output = T>) -> T {
        let start = Instant::now();
        self.0.lock().is_waiting = true;
        let reservation = reserve.await;
        let mut total = self.0.lock();
        *total = MemoryWaitTotal { ended: total.ended + start.elapsed(), is_waiting: false };
        reservation
    }

    /// Whether they were long enough for the server to have given up.
    pub fn were_noticeable(&self) -> bool {
        self.0.lock().ended > NOTICEABLE_WAIT
    }
}

impl CallDeadline {
    pub fn after(timeout: Duration, lease_guard: LeaseGuard) -> Self {
        let lapse_counted = lease_guard.time_lapsed();
        Self { at: Instant::now() + timeout, lease_guard, lapse_counted, memory_waits: MemoryWaits::default() }
    }

    /// For work that waits for memory inside [`Self::limit`].
    pub fn memory_waits(&self) -> MemoryWaits {
        self.memory_waits.clone()
    }

    /// Returns `None` if the deadline passes first.
    pub async fn limit<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let mut timer = pin!(sleep_until(self.at));
            let in_time = poll_fn(|context| {
                if let Poll::Ready(result) = work.as_mut().poll(context) {
                    return Poll::Ready(Some(result));
                }
                // A wait for memory can end only while `work` is polled, so this is looked at again then.
                let waits = *self.memory_waits.0.lock();
                if waits.is_waiting {
                    return Poll::Pending;
                }
                if timer.deadline() != self.at + waits.ended {
                    timer.as_mut().reset(self.at + waits.ended);
                }
                timer.as_mut().poll(context).map(|()| None)
            });
            if let Some(result) = in_time.await {
                return Some(result);
            }
            let lapsed = self.lease_guard.time_lapsed();
            if lapsed <= self.lapse_counted {
                return None;
            }
            self.at += (lapsed - self.lapse_counted).max(NOTICEABLE_WAIT);
            self.lapse_counted = lapsed;
        }
    }

    /// Whose fault it is that the connection has failed.
    fn blame(&self, error: BoxError) -> DownloadError {
        match error.downcast() {
            Ok(_) if self.memory_waits.were_noticeable() => DownloadError::KeptWaiting,
            Ok(error) => DownloadError::Transport(*error),
            Err(error) => DownloadError::Undecodable(error.to_string()),
        }
    }
}

/// The limit on a response's size applies to what it decompresses to, and reading stops as soon as that is passed.
pub async fn download(
    headers: &HeaderMap,
    body: Incoming,
    memory: &MemoryBudget,
    namespace: &str,
    deadline: &mut CallDeadline,
) -> Result<Bytes, DownloadError> {
    let values = headers.get_all(header::CONTENT_ENCODING).iter();
    let words = values.flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let known =
        |word: &[u8]| CODINGS.into_iter().find(|coding| word.trim_ascii().eq_ignore_ascii_case(coding.as_bytes()));
    let coding = match words.filter_map(known).collect::<Vec<_>>()[..] {
        [] => return read(body.map_err(BoxError::from), None, memory, namespace, deadline).await,
        ["gzip" | "x-gzip"] => "gzip",
        [coding @ ("deflate" | "br")] => coding,
        _ => {
            let problem = "it must be just one of gzip, deflate and br; ask for that in an Accept-Encoding header";
            return Err(DownloadError::Undecodable(problem.to_owned()));
        }
    };
    Box::pin(decompress(coding, body, memory, namespace, deadline)).await
}

async fn decompress(
    coding: &'static str,
    body: Incoming,
    memory: &MemoryBudget,
    namespace: &str,
    deadline: &mut CallDeadline,
) -> Result<Bytes, DownloadError> {
    let mut chunks = body.into_data_stream();
    // The answer to a HEAD, or a 304, names an encoding and has no body.
    let Some(first) = deadline.limit(chunks.next()).await.ok_or(DownloadError::TimedOut)? else {
        return Ok(Bytes::new());
    };
    // A few bytes can fill a brotli decoder's whole window before it gives any output.
    let reserve = || memory.large_downloads.reserve(namespace, BROTLI_WINDOW_BYTES + RESPONSE_BYTES);
    let reservation = if coding == "br" { Some(deadline.memory_waits.count(reserve()).await) } else { None };
    let frames = stream::iter([first]).chain(chunks).flat_map(|chunk| stream::iter(with_last_byte_apart(chunk)));
    let response = Response::builder().header(header::CONTENT_ENCODING, coding).body(StreamBody::new(frames));
    let mut response = response.ok();
    let answer = service_fn(|_| ready(Ok::<_, Infallible>(response.take().expect("it is valid, and taken once"))));
    let Ok(decoded) = Decompression::new(answer).oneshot(Request::new(())).await;
    read(decoded.into_body(), reservation, memory, namespace, deadline).await
}

/// The decoder stops at the end of the first compressed stream. It reports what follows in a later frame as an error, but
/// would silently drop what follows in the same one.
fn with_last_byte_apart(chunk: hyper::Result<Bytes>) -> Vec<hyper::Result<Frame<Bytes>>> {
    match chunk {
        Ok(mut last) => {
            let parts = [last.split_to(last.len().saturating_sub(1)), last];
            parts.into_iter().filter(|part| !part.is_empty()).map(|part| Ok(Frame::data(part))).collect()
        }
        Err(error) => vec![Err(error)],
    }
}

/// Memory is reserved only once the body is arriving, so an endpoint that is slow to begin holds none. If the length is
/// unknown it is reserved in two steps, so that a small body does not hold enough for the largest.
/// `reservation` is one that has been made already, and is enough for any body.
pub async fn read(
    body: impl Body<Data = Bytes, Error = BoxError>,
    reservation: Option<Reservation>,
    memory: &MemoryBudget,
    namespace: &str,
    deadline: &mut CallDeadline,
) -> Result<Bytes, DownloadError> {
    let announced = body.size_hint().exact().map(|length| length.min(RESPONSE_BYTES as u64) as usize);
    let mut body = pin!(body);
    let mut allowed = if reservation.is_some() { RESPONSE_BYTES } else { UNCOUNTED_BYTES };
    let mut download = Download { bytes: Vec::new(), reservation };
    while let Some(frame) = deadline.limit(body.frame()).await.ok_or(DownloadError::TimedOut)? {
        let Ok(data) = frame.map_err(|error| deadline.blame(error))?.into_data() else { continue };
        let needed = download.bytes.len() + data.len();
        if needed > RESPONSE_BYTES {
            return Err(DownloadError::TooLarge);
        }
        if needed > allowed {
            let is_small = announced.unwrap_or(needed) <= SMALL_DOWNLOAD_BYTES;
            let pool = if is_small { &memory.small_downloads } else { &memory.large_downloads };
            allowed = announced.unwrap_or(if is_small { SMALL_DOWNLOAD_BYTES } else { RESPONSE_BYTES }).max(needed);
            download.reservation = Some(deadline.memory_waits.count(pool.reserve(namespace, allowed)).await);
            download.bytes.reserve_exact(allowed - download.bytes.len());
        }
        download.bytes.extend_from_slice(&data);
    }
    download.bytes.shrink_to_fit();
    download.reservation.iter_mut().for_each(|reservation| reservation.shrink_to(download.bytes.len()));
    Ok(Bytes::from_owner(download))
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_for_memory_does_not_count_against_a_timeout() {
        let (seconds, start) = (Duration::from_secs, Instant::now());
        let mut deadline = CallDeadline::after(seconds(10), LeaseGuard::default());
        let waits = deadline.memory_waits();
        let work = async {
            sleep(seconds(4)).await;
            waits.count(sleep(seconds(100))).await;
            std::future::pending::<()>().await;
        };
        assert_eq!((deadline.limit(work).await, start.elapsed().as_secs()), (None, 110));
    }

    #[tokio::test(start_paused = true)]
    async fn time_without_the_lease_does_not_count_against_a_timeout() {
        let seconds = Duration::from_secs;
        let start = Instant::now();
        let lease_guard = LeaseGuard::default();
        lease_guard.allow_until(start + seconds(4));
        let mut deadline = CallDeadline::after(seconds(10), lease_guard.clone());
        let renew = async {
            sleep(seconds(34)).await;
            lease_guard.allow_until(start + seconds(1000));
        };
        let (answer, ()) = tokio::join!(deadline.limit(std::future::pending::<()>()), renew);
        assert_eq!((answer, start.elapsed().as_secs()), (None, 40));
    }
}
