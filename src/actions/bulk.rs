//! What `wake`, `retry`, `rerun`, `suspend`, `resume` and `cancel` each do to one object, and which objects they are for.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use super::{ActionError, ClusterClient, FoundRun, Retrier, rerun::rerun};
use crate::{
    api::REQUESTED_AT,
    view::{Cure, ObjectSummary, WorkKind},
};

const REQUESTS_AT_ONCE: usize = 8;
/// How often a cancel is tried again when a status write comes between our read and our write.
const MAX_CANCEL_TRIES: usize = 5;

/// What a bulk command does to each object.
#[derive(Clone, Copy, PartialEq)]
pub enum BulkAction {
    Wake,
    Retry,
    Rerun,
    Suspend,
    Resume,
    Cancel,
}

/// What came of applying an action to one object.
#[derive(Default)]
pub struct Applied {
    /// The name of the Execution that it has started.
    pub started: Option<String>,
    pub warnings: Vec<String>,
}

/// Why an action cannot be applied to an object.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("this is for Executions only")]
    NotAnExecution,
    #[error("a Webhook has no work of its own; redrive why says what it needs")]
    IsWebhook,
    #[error("it is under way; cancel it first")]
    UnderWay,
    #[error("it has ended; retry goes on from where it stopped")]
    Ended,
    #[error("it has been retried already, as {0}")]
    Retried(String),
    #[error("it is suspended; resume it")]
    Suspended,
    #[error("it has moved on since it was listed")]
    ChangedSinceListed,
}

impl BulkAction {
    pub fn kinds(self) -> &'static [WorkKind] {
        if matches!(self, Self::Retry | Self::Rerun | Self::Cancel) {
            &[WorkKind::Execution]
        } else {
            &[WorkKind::Execution, WorkKind::PackReconcile]
        }
    }

    /// Whether it is of use for a run that is only in the history.
    pub fn starts_a_run(self) -> bool {
        matches!(self, Self::Retry | Self::Rerun)
    }

    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Wake => "woken",
            Self::Retry => "retried",
            Self::Rerun => "rerun",
            Self::Suspend => "suspended",
            Self::Resume => "resumed",
            Self::Cancel => "cancelled",
        }
    }

    pub fn obstacle(self, summary: &ObjectSummary) -> Option<Obstacle> {
        let has_ended = summary.status.finished_at.is_some();
        match self {
            _ if summary.kind == WorkKind::Webhook => Some(Obstacle::IsWebhook),
            _ if !self.kinds().contains(&summary.kind) => Some(Obstacle::NotAnExecution),
            // The engine judges all else about a source.
            Self::Retry => summary.successor().map(|successor| Obstacle::Retried(successor.to_owned())),
            Self::Rerun => (!has_ended && summary.status.phase != "Tombstoned").then_some(Obstacle::UnderWay),
            _ if has_ended => Some(Obstacle::Ended),
            Self::Wake if summary.spec.suspend && !summary.spec.cancel => Some(Obstacle::Suspended),
            _ => None,
        }
    }

    /// Whether a selector includes the object. It leaves out those that the action would not change, and those that
    /// would then run beside their own rerun or retry. `is_by_reason` says whether the selector names a reason.
    pub fn selects(self, summary: &ObjectSummary, is_by_reason: bool) -> bool {
        let is_replaced = summary.is_replaced();
        let is_wanted = match self {
            // Its parent may have undone it, and would not see its result. A retry of the parent resumes it.
            Self::Retry | Self::Rerun if summary.is_child() && !summary.is_stuck() => false,
            Self::Wake => summary.is_stuck() && !is_replaced,
            // A retry ends its source. Work that is merely stuck may be waiting for an approval, so it takes a reason.
            Self::Retry => {
                let is_broken = summary.status.phase == "Failed" || (is_by_reason && summary.is_stuck());
                is_broken && !is_replaced && Cure::of_word(&summary.status.reason).is_retrying_of_use()
            }
            // To repeat what has succeeded takes its name.
            Self::Rerun if summary.status.phase == "Succeeded" => false,
            // A retry that never took over has no steps to run again.
            Self::Rerun => !is_replaced && Cure::of_word(&summary.status.reason) != Cure::Source,
            Self::Suspend => !summary.spec.suspend,
            Self::Resume => summary.spec.suspend && !is_replaced,
            Self::Cancel => !summary.spec.cancel,
        };
        is_wanted && self.obstacle(summary).is_none()
    }

    /// Applies the action. A dry run changes nothing, but a retry is checked all the same. Only a retry uses `retrier`.
    ///
    /// A paced command may reach an object long after listing it. So before an action that cannot be undone, the object
    /// is read again and `is_wanted` must still hold.
    pub async fn apply(
        self,
        cluster: &ClusterClient,
        retrier: &Retrier,
        listed: &ObjectSummary,
        is_wanted: impl Fn(&ObjectSummary) -> bool,
        is_dry_run: bool,
    ) -> Result<Applied, ActionError> {
        if let Some(obstacle) = self.obstacle(listed) {
            return Err(obstacle.into());
        }
        let cluster = &cluster.in_namespace(&listed.metadata.namespace);
        let explain = |error| ActionError::from(cluster.explain(error));
        let reread = || reread(cluster, listed, &is_wanted);
        let fields = match self {
            Self::Retry => return retrier.retry(cluster, &reread().await?.1, is_dry_run).await,
            _ if is_dry_run => return Ok(Applied::default()),
            Self::Wake => json!({"metadata": {"annotations": {REQUESTED_AT: Timestamp::now()}}}),
            Self::Suspend | Self::Resume => json!({"spec": {"suspend": matches!(self, Self::Suspend)}}),
            Self::Rerun => return rerun(cluster, listed, reread().await?.1.object).await,
            Self::Cancel => {
                for _ in 0..MAX_CANCEL_TRIES {
                    let version = reread().await?.0.metadata.resource_version;
                    let fields = json!({"metadata": {"resourceVersion": version}, "spec": {"cancel": true}});
                    match cluster.patch(listed, fields).await {
                        Err(kube::Error::Api(status)) if status.is_conflict() => {}
                        done => return done.map(|()| Applied::default()).map_err(explain),
                    }
                }
                // An object that keeps changing is under way. It was still selected at each try, so cancel it anyway.
                json!({"spec": {"cancel": true}})
            }
        };
        cluster.patch(listed, fields).await.map(|()| Applied::default()).map_err(explain)
    }
}

/// Starts `apply` on `rate` objects a second, or on all as fast as it can, and yields the results in order.
pub fn paced<T, F: Future>(
    objects: Vec<T>,
    rate: Option<u32>,
    apply: impl Fn(T) -> F,
) -> impl Stream<Item = F::Output> {
    let mut ticks = rate.map(|rate| interval(Duration::from_secs(1) / rate));
    ticks.iter_mut().for_each(|ticks| ticks.set_missed_tick_behavior(MissedTickBehavior::Delay));
    let turns = stream::poll_fn(move |context| match &mut ticks {
        Some(ticks) => ticks.poll_tick(context).map(|_| Some(())),
        None => Some(()).into(),
    });
    stream::iter(objects).zip(turns).map(move |(object, ())| apply(object)).buffered(REQUESTS_AT_ONCE)
}

async fn reread(
    cluster: &ClusterClient,
    listed: &ObjectSummary,
    is_wanted: &impl Fn(&ObjectSummary) -> bool,
) -> Result<(ObjectSummary, FoundRun), ActionError> {
    let metadata = &listed.metadata;
    // A `ttl` may delete a failed run between the list and its turn.
    let found = cluster.find_run(&metadata.name, Some(&metadata.uid)).await?;
    match found.summary()? {
        summary if is_wanted(&summary) => Ok((summary, found)),
        _ => Err(Obstacle::ChangedSinceListed.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_has_succeeded_is_rerun_only_by_name() {
        let ended = |phase: &str| {
            let at = "2026-01-01T00:00:00Z";
            let metadata =
                json!({"name": "a", "namespace": "ns", "uid": "u", "resourceVersion": "1", "creationTimestamp": at});
            let status = json!({"phase": phase, "finishedAt": at});
            let object = json!({"kind": "Execution", "metadata": metadata, "spec": {}, "status": status});
            serde_json::from_value::<ObjectSummary>(object).unwrap()
        };
        let selected =
            ["Succeeded", "Failed", "Cancelled"].map(|phase| BulkAction::Rerun.selects(&ended(phase), false));
        assert_eq!(selected, [false, true, true]);
        assert!(BulkAction::Rerun.obstacle(&ended("Succeeded")).is_none());
    }
}
