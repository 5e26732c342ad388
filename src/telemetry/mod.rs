//! How the operator reports on itself: structured logs, Prometheus metrics and OpenTelemetry traces.

mod in_flight;
pub mod logs;
mod metrics;
#[cfg(target_os = "linux")]
mod process;
pub mod traces;

pub use metrics::{Histograms, KindMetrics, Metrics, ObjectCountGuard, durations};
pub use traces::Span;
