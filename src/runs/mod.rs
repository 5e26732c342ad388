//! What schedules and triggers share with the Execution controller: the templates, the Executions that they have
//! started, and how one is started exactly once.
//!
//! A derived name prevents a second start for as long as the object exists. So it is created with a mark that holds
//! off its `ttl`, the start is recorded, and only then is the mark taken off.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::{Execution, ExecutionTemplateSpec, Phase, marks};
use crate::runtime::{FIELD_MANAGER, IndexGuard, WatchIndex, client};

#[derive(Default)]
pub struct RunIndex {
    /// Each in a group of its own name.
    pub templates: WatchIndex<Arc<ExecutionTemplateSpec>>,
    /// By the value of their label.
    pub scheduled: WatchIndex<Arc<RunSummary>>,
    /// The same, without those that have succeeded and been recorded.
    pub triggered: WatchIndex<Arc<RunSummary>>,
    /// The namespaces whose Executions are all in the indexes; `None` stands for every one.
    listed: Mutex<HashSet<Option<String>>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunSummary {
    pub uid: String,
    pub phase: Option<Phase>,
    pub scheduled_at: Option<Timestamp>,
    pub is_cancelled: bool,
    /// While its start is not known to be recorded: its template, and its `params.pack`.
    pub unrecorded: Option<(String, Value)>,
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
    pub fn template(&self, namespace: &str, name: &str) -> Option<Arc<ExecutionTemplateSpec>> {
        self.templates.members(namespace, name).remove(name)
    }

    pub fn enter(&self, execution: &Execution) -> Option<IndexGuard<Arc<RunSummary>>> {
        let (labels, annotations, spec) = (execution.labels(), execution.annotations(), &execution.spec);
        let of_schedule = labels.get(marks::SCHEDULE).map(|group| (&self.scheduled, group));
        let (index, group) = of_schedule.or(labels.get(marks::TRIGGER).map(|group| (&self.triggered, group)))?;
        let pack = || spec.params.get("pack").cloned().unwrap_or_default();
        let run = RunSummary {
            uid: execution.uid()?,
            phase: execution.status.as_ref().and_then(|status| status.phase),
            scheduled_at: annotations.get(marks::SCHEDULED_AT).and_then(|at| at.parse().ok()),
            is_cancelled: spec.cancel,
            unrecorded: annotations.get(marks::UNRECORDED).map(|_| (spec.template.clone().unwrap_or_default(), pack())),
        };
        let matters = of_schedule.is_some() || run.phase != Some(Phase::Succeeded) || run.unrecorded.is_some();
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

/// Changes the Executions of one namespace. An error is a line for a status.
pub struct RunStarter(Api<Execution>);

impl RunStarter {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self(Api::namespaced(client.clone(), namespace))
    }

    /// One that exists already counts as started.
    pub async fn start(&self, mut execution: Execution) -> Result<(), String> {
        execution.annotations_mut().insert(marks::UNRECORDED.to_owned(), "true".to_owned());
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        unless(409, self.0.create(&params, &execution).await).map(drop)
    }

    pub async fn mark_recorded(&self, name: &str) -> Result<(), String> {
        self.patch(name, json!({"metadata": {"annotations": {marks::UNRECORDED: null}}})).await
    }

    pub async fn cancel(&self, name: &str) -> Result<(), String> {
        self.patch(name, json!({"spec": {"cancel": true}})).await
    }

    pub async fn get(&self, name: &str) -> Result<Option<Execution>, String> {
        unless(404, self.0.get(name).await)
    }

    pub async fn delete(&self, name: &str, uid: &str) -> Result<(), String> {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        unless(404, self.0.delete(name, &DeleteParams::background().preconditions(preconditions)).await).map(drop)
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<(), String> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        unless(404, self.0.patch_metadata(name, &params, &Patch::Merge(patch)).await).map(drop)
    }
}

fn unless<T>(harmless: u16, result: kube::Result<T>) -> Result<Option<T>, String> {
    match result {
        // A quota that lost a race is a 409 too, and then nothing was created.
        Err(kube::Error::Api(status)) if status.code == harmless && status.reason != "Conflict" => Ok(None),
        other => other.map(Some).map_err(|error| client::describe(&error)),
    }
}
