//! The kinds of steps.

pub mod http;
pub mod job;
