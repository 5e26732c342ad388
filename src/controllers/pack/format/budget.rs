//! The 256 MiB that all footers in hand may take together.
//!
//! It is in three parts, so that a large footer on a slow line holds up no small one. A footer that
//! needs more than its part has that part to itself.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{EXPANSION, PackIndex};

const SMALL_FOOTER_BYTES: u64 = 64 << 10;

/// A share of the [`FooterBudget`], which is given back when it is dropped.
pub type Reserved = OwnedSemaphorePermit;

/// Limits the memory that all footers take together while they are downloaded and decoded.
pub struct FooterBudget {
    downloads: FooterBudgetPart,
    small: FooterBudgetPart,
    large: FooterBudgetPart,
}

/// One of the three parts of the [`FooterBudget`], counted in KiB.
struct FooterBudgetPart {
    kib: u32,
    free: Arc<Semaphore>,
}

impl FooterBudgetPart {
    fn of_mib(mib: u32) -> Self {
        Self { kib: mib << 10, free: Arc::new(Semaphore::new((mib << 10) as usize)) }
    }

    async fn reserve(&self, bytes: u64) -> Reserved {
        let kib = u32::try_from(bytes.div_ceil(1024)).unwrap_or(self.kib).min(self.kib);
        self.free.clone().acquire_many_owned(kib).await.expect("it is never closed")
    }
}

impl Default for FooterBudget {
    fn default() -> Self {
        Self {
            downloads: FooterBudgetPart::of_mib(64),
            small: FooterBudgetPart::of_mib(64),
            large: FooterBudgetPart::of_mib(128),
        }
    }
}

impl FooterBudget {
    pub async fn download(&self, footer_bytes: u64) -> Reserved {
        self.downloads.reserve(footer_bytes).await
    }

    pub async fn decode(&self, footer_bytes: u64) -> Reserved {
        let part = if footer_bytes <= SMALL_FOOTER_BYTES { &self.small } else { &self.large };
        part.reserve(footer_bytes * EXPANSION).await
    }
}

impl PackIndex {
    /// Gives back all of a reservation but what the row takes until it is written.
    pub fn keep(&self, mut reserved: Reserved) -> Reserved {
        reserved.split(self.row_bytes().div_ceil(1024)).unwrap_or(reserved)
    }
}
