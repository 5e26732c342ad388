//! Limits on concurrency and on rates, and the queues in front of them.

pub mod breaker;
pub mod bulkhead;
mod fair_queue;
pub mod rate;
mod waiter;

pub use self::{
    bulkhead::BulkheadPermit,
    fair_queue::{FairQueue, Permit},
    waiter::{QueueSlot, Waiter},
};
