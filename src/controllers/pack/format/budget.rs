//! How footers are counted against the operator's memory budget.

use super::{EXPANSION, PackIndex};
use crate::limits::{MemoryBudget, Reservation};

const SMALL_FOOTER_BYTES: u64 = 64 << 10;

/// The memory budget, as one namespace's pass or notification uses it.
pub struct FooterBudget<'a> {
    pub memory: &'a MemoryBudget,
    pub namespace: String,
}

impl FooterBudget<'_> {
    /// Responses share this pool, so a huge footer on a slow line counts for no more than half of it.
    pub async fn download(&self, footer_bytes: u64) -> Reservation {
        let pool = &self.memory.large_downloads;
        pool.reserve(&self.namespace, (footer_bytes as usize).min(pool.capacity() / 2)).await
    }

    pub async fn decode(&self, footer_bytes: u64) -> Reservation {
        let is_small = footer_bytes <= SMALL_FOOTER_BYTES;
        let pool = if is_small { &self.memory.small_footers } else { &self.memory.large_footers };
        pool.reserve(&self.namespace, (footer_bytes * EXPANSION) as usize).await
    }
}

impl PackIndex {
    /// Gives back all of a reservation but what the row takes until it is written.
    pub fn keep(&self, mut reservation: Reservation) -> Reservation {
        reservation.shrink_to(self.row_bytes());
        reservation
    }
}
