//! Starts Executions from templates, exactly once. Schedules and triggers both use this. [`RunIndex`] tells them which
//! templates and runs exist, and [`RunStarter`] makes the requests.
//!
//! A run's name is derived from its cause, which prevents a second start for as long as the object exists. So a run is
//! created with an annotation that holds off its `ttl`. That is removed only once a schedule has recorded the start, or
//! a trigger the outcome.
//!
//! A request that got no answer may still arrive, even after its sender has lost the Lease or crashed. If the run had
//! been created, ended and deleted by then, it would start again. So a run for which such a request may exist is also
//! kept for [`LATE_REQUEST_WINDOW`], and the late request finds its name taken.

mod template_copy;

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::template_copy::TemplateCopy;
use crate::api::{Duration, Execution, Phase, Reason, marks, text};
use crate::history::RunHistory;
use crate::runtime::{self, FIELD_MANAGER, IndexGuard, WatchIndex, client};

/// How late a request to create a run may arrive and still do no harm. It is many times the timeout of a request and
/// the length of a failover, and short enough that the few runs which are kept for it cost etcd little.
const LATE_REQUEST_WINDOW: Duration = Duration::from_secs(300);

/// An in-memory index of the templates, and of the Executions that schedules and triggers have started. The watches
/// keep it up to date, so nobody has to list Executions to count them.
#[derive(Default)]
pub struct RunIndex {
    /// The templates, each in a group that has its name.
    pub templates: WatchIndex<Arc<TemplateCopy>>,
    /// The runs that schedules have started, grouped by the value of their schedule label.
    pub scheduled: WatchIndex<Arc<RunSummary>>,
    /// The runs that triggers have started, grouped by their trigger label. Those that have been recorded, and have
    /// succeeded or made way for a retry or a rerun, are left out.
    pub triggered: WatchIndex<Arc<RunSummary>>,
    /// Where runs are found after their deletion, if the operator keeps a history.
    pub history: Option<Arc<RunHistory>>,
    /// The namespaces whose Executions are all in the indexes; `None` stands for every one.
    listed: Mutex<HashSet<Option<String>>>,
}

/// The little that a schedule or a trigger needs to know about one of its Executions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunSummary {
    pub uid: String,
    pub phase: Option<Phase>,
    pub scheduled_at: Option<Timestamp>,
    pub is_cancelled: bool,
    /// Whether it has the annotation that holds off its `ttl`.
    pub is_unrecorded: bool,
    /// The time before which it must not be deleted.
    pub kept_until: Option<Timestamp>,
    /// Why it has failed, was cancelled or is tombstoned. In other phases these would wake the watchers for nothing.
    pub reason: Option<Reason>,
    pub message: String,
    pub finished_at: Option<Timestamp>,
    /// The Execution of which it is a retry.
    pub source: Option<String>,
    /// Whether it is a retry or a rerun that is suspended until its trigger has room for it.
    pub is_held: bool,
    /// Whether it is for a pack, and was started by 0.1.0.
    pub predates_ledger: bool,
}

impl RunSummary {
    pub fn of(execution: &Execution) -> Self {
        let (annotations, spec, status) = (execution.annotations(), &execution.spec, execution.status.as_ref());
        let phase = status.and_then(|status| status.phase);
        let stopped = status.filter(|_| matches!(phase, Some(Phase::Failed | Phase::Cancelled | Phase::Tombstoned)));
        let pack = execution.specs().find_map(|spec| spec.params.get("pack"));
        Self {
            uid: execution.uid().unwrap_or_default(),
            phase,
            scheduled_at: annotations.get(marks::SCHEDULED_AT).and_then(|at| at.parse().ok()),
            is_cancelled: spec.cancel,
            is_unrecorded: annotations.contains_key(marks::UNRECORDED),
            kept_until: execution.kept_until(),
            reason: stopped.and_then(|status| status.reason),
            message: stopped.map(|status| text::message(&status.standing.message)).unwrap_or_default(),
            finished_at: status.and_then(|status| status.finished_at),
            source: spec.resume_from.as_ref().map(|source| source.name.clone()),
            is_held: annotations.contains_key(marks::AWAITS_TRIGGER)
                && execution.is_suspended()
                && !execution.has_ended(),
            predates_ledger: pack.is_some_and(|pack| pack.get("generation").is_none()),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.phase.is_some_and(Phase::is_final)
    }

    pub fn is_active(&self) -> bool {
        !self.has_ended() && self.phase != Some(Phase::Tombstoned)
    }
}

impl RunIndex {
    pub fn new(history: Option<Arc<RunHistory>>) -> Self {
        Self { history, ..Self::default() }
    }

    pub fn template(&self, namespace: &str, name: &str) -> Option<Arc<TemplateCopy>> {
        self.templates.members(namespace, name).remove(name)
    }

    /// Adds an Execution to the index for as long as the returned guard lives, if a schedule or a trigger needs it
    /// there.
    pub fn enter(&self, execution: &Execution) -> Option<IndexGuard<Arc<RunSummary>>> {
        let labels = execution.labels();
        let of_schedule = labels.get(marks::SCHEDULE).map(|group| (&self.scheduled, group));
        let (index, group) = of_schedule.or(labels.get(marks::TRIGGER).map(|group| (&self.triggered, group)))?;
        let run = RunSummary::of(execution);
        let is_replaced = execution.successor().is_some() || execution.annotations().contains_key(marks::RERUN_AS);
        let is_settled = run.phase == Some(Phase::Succeeded) || (run.has_ended() && is_replaced);
        let matters = of_schedule.is_some() || !is_settled || run.is_unrecorded;
        matters
            .then(|| index.enter(&execution.namespace().unwrap_or_default(), group, &execution.name_any(), run.into()))
    }

    pub fn is_listed(&self, namespace: &str) -> bool {
        let listed = self.listed.lock();
        listed.contains(&None) || listed.contains(&Some(namespace.to_owned()))
    }

    pub fn have_been_listed(&self, scope: Option<String>) {
        self.listed.lock().insert(scope);
        self.scheduled.wake_all();
    }
}

/// Creates, changes and deletes the Executions of one namespace.
pub struct RunStarter(Api<Execution>);

/// Whether an earlier request to create the same run may still reach the API server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlierRequest {
    /// None has been sent, or all have succeeded.
    RuledOut,
    /// One has failed, or the previous leader may have sent one.
    Possible,
}

/// A request about an Execution failed. It is displayed as one line, for a status or a log.
#[derive(Debug, thiserror::Error)]
#[error("{}", client::describe(.0))]
pub struct RunError(Box<kube::Error>);

impl RunStarter {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self(Api::namespaced(client.clone(), namespace))
    }

    /// Creates the Execution. One that exists already counts as started. Either is kept for [`LATE_REQUEST_WINDOW`] if an
    /// earlier request is possible.
    pub async fn start(&self, mut execution: Execution, earlier: EarlierRequest) -> Result<(), RunError> {
        execution.annotations_mut().insert(marks::UNRECORDED.to_owned(), "true".to_owned());
        let keep_until =
            (earlier == EarlierRequest::Possible).then(|| format!("{:.0}", LATE_REQUEST_WINDOW.after(runtime::now())));
        execution.annotations_mut().extend(keep_until.clone().map(|until| (marks::KEEP_UNTIL.to_owned(), until)));
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        let created = tolerating(409, self.0.create(&params, &execution).await)?;
        match (created, keep_until) {
            // It exists already, perhaps without the annotation, and a further request may still be on its way.
            (None, Some(until)) => {
                self.patch(&execution.name_any(), json!({"metadata": {"annotations": {marks::KEEP_UNTIL: until}}}))
                    .await
            }
            _ => Ok(()),
        }
    }

    pub async fn mark_recorded(&self, name: &str) -> Result<(), RunError> {
        self.patch(name, json!({"metadata": {"annotations": {marks::UNRECORDED: null}}})).await
    }

    pub async fn mark_unrecorded(&self, name: &str) -> Result<(), RunError> {
        self.patch(name, json!({"metadata": {"annotations": {marks::UNRECORDED: "true"}}})).await
    }

    /// Lets a run go that was waiting for its trigger to have room.
    pub async fn release(&self, name: &str) -> Result<(), RunError> {
        self.patch(name, json!({"metadata": {"annotations": {marks::AWAITS_TRIGGER: null}}, "spec": {"suspend": null}}))
            .await
    }

    pub async fn cancel(&self, name: &str) -> Result<(), RunError> {
        self.patch(name, json!({"spec": {"cancel": true}})).await
    }

    pub async fn get(&self, name: &str) -> Result<Option<Execution>, RunError> {
        tolerating(404, self.0.get(name).await)
    }

    pub async fn delete(&self, name: &str, uid: &str) -> Result<(), RunError> {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        tolerating(404, self.0.delete(name, &DeleteParams::background().preconditions(preconditions)).await).map(drop)
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<(), RunError> {
        let params = client::patch_params();
        tolerating(404, self.0.patch_metadata(name, &params, &Patch::Merge(patch)).await).map(drop)
    }
}

/// Turns the one status code that is harmless for a request into `None`.
fn tolerating<T>(harmless: u16, result: kube::Result<T>) -> Result<Option<T>, RunError> {
    match result {
        // A quota that lost a race is a 409 too, and then nothing was created.
        Err(kube::Error::Api(status)) if status.code == harmless && status.reason != "Conflict" => Ok(None),
        other => other.map(Some).map_err(|error| RunError(Box::new(error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_keeps_no_large_params() {
        let mut execution = Execution::from_template("run", "load");
        let pack = json!({"bucket": "b", "key": "x".repeat(200 << 10), "etag": "e"});
        execution.spec.params.insert("pack".to_owned(), pack);
        assert_eq!(RunSummary::of(&execution), RunSummary { predates_ledger: true, ..RunSummary::default() });
    }
}
