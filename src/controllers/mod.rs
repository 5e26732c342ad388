//! One kube-runtime controller for each kind. Each module has a `reconcile` function, and the effects that it starts.

pub mod execution;
pub mod pack;
pub mod policy;
pub mod template;
pub mod webhook;
