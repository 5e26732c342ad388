//! What the shared code needs to know about each of our custom resources.

use std::fmt::Debug;

use kube::{Resource, core::NamespaceResourceScope};
use serde::{Serialize, de::DeserializeOwned};

use crate::api::{BackoffConfig, CommonStatus};

/// One of our custom resources.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    type Status: Clone + Serialize + PartialEq + Send + Sync;

    fn status(&self) -> Option<&Self::Status>;

    fn status_mut(&mut self) -> &mut Option<Self::Status>;

    /// Its budget and conditions, if it is of a kind that is polled.
    fn common_status(&self) -> Option<&CommonStatus> {
        None
    }

    /// Its backoff and give-up settings, given those of its controller.
    fn backoff_config(&self, defaults: BackoffConfig) -> BackoffConfig {
        defaults
    }

    /// The labels under which `redrive_objects` counts it, once it has a phase.
    fn phase_and_reason(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// Whether it may well stay as it is for a long time, so that it is worth keeping in a compact form.
    fn is_at_rest(&self) -> bool {
        false
    }

    /// Whether it has ended and its status is up to date, so that a reconcile would find nothing to do.
    fn is_final(&self) -> bool {
        false
    }

    /// Whether it is tombstoned and waits for nothing but a change to itself, so that it needs no reconcile until then.
    fn is_dormant(&self) -> bool {
        false
    }
}
