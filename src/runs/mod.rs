//! Starts Executions from templates, exactly once. Schedules and triggers both use this. [`RunIndex`] tells them which
//! templates and runs exist, and [`RunStarter`] makes the requests.
//!
//! A run's name is derived from its cause, which prevents a second start for as long as the object exists. So a run is
//! created with an annotation that holds off its `ttl`, then the start is recorded, and only then is the annotation
//! removed.

mod template_copy;

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::template_copy::TemplateCopy;
use crate::api::{Execution, Phase, marks};
use crate::runtime::{FIELD_MANAGER, IndexGuard, WatchIndex, client};

/// An in-memory index of the templates, and of the Executions that schedules and triggers have started. The watches
/// keep it up to date, so nobody has to list Executions to count them.
#[derive(Default)]
pub struct RunIndex {
    /// The templates, each in a group that has its name.
    pub templates: WatchIndex<Arc<TemplateCopy>>,
    /// The runs that schedules have started, grouped by the value of their schedule label.
    pub scheduled: WatchIndex<Arc<RunSummary>>,
    /// The runs that triggers have started, grouped by their trigger label. Those that have been recorded, and have
    /// succeeded or made way for a retry, are left out.
    pub triggered: WatchIndex<Arc<RunSummary>>,
    /// The retries, grouped by the name of their source.
    pub retries: WatchIndex<RetrySummary>,
    /// The Executions that a retry has claimed and that have not ended, each in a group that has its name.
    pub superseded: WatchIndex<()>,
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
    /// Present while its start is not known to be recorded.
    pub unrecorded: Option<UnrecordedStart>,
}

/// What a source needs to know about a retry of it.
#[derive(Clone, PartialEq)]
pub struct RetrySummary {
    pub has_ended: bool,
    /// Present once it has taken over.
    pub source_uid: Option<String>,
}

/// What it takes to record that an Execution was started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnrecordedStart {
    pub template: String,
    /// The pack that it was started for, if `params.pack` names one.
    pub pack: Option<PackVersion>,
}

/// Identifies one version of a pack.
#[derive(Clone, Debug, PartialEq)]
pub struct PackVersion {
    pub bucket: String,
    pub key: String,
    pub etag: String,
}

impl PackVersion {
    /// A key has at most 1 KiB, and a bucket's name and an ETag far less.
    const MAX_FIELD_BYTES: usize = 4096;

    /// Anyone can label an Execution as a trigger's and fill its params, so the index keeps only these short strings.
    fn from_param(pack: &Value) -> Option<Self> {
        let field = |name| pack[name].as_str().filter(|text| text.len() <= Self::MAX_FIELD_BYTES).map(str::to_owned);
        Some(Self { bucket: field("bucket")?, key: field("key")?, etag: field("etag")? })
    }
}

impl RunSummary {
    pub fn has_ended(&self) -> bool {
        self.phase.is_some_and(Phase::is_final)
    }

    pub fn is_active(&self) -> bool {
        !self.has_ended() && self.phase != Some(Phase::Tombstoned)
    }
}

impl RunIndex {
    pub fn template(&self, namespace: &str, name: &str) -> Option<Arc<TemplateCopy>> {
        self.templates.members(namespace, name).remove(name)
    }

    /// Adds an Execution to the index for as long as the returned guard lives, if a schedule or a trigger needs it
    /// there.
    pub fn enter(&self, execution: &Execution) -> Option<IndexGuard<Arc<RunSummary>>> {
        let labels = execution.labels();
        let annotations = execution.annotations();
        let spec = &execution.spec;
        let of_schedule = labels.get(marks::SCHEDULE).map(|group| (&self.scheduled, group));
        let (index, group) = of_schedule.or(labels.get(marks::TRIGGER).map(|group| (&self.triggered, group)))?;
        let run = RunSummary {
            uid: execution.uid()?,
            phase: execution.status.as_ref().and_then(|status| status.phase),
            scheduled_at: annotations.get(marks::SCHEDULED_AT).and_then(|at| at.parse().ok()),
            is_cancelled: spec.cancel,
            unrecorded: annotations.get(marks::UNRECORDED).map(|_| UnrecordedStart {
                template: spec.template.clone().unwrap_or_default(),
                pack: spec.params.get("pack").and_then(PackVersion::from_param),
            }),
        };
        let is_settled = run.phase == Some(Phase::Succeeded) || (run.has_ended() && execution.successor().is_some());
        let matters = of_schedule.is_some() || !is_settled || run.unrecorded.is_some();
        matters
            .then(|| index.enter(&execution.namespace().unwrap_or_default(), group, &execution.name_any(), run.into()))
    }

    /// Adds an Execution to `retries` and `superseded` for as long as the returned guards live, if it belongs there.
    pub fn enter_retry(&self, execution: &Execution) -> (Option<IndexGuard<RetrySummary>>, Option<IndexGuard<()>>) {
        let namespace = execution.metadata.namespace.as_deref().unwrap_or_default();
        let name = execution.metadata.name.as_deref().unwrap_or_default();
        let (has_ended, is_claimed) = (execution.has_ended(), execution.successor().is_some());
        let summary = || RetrySummary { has_ended, source_uid: execution.resumed_from().map(|from| from.uid.clone()) };
        let source = execution.spec.resume_from.as_ref();
        (
            source.map(|source| self.retries.enter(namespace, &source.name, name, summary())),
            (is_claimed && !has_ended).then(|| self.superseded.enter(namespace, name, name, ())),
        )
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

/// A request about an Execution failed. It is displayed as one line, for a status or a log.
#[derive(Debug, thiserror::Error)]
#[error("{}", client::describe(.0))]
pub struct RunError(Box<kube::Error>);

impl RunStarter {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self(Api::namespaced(client.clone(), namespace))
    }

    /// Creates the Execution. One that exists already counts as started.
    pub async fn start(&self, mut execution: Execution) -> Result<(), RunError> {
        execution.annotations_mut().insert(marks::UNRECORDED.to_owned(), "true".to_owned());
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        tolerating(409, self.0.create(&params, &execution).await).map(drop)
    }

    pub async fn mark_recorded(&self, name: &str) -> Result<(), RunError> {
        self.patch(name, json!({"metadata": {"annotations": {marks::UNRECORDED: null}}})).await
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
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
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
        let large = "x".repeat(200 << 10);
        let kept = |pack: Value| format!("{:?}", PackVersion::from_param(&pack));
        assert_eq!(
            kept(json!({"bucket": "b", "key": "k", "etag": "e", "more": large})),
            r#"Some(PackVersion { bucket: "b", key: "k", etag: "e" })"#
        );
        assert_eq!(kept(json!({"bucket": "b", "key": large, "etag": "e"})), "None");
    }
}
