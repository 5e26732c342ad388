//! The effects of `run` steps: creates their child Executions, follows them, and passes on a cancel or a suspension.
//!
//! Children come through the same watch as their parents. The API server is asked only about a child that the watch
//! lacks, and for an output that is too large to keep in memory.

mod create;
mod index;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};

use self::index::KnownChild;
pub use self::{create::create, index::ChildIndex};
use super::sources::{RetrySources, SourceError};
use crate::{
    api::{Duration, Execution, ExecutionStatus, JobStatus, StepKey, StepStatus, marks},
    engine::Observation,
    runtime::{IndexGuard, Reconciliation, client},
};

/// How long the watch may take to bring a child that has just been created.
const WATCH_LAG: Duration = Duration::from_secs(5);
pub const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// How many children one reconcile reads at most, and how many it changes at once.
const REQUESTS_AT_ONCE: usize = 8;

/// Wakes an Execution when one of its children changes.
#[derive(Default)]
pub struct ChildWatch(Option<IndexGuard<Arc<KnownChild>>>);

/// What one reconcile has found out about an Execution's children.
#[derive(Default)]
pub struct ChildObservations {
    /// It holds `None` for a child that does not exist. One about which nothing is known for sure is left out.
    found: HashMap<StepKey, Option<Arc<KnownChild>>>,
    look_again_at: Option<Timestamp>,
    reads: usize,
}

pub fn api_of(current: &Reconciliation<Execution>) -> Api<Execution> {
    Api::namespaced(current.cluster.client.clone(), current.namespace())
}

fn open_child(step: &StepStatus) -> Option<&JobStatus> {
    step.child.as_deref().filter(|child| child.ended_at.is_none())
}

impl ChildWatch {
    pub async fn observe(&mut self, index: &ChildIndex, current: &Reconciliation<'_, Execution>) -> ChildObservations {
        let mut observations = ChildObservations::default();
        let steps = StepKey::all(current.object.stored_steps());
        let open = Vec::from_iter(steps.filter_map(|(key, step)| Some((key, step, open_child(step)?))));
        if open.is_empty() {
            self.0 = None;
            return observations;
        }
        let uid = current.object.metadata.uid.as_deref().unwrap_or_default();
        self.0.get_or_insert_with(|| index.children.watch(current.namespace(), uid, &current.waker));
        // While its creation is under way, the engine does not look at a child.
        for (key, _, stored) in open.into_iter().filter(|(_, step, _)| step.in_flight_since().is_none()) {
            match Box::pin(observations.find(index, current, stored)).await {
                Ok(Some(child)) => _ = observations.found.insert(key, child),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(error = client::describe(&error), "cannot read a child; trying again later");
                    observations.look_again_at = Some(LOOK_AGAIN_AFTER.after(current.now));
                    break;
                }
            }
        }
        observations
    }
}

impl ChildObservations {
    /// Finds a step's child, or the last of the retries that have taken its place. Returns `None` if it cannot yet tell.
    async fn find(
        &mut self,
        index: &ChildIndex,
        current: &Reconciliation<'_, Execution>,
        stored: &JobStatus,
    ) -> kube::Result<Option<Option<Arc<KnownChild>>>> {
        let uid = current.object.metadata.uid.as_deref().unwrap_or_default();
        let mut name = stored.name.clone();
        let mut passed = HashSet::new();
        loop {
            let cached = index.children.member(current.namespace(), uid, &name);
            if cached.is_none() && (stored.created_at.is_some() || stored.stopped_at.is_some()) {
                self.look_again_at = Some(LOOK_AGAIN_AFTER.after(current.now));
            }
            let is_expected = match stored.created_at {
                Some(created_at) => current.now < WATCH_LAG.after(created_at),
                None => stored.stopped_at.is_none(),
            };
            let child = match cached {
                Some(child) if !child.lacks_output || child.successor.is_some() => child,
                None if is_expected => return Ok(None),
                _ if self.reads == REQUESTS_AT_ONCE => {
                    current.waker.wake_by_ref();
                    return Ok(None);
                }
                _ => {
                    self.reads += 1;
                    // A retry becomes this parent's own only after it has claimed its source.
                    let is_ours = |child: &Execution| {
                        child.parent_uid() == Some(uid)
                            || child.awaited_source().is_some_and(|from| passed.contains(from))
                    };
                    let Some(child) = api_of(current).get_opt(&name).await?.filter(is_ours) else {
                        return Ok(Some(None));
                    };
                    Arc::new(KnownChild::of(&child, usize::MAX))
                }
            };
            passed.insert(name);
            match child.successor.clone().filter(|successor| !passed.contains(successor)) {
                Some(successor) => name = successor,
                None => return Ok(Some(Some(child))),
            }
        }
    }

    pub fn for_engine(&self, execution: &Execution) -> impl Iterator<Item = (StepKey, Observation)> {
        // The state of a child that has not yet been told to stop says nothing about how its stopping goes.
        let is_telling = |key: StepKey, child: &KnownChild| {
            let is_stopping =
                key.find(execution.stored_steps()).and_then(open_child).is_some_and(|it| it.stopped_at.is_some());
            !is_stopping || child.is_cancelled || child.has_ended()
        };
        let telling =
            self.found.iter().filter(move |(key, child)| child.as_ref().is_none_or(|child| is_telling(**key, child)));
        telling.map(|(key, child)| (*key, Observation::Child(child.as_ref().map(|child| child.facts.clone()))))
    }

    /// Brings the children into line with the stored status. Returns when to look at them again.
    pub async fn follow_status(self, current: &Reconciliation<'_, Execution>) -> Option<Timestamp> {
        let change = |(key, child): (StepKey, Option<Arc<KnownChild>>)| {
            let child = child.filter(|child| !child.has_ended())?;
            let stored = open_child(key.find(current.object.stored_steps())?)?;
            let mut patch = change_of(&child, stored, current.object.is_suspended())?;
            patch["metadata"]["uid"] = child.uid.clone().into();
            Some((child.facts.name.clone(), Patch::Merge(patch)))
        };
        let changes = Vec::from_iter(self.found.into_iter().filter_map(change));
        if changes.is_empty() {
            return self.look_again_at;
        }
        let api = &api_of(current);
        let params = &client::patch_params();
        let patches = stream::iter(changes)
            .map(|(name, patch)| async move { api.patch_metadata(&name, params, &patch).await.err() });
        let errors: Vec<_> = Box::pin(patches.buffer_unordered(REQUESTS_AT_ONCE).collect()).await;
        let Some(error) = errors.into_iter().flatten().next() else { return self.look_again_at };
        tracing::warn!(
            error = client::describe(&error),
            "cannot cancel, suspend or resume a child; trying again later"
        );
        Some(LOOK_AGAIN_AFTER.after(current.now))
    }
}

/// Cancels the earlier children of the steps that end with this status without having resumed them, as by a skip. Such a
/// child may be stuck, and could otherwise wake up later. It is done before the status is stored, so no crash loses it.
pub async fn cancel_abandoned(
    current: &Reconciliation<'_, Execution>,
    before: &Execution,
    after: &ExecutionStatus,
) -> Result<(), SourceError> {
    let is_abandoned = |(key, step): &(StepKey, &StepStatus)| {
        let has_just_ended =
            step.phase.is_final() && key.find(before.stored_steps()).is_some_and(|was| !was.phase.is_final());
        step.child.is_none() && has_just_ended && after.superseded_by.is_none()
    };
    let steps = after.work().filter(|(_, step)| step.resumes.is_some()).filter(is_abandoned);
    for name in Vec::from_iter(steps.filter_map(|(_, step)| step.resumes.as_deref())) {
        // What is in the history has ended.
        let sources = RetrySources::new(current, None);
        if let Some(latest) = Box::pin(create::latest_of_chain(&sources, name)).await? {
            let (name, cancel) = (latest.execution.name_any(), Patch::Merge(json!({"spec": {"cancel": true}})));
            Box::pin(sources.api.patch_metadata(&name, &client::patch_params(), &cancel)).await?;
        }
    }
    Ok(())
}

/// The patch that a child needs, if any. One that someone has suspended by itself stays so when its parent resumes.
fn change_of(child: &KnownChild, stored: &JobStatus, is_parent_suspended: bool) -> Option<Value> {
    let suspension = |is_on: bool| json!({"metadata": {"annotations": {marks::SUSPENDED_WITH_PARENT: is_on.then_some("true")}}, "spec": {"suspend": is_on}});
    if stored.stopped_at.is_some() {
        (!child.is_cancelled).then(|| json!({"spec": {"cancel": true}}))
    } else if is_parent_suspended {
        (!child.is_suspended).then(|| suspension(true))
    } else {
        child.is_suspended_with_parent.then(|| suspension(false))
    }
}
