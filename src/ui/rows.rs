//! What a feed keeps of each object.

use std::sync::Arc;

use kube::ResourceExt;

use crate::{
    api::{Execution, Reason},
    history::RunEntry,
    runtime::{Kind, Stored, UNDECODABLE, Unopened},
    view::ObjectSummary,
};

/// One object in a feed.
pub trait FeedRow: Sized + Send + Sync + 'static {
    type Object: Kind;

    fn of(stored: &Stored<Self::Object>) -> Option<Self>;
}

/// As much of an Execution as lists and groups need. There may be tens of thousands.
pub struct LiveRun {
    pub entry: RunEntry,
    pub summary: Arc<ObjectSummary>,
    /// The policies that hold back one of its steps.
    pub held_by: Vec<String>,
}

/// An object of any other kind, whole.
pub struct LiveObject<K> {
    pub namespace: String,
    pub name: String,
    /// The error says what this version of redrive cannot read.
    pub object: Result<Arc<K>, String>,
    /// Present for the kinds that `redrive stuck` reports on.
    pub summary: Option<Arc<ObjectSummary>>,
}

fn summary_of<K: Kind>(stored: &Stored<K>) -> Option<Arc<ObjectSummary>> {
    Some(Arc::new(serde_json::from_str::<ObjectSummary>(stored.json()?).ok()?.with_inner_cause()))
}

fn open<K: Kind>(stored: &Stored<K>) -> Result<Arc<K>, String> {
    stored.open().map_err(|unopened| match unopened {
        Unopened::Undecodable(object) => format!("this version of redrive cannot read {}", object.problem),
        Unopened::Dropped => String::new(),
    })
}

impl FeedRow for LiveRun {
    type Object = Execution;

    fn of(stored: &Stored<Execution>) -> Option<Self> {
        let summary = summary_of(stored)?;
        let (entry, held_by) = match open(stored) {
            Ok(execution) => (RunEntry::of(&execution), policies_that_hold(&execution)),
            Err(message) => {
                let entry = RunEntry {
                    namespace: summary.metadata.namespace.clone(),
                    name: summary.metadata.name.clone(),
                    uid: summary.metadata.uid.clone(),
                    created_at: summary.metadata.creation_timestamp,
                    finished_at: summary.status.finished_at,
                    phase: summary.status.phase.clone(),
                    reason: Some(UNDECODABLE.to_owned()),
                    message,
                    ..RunEntry::default()
                };
                (entry, Vec::new())
            }
        };
        Some(Self { entry, summary, held_by })
    }
}

fn policies_that_hold(execution: &Execution) -> Vec<String> {
    use Reason::{BulkheadFull, BulkheadQueued, CircuitOpen, RateLimited};
    let held = execution.status.iter().flat_map(|status| status.work()).filter(|(_, step)| {
        !step.phase.is_final() && matches!(step.reason, Some(CircuitOpen | RateLimited | BulkheadQueued | BulkheadFull))
    });
    let mut names = Vec::from_iter(held.filter_map(|(key, _)| execution.all_steps().nth(key.step)?.policy.clone()));
    names.sort();
    names.dedup();
    names
}

impl<K: Kind> FeedRow for LiveObject<K> {
    type Object = K;

    fn of(stored: &Stored<K>) -> Option<Self> {
        Some(Self {
            namespace: stored.namespace()?,
            name: stored.name_any(),
            object: open(stored),
            summary: summary_of(stored),
        })
    }
}
