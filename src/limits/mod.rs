//! Limits on concurrency, rates and memory, and the queues in front of them.

pub mod breaker;
pub mod bulkhead;
mod fair_queue;
mod memory;
pub mod rate;
mod waiter;

pub use self::{
    bulkhead::BulkheadPermit,
    fair_queue::{FairQueue, Permit},
    memory::{MemoryBudget, MemoryPool, Reservation},
    waiter::{QueueSlot, Waiter},
};
