//! What the controllers share: the loop, the status writer, the poll lane and the API client.

mod append;
mod cache;
pub mod client;
mod controller;
mod events;
mod index;
mod lease;
mod poll_queue;
mod reconciliation;
mod secrets;
mod shutdown;
mod status;
mod stored;

use std::fmt::Debug;

use futures::{Stream, StreamExt, future};
use jiff::Timestamp;
use kube::{
    Api, Client, Resource,
    core::NamespaceResourceScope,
    runtime::{WatchStreamExt, watcher},
};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    append::{AppendError, append},
    cache::Attachment,
    controller::{Controller, Driver},
    events::Severity,
    index::{IndexGuard, WatchIndex},
    lease::{Lease, LeaseError, LeaseGuard},
    poll_queue::PollQueue,
    reconciliation::Drive,
    secrets::{Secret, SecretError},
    shutdown::{Shutdown, Work},
    status::WriteError,
};
use crate::api::CommonStatus;

/// The name under which the API server records what the operator has written.
pub const FIELD_MANAGER: &str = "redrive";

/// The command that installs or upgrades the CRDs.
pub const INSTALL_CRDS: &str = "redrive crds | kubectl apply --server-side --force-conflicts -f -";

/// The reason of an object, of any kind, that cannot be read as that kind.
pub const UNDECODABLE: &str = "Undecodable";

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
    fn standing(&self) -> Option<&CommonStatus> {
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
    pub lease_guard: LeaseGuard,
    pub poll_queue: PollQueue,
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

/// The events of a watch that never ends: it logs a failure, and tries again.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> + Send
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let warn = |error: &watcher::Error| tracing::warn!(kind = %K::kind(&()), %error, "the watch failed; trying again");
    watcher::watcher(api, config).default_backoff().filter_map(move |event| future::ready(event.inspect_err(warn).ok()))
}

/// The time, to the millisecond that status keeps.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
