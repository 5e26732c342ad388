//! Deletes an Execution whose `ttl` has passed, once nothing needs it any more.

use jiff::Timestamp;
use kube::ResourceExt;

use super::{ExecutionContext, ExecutionState};
use crate::{
    api::{BackoffConfig, Execution},
    runs::RunStarter,
    runtime::{Reconciliation, Stored},
};

impl ExecutionContext {
    /// Returns the time to try again, unless something else will wake the Execution. `cached` is the watch's version.
    pub(super) async fn delete_if_expired(
        &self,
        current: &Reconciliation<'_, Execution>,
        state: &mut ExecutionState,
        cached: &Stored<Execution>,
    ) -> Option<Timestamp> {
        let execution = &current.object;
        let (expires_at, uid) = (execution.expires_at()?, execution.uid()?);
        if self.is_kept_for_retry(current, &mut state.handover) {
            return None;
        }
        if expires_at > current.now {
            return Some(expires_at);
        }
        if let Some(history) = &self.shared.runs.history {
            // The history learns of a version from the watch, and that triggers a reconcile too.
            if cached.resource_version() != execution.resource_version() {
                return None;
            }
            state.deletion = history.holds_deletion(current.namespace(), &uid, &current.waker);
            if state.deletion.is_some() {
                return None;
            }
        }
        let starter = RunStarter::new(&current.cluster.client, current.namespace());
        let problem = starter.delete(&execution.name_any(), &uid).await.err()?;
        tracing::warn!(%problem, "cannot delete it, though its ttl has passed");
        Some(BackoffConfig::UNPOLLED.max_backoff.after(current.now))
    }
}
