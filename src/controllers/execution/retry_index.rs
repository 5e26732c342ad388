//! Lets a retry and its source find each other, and wake each other, without asking the API server.

use crate::{
    api::Execution,
    runtime::{IndexGuard, WatchIndex},
};

/// The Executions that take part in a retry. The watch keeps it up to date.
#[derive(Default)]
pub struct RetryIndex {
    /// The retries, grouped by the name of their source.
    pub by_source: WatchIndex<RetrySummary>,
    /// The Executions that a retry has claimed and that have not ended, each in a group that has its name.
    pub superseded: WatchIndex<()>,
}

/// What a source needs to know about a retry of it.
#[derive(Clone, PartialEq)]
pub struct RetrySummary {
    pub has_ended: bool,
    /// Present once it has taken over.
    pub source_uid: Option<String>,
}

impl RetryIndex {
    /// Adds an Execution to the index for as long as the returned guards live, if it belongs there.
    pub fn enter(&self, execution: &Execution) -> (Option<IndexGuard<RetrySummary>>, Option<IndexGuard<()>>) {
        let namespace = execution.metadata.namespace.as_deref().unwrap_or_default();
        let name = execution.metadata.name.as_deref().unwrap_or_default();
        let (has_ended, is_claimed) = (execution.has_ended(), execution.successor().is_some());
        let summary = || RetrySummary { has_ended, source_uid: execution.resumed_from().map(|from| from.uid.clone()) };
        let source = execution.spec.resume_from.as_ref();
        (
            source.map(|source| self.by_source.enter(namespace, &source.name, name, summary())),
            (is_claimed && !has_ended).then(|| self.superseded.enter(namespace, name, name, ())),
        )
    }
}
