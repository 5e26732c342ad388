//! Reads the body of a request whose sender is not known yet.
//!
//! A signature can be checked only once the whole body is here, so strangers get this far. They must not be able to keep
//! the sender out. So a small body needs no slot, and a large one takes its slot only once that much has really arrived.
//! With 1,024 connections, the small ones hold at most 32 MiB, and so do the large ones.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use futures::StreamExt;
use http::StatusCode;

use super::answer::DeliveryRefusal;
use crate::{
    controllers::webhook::DeliveryResult,
    limits::{FairQueue, Permit},
};

const MAX_BYTES: usize = 1 << 20;
const SMALL_BYTES: usize = 32 << 10;
const LARGE_SLOTS: usize = 32;
const LARGE_SLOTS_PER_NAMESPACE: usize = 8;
/// How long the first [`SMALL_BYTES`] may take, and then the rest. Senders themselves give up after 3 to 30 seconds.
const PATIENCE: Duration = Duration::from_secs(5);

/// The slots for the large bodies of deliveries. The other routes have their own, which strangers cannot take.
pub struct DeliveryBodies(FairQueue);

/// The body of a delivery.
#[derive(Default)]
pub struct DeliveryBody {
    pub bytes: Vec<u8>,
    /// Keep this for as long as anything that was made from the body.
    _slot: Option<Permit>,
}

impl DeliveryBodies {
    pub fn new() -> Self {
        Self(FairQueue::new(LARGE_SLOTS_PER_NAMESPACE, LARGE_SLOTS))
    }

    /// With `is_kept` false, the bytes are only counted. A request that is sure to be refused is read all the same, so
    /// that it meets the same limits as any other, and its client sees the answer instead of a reset.
    pub async fn read(&self, namespace: &str, body: Body, is_kept: bool) -> Result<DeliveryBody, DeliveryRefusal> {
        let is_too_large = body.size_hint().lower() > MAX_BYTES as u64;
        let is_kept = is_kept && !is_too_large;
        let mut upload = BodyUpload { chunks: body.into_data_stream(), count: 0, kept: is_kept.then(Vec::new) };
        let mut slot = None;
        let mut is_whole = upload.read_past(SMALL_BYTES).await;
        if matches!(is_whole, Ok(false)) {
            if is_kept {
                slot = Some(self.0.acquire(namespace).await);
            }
            is_whole = upload.read_past(MAX_BYTES).await;
        }
        if is_too_large || !is_whole? {
            let message = format!("the body is larger than {} MiB", MAX_BYTES >> 20);
            return Err(DeliveryRefusal::new(DeliveryResult::TooLarge, StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(DeliveryBody { bytes: upload.kept.unwrap_or_default(), _slot: slot })
    }
}

/// A body on its way in.
struct BodyUpload {
    chunks: BodyDataStream,
    count: usize,
    kept: Option<Vec<u8>>,
}

impl BodyUpload {
    /// Reads until more than `limit` bytes have come in all, and says whether the body has ended before that.
    async fn read_past(&mut self, limit: usize) -> Result<bool, DeliveryRefusal> {
        let read = async {
            while self.count <= limit {
                let Some(chunk) = self.chunks.next().await else { return Some(true) };
                let chunk = chunk.ok()?;
                self.count += chunk.len();
                self.kept.iter_mut().for_each(|kept| kept.extend_from_slice(&chunk));
            }
            Some(false)
        };
        tokio::time::timeout(PATIENCE, read).await.ok().flatten().ok_or_else(|| {
            let message = "the body came too slowly, or was cut off";
            DeliveryRefusal::new(DeliveryResult::TooSlow, StatusCode::REQUEST_TIMEOUT, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::stream;
    use tokio::time::Instant;

    use super::*;

    /// So many bytes, and then silence.
    fn stalling(bytes: usize) -> Body {
        Body::from_stream(stream::iter([Ok::<_, std::io::Error>(vec![0; bytes])]).chain(stream::pending()))
    }

    async fn outcome(bodies: &DeliveryBodies, body: Body, is_kept: bool) -> Result<usize, u16> {
        let read = bodies.read("shop", body, is_kept).await;
        read.map(|body| body.bytes.len()).map_err(|refusal| refusal.error.status.as_u16())
    }

    #[tokio::test(start_paused = true)]
    async fn the_limits_are_the_same_whether_or_not_a_body_is_kept() {
        let bodies = DeliveryBodies::new();
        for is_kept in [true, false] {
            let kept = if is_kept { MAX_BYTES } else { 0 };
            assert_eq!(outcome(&bodies, vec![0; MAX_BYTES].into(), is_kept).await, Ok(kept));
            assert_eq!(outcome(&bodies, vec![0; MAX_BYTES + 1].into(), is_kept).await, Err(413));
            assert_eq!(outcome(&bodies, stalling(10 * MAX_BYTES), is_kept).await, Err(413));
            let start = Instant::now();
            assert_eq!((outcome(&bodies, stalling(10), is_kept).await, start.elapsed()), (Err(408), PATIENCE));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn slow_clients_hold_up_no_small_body_and_a_large_one_only_by_sending_as_much() {
        let bodies = Arc::new(DeliveryBodies::new());
        let wait_beside = async |stalled_at, bytes| {
            for _ in 0..LARGE_SLOTS_PER_NAMESPACE {
                let bodies = bodies.clone();
                tokio::spawn(async move { outcome(&bodies, stalling(stalled_at), true).await });
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            let start = Instant::now();
            assert_eq!(outcome(&bodies, vec![0; bytes].into(), true).await, Ok(bytes));
            let waited = start.elapsed().as_secs();
            tokio::time::sleep(PATIENCE).await;
            waited
        };
        assert_eq!(wait_beside(SMALL_BYTES, MAX_BYTES).await, 0);
        assert_eq!(wait_beside(MAX_BYTES, SMALL_BYTES).await, 0);
        assert_eq!(wait_beside(MAX_BYTES, MAX_BYTES).await, 4);
    }
}
