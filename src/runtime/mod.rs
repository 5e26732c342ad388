//! What the controllers share on top of kube-runtime: the cache, fairness between namespaces, the status writer, the
//! error policy, the poll queue, healing, leader election, Secrets and Events.
//!
//! A controller has a [`Reconciler`], which builds its kube-runtime `Controller`. Its `reconcile` function begins by
//! asking that for a [`Reconciliation`], and [`error_policy`] sets the backoff when it ends.

mod append;
mod cache;
pub mod client;
mod error_policy;
mod events;
mod healer;
mod healing;
mod index;
mod kind;
mod lease;
mod lists;
mod pod_log;
mod poll_queue;
mod reconciler;
mod reconciliation;
mod secrets;
mod shutdown;
mod status;
mod stored;
mod watch;

use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;

pub use self::{
    append::{AppendError, Appended, CheckedEvent, append, check_room, forward_events, recipient},
    cache::Attachment,
    error_policy::{ReconcileError, catch_panic, error_policy},
    healer::{Healer, QuotaCount, Remedy},
    healing::{HealingWaits, Mendable},
    index::{IndexGuard, WatchIndex},
    kind::Kind,
    lease::{Lease, LeaseError},
    lists::ListsUnderWay,
    pod_log::{LogError, PodLog},
    poll_queue::{PollPurpose, PollQueue},
    reconciler::{ControllerState, Reconciler},
    reconciliation::Reconciliation,
    secrets::{Secret, SecretError},
    shutdown::{Shutdown, WorkGuard},
    stored::{Stored, Unopened},
    watch::{WatchTask, scoped, try_watch, watch},
};
use crate::{connect::LeaseGuard, limits::MemoryBudget};

/// The name under which the API server records what the operator has written.
pub const FIELD_MANAGER: &str = "redrive";

/// The command that installs or upgrades the CRDs.
pub const INSTALL_CRDS: &str = "redrive crds | kubectl apply --server-side --force-conflicts -f -";

/// The reason of an object, of any kind, that cannot be read as that kind.
pub const UNDECODABLE: &str = "Undecodable";

/// This process's connection to the cluster, with what all its controllers must share.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Reaches the same API server with no credentials, for requests that bring their own.
    pub anonymous_client: Client,
    pub lease_guard: LeaseGuard,
    pub memory: Arc<MemoryBudget>,
    pub poll_queue: PollQueue,
    pub healer: Arc<Healer>,
    pub lists: ListsUnderWay,
    pub shutdown: Shutdown,
    /// This process's name, in Events.
    pub identity: String,
}

/// The time, to the millisecond that status keeps.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
