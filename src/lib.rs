//! A Kubernetes operator for work that must finish, or else stop costing anything and say why.
//!
//! The public surface is [`api`]: the types of the custom resources.
//!
//! Each kind is reconciled by a kube-runtime `Controller`. To see how, read `reconcile` in
//! `controllers/execution/mod.rs`, and then `error_policy` in `runtime/error_policy.rs`.
//!
//! ```text
//! watch ─► kube-runtime ─► reconcile: observe ─► decide ─► write status ─► start effects ─┐
//!            ▲    ▲                              (pure)                                   │
//!            │    └── error_policy: requeue after the backoff that status holds           │
//!            └─────── reconcile_on: a call has ended, or a turn has come ◄────────────────┘
//! ```
//!
//! A module imports only from the modules below it in this list. `tests/architecture.rs` checks that.

#![deny(unsafe_code)]
#![warn(missing_docs)]

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

mod cli;

mod operator;

mod ui;

mod actions;

mod server;

mod view;

mod simulate;

mod controllers;

mod runs;

mod history;

mod runtime;

mod connect;

mod limits;

mod engine;

mod telemetry;

pub mod api;

#[doc(hidden)]
pub use cli::run;
