//! Reads request bodies, within a bound on how much all of them together can hold.
//!
//! A request needs a slot before its body is read, and keeps it until its work is done. Small and large bodies have
//! separate slots, so that a few slow uploads hold up no ordinary event. Together they hold at most 48 MiB. Parsed JSON
//! is many times larger than its text, so handlers do not keep a parsed body while they wait for anything.

use axum::{
    body::{Body, HttpBody},
    extract::Request,
};
use bytes::Bytes;
use futures::StreamExt;
use http::StatusCode;

use super::ApiError;
use crate::limits::{FairQueue, Permit};

/// The most that a body may declare and still count as small. One that declares no length counts as large.
const SMALL_BYTES: u64 = 16 << 10;
/// 1,024 slots of 16 KiB make 16 MiB.
const SMALL_SLOTS: usize = 1024;
/// 32 slots of at most 1 MiB make 32 MiB.
const LARGE_SLOTS: usize = 32;
/// One namespace may take a quarter of the slots of each size.
const NAMESPACE_SHARES: usize = 4;

/// The slots for request bodies, shared fairly between namespaces.
pub struct BodyReader {
    small: FairQueue,
    large: FairQueue,
}

/// A request's body, with the slot that accounts for it.
pub struct RequestBody {
    pub bytes: Bytes,
    /// Keep this for as long as anything that was made from the body.
    pub slot: Permit,
}

impl BodyReader {
    pub fn new() -> Self {
        let queue = |slots| FairQueue::new(slots / NAMESPACE_SHARES, slots);
        Self { small: queue(SMALL_SLOTS), large: queue(LARGE_SLOTS) }
    }

    /// Reads a whole body. Call it after authentication, so that strangers cannot take slots. The wait for
    /// a slot counts towards the timeout of the whole request.
    pub async fn read(&self, namespace: &str, request: Request, max_bytes: usize) -> Result<RequestBody, ApiError> {
        let body = request.into_body();
        let too_large = || {
            let message = format!("the body is larger than {} KiB, or was cut off", max_bytes >> 10);
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        if body.size_hint().lower() > max_bytes as u64 {
            discard(body, max_bytes).await;
            return Err(too_large());
        }
        let is_small = body.size_hint().upper().is_some_and(|declared| declared <= SMALL_BYTES);
        let queue = if is_small { &self.small } else { &self.large };
        let slot = queue.acquire(namespace).await;
        let bytes = axum::body::to_bytes(body, max_bytes).await.map_err(|_| too_large())?;
        Ok(RequestBody { bytes, slot })
    }
}

/// Reads past `max_bytes` of a body and keeps none of it, so it needs no slot. A client that is hung up on while it is
/// still sending sees a reset instead of the answer.
async fn discard(body: Body, max_bytes: usize) {
    let mut chunks = body.into_data_stream();
    let mut bytes = 0;
    while bytes <= max_bytes
        && let Some(Ok(chunk)) = chunks.next().await
    {
        bytes += chunk.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn large_bodies_are_bounded_for_each_namespace_and_in_all_and_hold_up_no_small_one() {
        let reader = BodyReader::new();
        let read = async |namespace: &str, bytes| {
            let read = reader.read(namespace, Request::new(vec![0; bytes].into()), 1 << 20);
            let read = tokio::time::timeout(std::time::Duration::from_secs(5), read).await;
            read.map_or(Err("it waits"), |read| read.map_err(|_| "it is refused"))
        };
        let mut held = Vec::new();
        for namespace in ["a", "b", "c", "d"] {
            for _ in 0..8 {
                held.push(read(namespace, 1 << 20).await.unwrap());
            }
            assert_eq!(read(namespace, 1 << 20).await.err(), Some("it waits"));
        }
        assert_eq!(read("e", 1 << 20).await.err(), Some("it waits"));
        assert_eq!(read("a", 2 << 20).await.err(), Some("it is refused"));
        assert!(read("a", 100).await.is_ok());
        held.pop();
        assert!(read("e", 1 << 20).await.is_ok());
    }
}
