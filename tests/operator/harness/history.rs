//! Every status that the objects of a namespace have had, and the invariants that each must keep.

use std::{collections::HashMap, fmt::Debug, sync::Arc};

use futures::StreamExt;
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use parking_lot::Mutex;
use redrive::api::{Execution, ExecutionStatus, PackReconcile, PackReconcileStatus, Standing, StepStatus};
use serde::de::DeserializeOwned;
use tokio_util::task::AbortOnDropHandle;

use super::eventually;

pub trait Driven: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    type Status: Clone + Debug + PartialEq + Send;

    fn into_status(self) -> Option<Self::Status>;
    fn standing(status: &Self::Status) -> &Standing;
    fn progressed(before: &Self::Status, after: &Self::Status) -> bool;
}

impl Driven for Execution {
    type Status = ExecutionStatus;

    fn into_status(self) -> Option<ExecutionStatus> {
        self.status
    }

    fn standing(status: &ExecutionStatus) -> &Standing {
        &status.standing
    }

    fn progressed(before: &ExecutionStatus, after: &ExecutionStatus) -> bool {
        // Only the first pod is progress, so a later time in `pod_started_at` is none.
        let pod_and_pages =
            |work: &StepStatus| (work.pod_started_at.is_some(), work.page.as_ref().map(|page| page.done));
        let milestones = |status: &ExecutionStatus| {
            Vec::from_iter(status.steps.iter().chain(&status.undo).map(|step| {
                let items = step.for_each.as_ref().map(|items| {
                    let ended = items.items.iter().filter(|item| item.phase.is_final()).count();
                    let advanced = items.items.iter().map(pod_and_pages).filter(|marks| *marks != (false, None));
                    (items.started, items.succeeded, ended, Vec::from_iter(advanced))
                });
                (step.started_at, step.finished_at, pod_and_pages(step), items)
            }))
        };
        milestones(before) != milestones(after) || before.outcome != after.outcome
    }
}

impl Driven for PackReconcile {
    type Status = PackReconcileStatus;

    fn into_status(self) -> Option<PackReconcileStatus> {
        self.status
    }

    fn standing(status: &PackReconcileStatus) -> &Standing {
        &status.standing
    }

    fn progressed(before: &PackReconcileStatus, after: &PackReconcileStatus) -> bool {
        let finished = before.last_finished_at != after.last_finished_at;
        assert!(!before.owed || after.owed || finished, "an owed pass was forgotten");
        finished
    }
}

pub struct History<K: Driven> {
    by_name: Arc<Mutex<HashMap<String, Vec<K::Status>>>>,
    _watch: AbortOnDropHandle<()>,
}

impl<K: Driven> History<K> {
    pub async fn watch(api: Api<K>) -> Self {
        let mut events = watcher::watcher(api, watcher::Config::default()).default_backoff().boxed();
        while !matches!(events.next().await, Some(Ok(Event::InitDone))) {}
        let by_name = Arc::new(Mutex::new(HashMap::<_, Vec<_>>::new()));
        let written = by_name.clone();
        let watch = tokio::spawn(async move {
            let mut uids = HashMap::new();
            while let Some(event) = events.next().await {
                let Ok(Event::Apply(object) | Event::InitApply(object)) = event else { continue };
                let mut by_name = written.lock();
                if let Some(earlier) = uids.insert(object.name_any(), object.uid().unwrap())
                    && Some(&earlier) != object.meta().uid.as_ref()
                {
                    // The name now belongs to another object. The earlier one is still checked, under its UID.
                    let statuses = by_name.remove(&object.name_any()).unwrap();
                    by_name.insert(earlier, statuses);
                }
                let statuses = by_name.entry(object.name_any()).or_default();
                let status = object.into_status().filter(|status| statuses.last() != Some(status));
                statuses.extend(status);
            }
        });
        Self { by_name, _watch: AbortOnDropHandle::new(watch) }
    }

    pub fn of(&self, name: &str) -> Vec<K::Status> {
        self.by_name.lock().get(name).cloned().unwrap_or_default()
    }

    /// Waits for the first status for which `holds`, even one that has since been replaced.
    pub async fn first(&self, name: &str, holds: impl Fn(&K::Status) -> bool) -> K::Status {
        eventually(async || {
            let by_name = self.by_name.lock();
            let statuses = by_name.get(name).map_or(&[][..], Vec::as_slice);
            statuses.iter().find(|status| holds(status)).cloned().ok_or_else(|| (name, statuses.last().cloned()))
        })
        .await
    }

    /// How many objects' latest status `holds` for.
    pub fn count(&self, holds: impl Fn(&K::Status) -> bool) -> usize {
        self.by_name.lock().values().filter_map(|statuses| statuses.last()).filter(|status| holds(status)).count()
    }
}

/// Every test ends by checking all that it saw.
impl<K: Driven> Drop for History<K> {
    fn drop(&mut self) {
        for (name, statuses) in self.by_name.lock().iter().filter(|_| !std::thread::panicking()) {
            for [before, after] in statuses.array_windows() {
                assert_eq!(violation::<K>(before, after), None, "{name} went from {before:#?} to {after:#?}");
            }
        }
    }
}

fn violation<K: Driven>(before: &K::Status, after: &K::Status) -> Option<&'static str> {
    let (was, is) = (K::standing(before), K::standing(after));
    let holds = |type_| is.holds(type_);
    let refilled = K::progressed(before, after) || is.budget.give_ups() > was.budget.give_ups();
    let moved = was.conditions.iter().any(|old| {
        is.condition(&old.type_)
            .is_some_and(|new| new.status == old.status && new.last_transition_time != old.last_transition_time)
    });
    let rules = [
        (is.budget.noops() < was.budget.noops() && !refilled, "the count shrank without progress or a give-up"),
        (is.condition("Ready").is_none(), "Ready is missing"),
        (holds("Reconciling") && holds("Stalled"), "both Reconciling and Stalled"),
        (
            holds("Tombstoned") && (!holds("Stalled") || is.budget.next_poll_at().is_some()),
            "a tombstone that is not at rest",
        ),
        (
            is.conditions.iter().any(|condition| condition.observed_generation.is_none()),
            "a condition with no generation",
        ),
        (moved, "lastTransitionTime moved without a transition"),
    ];
    rules.into_iter().find_map(|(is_broken, rule)| is_broken.then_some(rule))
}
