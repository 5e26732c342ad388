//! What the controllers share: the loop, the status writer, the poll lane and the API client.

mod append;
mod cache;
pub mod client;
mod controller;
mod drive;
mod events;
mod index;
mod lane;
mod lease;
mod redact;
mod runs;
mod secrets;
mod shares;
mod shutdown;
mod status;
mod stored;
mod ticket;

use std::fmt::Debug;

use jiff::Timestamp;
use kube::{Api, Client, Resource, core::NamespaceResourceScope};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    append::{AppendError, append},
    cache::Attachment,
    controller::{Controller, Driver},
    drive::Drive,
    events::Severity,
    index::{Entry, Index},
    lane::PollLane,
    lease::{Lease, LeaseError, Tenure},
    redact::Redactor,
    runs::{Run, Runs, Starter},
    secrets::{Secret, SecretError},
    shares::{Share, Shares},
    shutdown::{Shutdown, Work},
    status::WriteError,
    ticket::Ticket,
};
use crate::api::Standing;

/// The name under which the API server records what the operator has written.
pub const FIELD_MANAGER: &str = "redrive";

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
    fn standing(&self) -> Option<&Standing> {
        None
    }

    /// Its phase and reason, once it has a phase.
    fn census(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// Whether it may well stay as it is for long.
    fn is_at_rest(&self) -> bool {
        false
    }

    /// Whether it has ended, and its status is up to date.
    fn is_final(&self) -> bool {
        false
    }
}

/// The cluster, as one operator process holds it.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub lane: PollLane,
    pub shutdown: Shutdown,
    /// This process's name, in Events.
    pub identity: String,
}

/// The objects of one namespace, or of all.
pub fn scoped<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    namespace.map_or_else(|| Api::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace))
}

/// The time, to the millisecond that status keeps.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
