//! Keeps the ledger in step with a trigger's Executions. Each of these is safe to repeat, so a crash between any two
//! loses nothing:
//!
//! 1. The rows of a run are stored as `running`. From then on its members cannot change.
//! 2. Its Execution is created from those rows, with an annotation that holds off its `ttl`.
//! 3. Its outcome is written to the rows.
//! 4. The annotation is taken off.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;

use super::{
    loads::{ForeignRun, LoadOutcome, execution_of},
    worker::{REQUESTS_AT_ONCE, TriggerWorker, TriggeredRuns, now_micros},
};
use crate::{
    api::{self, PackReason, ResumeFrom, marks},
    controllers::pack::{
        PackError,
        catalog::{KeySelection, LoadRow, LoadState},
    },
    runs::{EarlierRequest, RunSummary},
};

const SUCCEEDED_TTL: api::Duration = api::Duration::from_secs(3600);

/// An Execution whose outcome is not recorded yet. It holds its keys, so that no other run for them starts.
pub struct OpenRun {
    /// There are none if its params name no pack of the catalog.
    pub rows: Vec<LoadRow>,
    pub state: LoadState,
    creation: RunCreation,
}

/// How far the creation of an open run's Execution has come.
#[derive(Clone, Copy, PartialEq)]
pub enum RunCreation {
    /// The Execution has not been seen yet.
    Due(EarlierRequest),
    /// The Execution is known to have existed. If it is absent, it has been deleted.
    Done,
}

impl OpenRun {
    pub fn new(rows: Vec<LoadRow>, creation: RunCreation) -> Self {
        let state = rows.first().map_or(LoadState::Running, |row| row.state);
        Self { rows, state, creation: if state == LoadState::Running { creation } else { RunCreation::Done } }
    }
}

impl TriggerWorker {
    /// How many runs count against `maxActive`.
    pub(super) fn active(&self) -> usize {
        self.open.values().filter(|run| run.state == LoadState::Running).count()
    }

    pub(super) async fn follow_runs(&mut self, runs: &TriggeredRuns) -> Result<(), PackError> {
        self.read_open_runs().await?;
        let present: HashSet<_> = runs.values().map(|run| &run.uid).collect();
        self.closed.retain(|uid| present.contains(uid));
        for (name, run) in runs {
            let may_be_unknown = run.is_unrecorded || !run.has_ended() || run.predates_ledger;
            if may_be_unknown && !run.is_held && !self.open.contains_key(name) && !self.closed.contains(&run.uid) {
                self.adopt(name, run).await?;
            }
        }
        let outcomes = self.observe_outcomes(runs).await?;
        self.record(outcomes).await?;
        self.close_ended_runs(runs).await?;
        self.create_executions().await
    }

    pub(super) async fn save(&mut self, rows: &[LoadRow]) -> Result<(), PackError> {
        if rows.is_empty() {
            return Ok(());
        }
        let catalog = self.catalog().await?;
        // A write that has failed may have taken effect all the same.
        catalog.save_loads(rows, &self.lease_guard).await.inspect_err(|_| self.knows_open_runs = false)
    }

    async fn read_open_runs(&mut self) -> Result<(), PackError> {
        if self.knows_open_runs {
            return Ok(());
        }
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for row in self.catalog().await?.open_loads(&self.owner).await? {
            stored.entry(row.execution.clone()).or_default().push(row);
        }
        for (name, rows) in stored {
            let creation = self.open.get(&name).map_or(RunCreation::Due(EarlierRequest::Possible), |run| run.creation);
            self.open.insert(name, OpenRun::new(rows, creation));
        }
        self.knows_open_runs = true;
        Ok(())
    }

    /// What an Execution is about. A retry that has not taken over yet has the params and the template of its source.
    pub(super) async fn read_foreign_run(&self, name: &str) -> Result<Option<ForeignRun>, PackError> {
        let Some(execution) = self.starter.get(name).await? else { return Ok(None) };
        let source = match execution.spec.resume_from.as_ref().filter(|_| execution.awaited_source().is_some()) {
            Some(from) if marks::is_name(&from.name) => self.read_source(from).await?,
            _ => None,
        };
        let layers = || source.iter().chain([&execution]);
        let template = layers().rev().find_map(|layer| layer.template_name()).unwrap_or_default();
        // A template's defaults are left out, since they name no real pack.
        let params = layers().flat_map(|layer| layer.specs().rev()).flat_map(|spec| spec.params.clone()).collect();
        Ok(Some(ForeignRun::new(&self.rules, template, &params)))
    }

    async fn read_source(&self, from: &ResumeFrom) -> Result<Option<api::Execution>, PackError> {
        let live = self.starter.get(&from.name).await?.filter(|live| from.may_be(live));
        let Some(history) = self.runs.history.as_ref().filter(|_| live.is_none() && from.uid.is_some()) else {
            return Ok(live);
        };
        let recorded = history.find(&self.namespace, &from.name, from.uid.as_deref()).await;
        recorded.map_err(|error| {
            PackError::new(PackReason::StartFailed, format!("cannot read the source of a retry: {error}"))
        })
    }

    /// Enters an Execution in the ledger that the trigger has not planned, or that it had recorded just before a crash.
    async fn adopt(&mut self, name: &str, run: &RunSummary) -> Result<(), PackError> {
        let Some(foreign) = self.read_foreign_run(name).await? else { return Ok(()) };
        let (template, keys) = (self.rules.trigger.template.clone(), foreign.keys());
        let facts = self.catalog().await?.key_facts(&template, KeySelection::Keys(&keys)).await?;
        let mut rows = self.row_maker().adopted(&foreign, name, run.has_ended(), &facts);
        if run.predates_ledger {
            // As a key's last run, one of an earlier template would have what 0.1.0 has since loaded run again.
            rows.retain(|row| row.template == template);
        }
        if run.has_ended() && !run.is_unrecorded {
            // It failed under 0.1.0. That is worth a row only while nothing has happened to its key since.
            rows.retain(|row| row.ordinal == 1 && row.generation == 1 && row.state == LoadState::Running);
        } else if !run.is_unrecorded {
            self.starter.mark_unrecorded(name).await?;
        }
        self.save(&rows).await?;
        self.open.insert(name.to_owned(), OpenRun::new(rows, RunCreation::Done));
        Ok(())
    }

    async fn observe_outcomes(&mut self, runs: &TriggeredRuns) -> Result<Vec<(String, LoadOutcome)>, PackError> {
        let mut outcomes = Vec::new();
        let mut unseen = Vec::new();
        for (name, open) in &mut self.open {
            match runs.get(name) {
                Some(run) => {
                    open.creation = RunCreation::Done;
                    outcomes.push((name.clone(), LoadOutcome::of(run)));
                }
                None if open.state.is_open() => unseen.push(name.clone()),
                None => {}
            }
        }
        // The watch may be behind, so only the API server can say that an Execution is absent.
        let starter = &self.starter;
        let get = |name: String| async move { starter.get(&name).await.map(|execution| (name, execution)) };
        let found: Vec<_> = stream::iter(unseen).map(get).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
        for (name, execution) in found {
            let Some(open) = self.open.get_mut(&name) else { continue };
            match execution {
                None if open.creation == RunCreation::Done => outcomes.push((name, LoadOutcome::deleted(now_micros()))),
                None => {}
                // Another PackReconcile with the same table and template has started it first, and records it.
                Some(execution) if execution.labels().get(marks::TRIGGER).is_some_and(|label| *label != self.label) => {
                    self.open.remove(&name);
                }
                Some(execution) => {
                    open.creation = RunCreation::Done;
                    let run = RunSummary::of(&execution);
                    let is_watched = run.is_unrecorded && execution.labels().contains_key(marks::TRIGGER);
                    outcomes.extend((!is_watched).then(|| (name, LoadOutcome::of(&run))));
                }
            }
        }
        Ok(outcomes)
    }

    async fn record(&mut self, outcomes: Vec<(String, LoadOutcome)>) -> Result<(), PackError> {
        let mut changed = BTreeMap::new();
        for (name, outcome) in &outcomes {
            let Some(open) = self.open.get(name).filter(|open| open.state.is_open()) else { continue };
            if open.state != outcome.state || !open.rows.iter().all(|row| outcome.is_in(row)) {
                let rows = Vec::from_iter(open.rows.iter().map(|row| outcome.written_to(row)));
                changed.insert(name.clone(), OpenRun { rows, state: outcome.state, creation: RunCreation::Done });
            }
        }
        self.save(&Vec::from_iter(changed.values().flat_map(|run| &run.rows).cloned())).await?;
        self.open.extend(changed);
        Ok(())
    }

    async fn close_ended_runs(&mut self, runs: &TriggeredRuns) -> Result<(), PackError> {
        let ended =
            Vec::from_iter(self.open.iter().filter(|(_, run)| !run.state.is_open()).map(|(name, _)| name.clone()));
        let starter = &self.starter;
        let unmark = |name: String| async move { starter.mark_recorded(&name).await };
        stream::iter(ended.clone()).map(unmark).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        for name in ended {
            self.closed.extend(runs.get(&name).map(|run| run.uid.clone()));
            self.keys_to_recheck
                .extend(self.open.remove(&name).into_iter().flat_map(|run| run.rows).map(|row| row.key));
        }
        Ok(())
    }

    /// Creates the Execution of each run whose rows are stored.
    pub(super) async fn create_executions(&mut self) -> Result<(), PackError> {
        let mut executions = Vec::new();
        for run in self.open.values() {
            let RunCreation::Due(earlier) = run.creation else { continue };
            let Some(mut execution) = execution_of(&run.rows, self.rules.is_oldest_first(), &self.label) else {
                continue;
            };
            let template = execution.template_name().and_then(|name| self.runs.template(&self.namespace, name));
            let templates_own = template.and_then(|template| template.ttl.succeeded);
            execution.spec.ttl.succeeded = templates_own.is_none().then_some(SUCCEEDED_TTL);
            executions.push((execution, earlier));
        }
        let starter = &self.starter;
        let create = |(execution, earlier): (api::Execution, _)| async move {
            (execution.name_any(), starter.start(execution, earlier).await)
        };
        let results: Vec<_> = stream::iter(executions).map(create).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        let mut first_failure = Ok(());
        for (name, result) in results {
            let creation = if result.is_ok() { RunCreation::Done } else { RunCreation::Due(EarlierRequest::Possible) };
            self.open.entry(name).and_modify(|run| run.creation = creation);
            first_failure = first_failure.and(result);
        }
        Ok(first_failure?)
    }
}
