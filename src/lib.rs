//! A Kubernetes operator for work that must finish, or else stop costing anything and say why.
//!
//! The public surface is [`api`]: the types of the custom resources.
//!
//! ```text
//! watch ─► cluster::controller ─► observe ─► decide ─► write status ─► act ─┐
//!               ▲     ▲                      (pure)                         │
//!               │     └── error policy: the wait stored in the budget       │
//!               └──────── a wake: a call ended, a turn came ◄───────────────┘
//! ```
//!
//! Imports point down the list of modules below. Those in one group do not import each other.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod cli;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

mod operator;

mod ingress;

mod execution;
mod pack;
mod schedule;

mod policy;

mod cluster;

mod net;
mod telemetry;
mod workflow;

pub mod api;

#[doc(hidden)]
pub use cli::run;
