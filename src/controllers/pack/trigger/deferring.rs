//! Passes over a key or a directory that cannot start yet, for a cause whose end no watch reports: the run of another
//! PackReconcile has it, or the bucket does not let it be read.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::worker::{TriggerWorker, now_micros};
use crate::{
    api::PackReason,
    controllers::pack::{
        PackError,
        catalog::{KeyFacts, LoadRow},
    },
    runtime::client,
};

/// However short the backoff is, a deferral outlasts the next round, which would otherwise never get past it.
const SHORTEST_DEFERRAL: Duration = Duration::from_secs(1);

/// For how long a key or a directory is passed over.
pub struct Deferral {
    pub until_micros: i64,
    /// What status shows meanwhile.
    pub failure: Option<PackError>,
}

impl TriggerWorker {
    pub(super) fn defer(&mut self, name: &str, failure: Option<PackError>) {
        let wait = Duration::from(self.object.spec.backoff_config().max_backoff).max(SHORTEST_DEFERRAL);
        let until_micros = now_micros().saturating_add(wait.as_micros().try_into().unwrap_or(i64::MAX));
        self.deferred.insert(name.to_owned(), Deferral { until_micros, failure });
    }

    /// The keys whose last run belongs to another PackReconcile of this namespace, perhaps a deleted one, and has not ended.
    pub(super) async fn keys_held_by_others<'a>(&self, all: &'a [KeyFacts]) -> Result<HashSet<&'a str>, PackError> {
        let is_others = |last: &&LoadRow| last.state.is_open() && last.owner != self.owner;
        let mut by_run = HashMap::<_, Vec<_>>::new();
        for last in all.iter().filter_map(|facts| facts.last.as_ref()).filter(is_others) {
            if let Some((_, owner)) = last.owner.split_once('/').filter(|(namespace, _)| *namespace == self.namespace) {
                by_run.entry((owner, &last.execution)).or_default().push(last.key.as_str());
            }
        }
        let mut held = HashSet::new();
        for ((owner, execution), keys) in by_run {
            let is_open = match self.starter.get(execution).await? {
                Some(run) => !run.has_ended(),
                // Rows are stored before their Execution is created, so it may be yet to come.
                None => self.triggers_this_table(owner).await?,
            };
            held.extend(keys.into_iter().filter(|_| is_open));
        }
        Ok(held)
    }

    async fn triggers_this_table(&self, name: &str) -> Result<bool, PackError> {
        let other = self.api.get_opt(name).await.map_err(|error| {
            let message = format!("cannot read the PackReconcile {name:?}: {}", client::describe(&error));
            PackError::new(PackReason::StartFailed, message)
        })?;
        let table = &self.object.spec.catalog.table().table;
        Ok(other.is_some_and(|other| other.spec.trigger.is_some() && other.spec.catalog.table().table == *table))
    }
}
