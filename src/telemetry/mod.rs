//! What the operator tells of itself: logs and metrics.

mod in_flight;
pub mod logs;
mod metrics;

pub use metrics::{Counted, KindMetrics, Metrics};
