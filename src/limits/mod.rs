//! Limits on concurrency and on rates, and the queues in front of them.

pub mod breaker;
pub mod bulkhead;
mod fair_queue;
pub mod rate;
mod waiter;

pub use self::{
    bulkhead::Permit,
    fair_queue::{Share, Shares},
    waiter::{Place, Ticket},
};
