//! Gives the room under `maxActive` away: first to retries and reruns, then to unloads, and then to loads. No key ever
//! has two runs at once, so runs for one key end in the order in which they start.

use std::collections::{HashMap, HashSet};

use super::{
    backlog::{BacklogFinding, BatchLimits, ReadyBatches},
    following::{OpenRun, RunCreation},
    loads::{LoadOutcome, PARAMS_BYTES, param_bytes},
    rules::{DirectoryNeed, KeyNeed},
    worker::{TriggerWorker, TriggeredRuns, now_micros},
};
use crate::{
    controllers::pack::{
        PackError,
        catalog::{DIRECTORY_KEYS, KeyFacts, KeySelection, LoadAction, LoadRow, LoadState},
        keys::directory_of,
    },
    runs::EarlierRequest,
};

const MAX_ACTIVE: u32 = 20;
/// The rows of open runs are in memory, so no run starts while there are this many.
const MAX_OPEN_ROWS: usize = 50_000;
/// About how many packs one round starts, which bounds the size of its statements.
const PACKS_PER_ROUND: usize = 5000;

impl TriggerWorker {
    fn room(&self) -> usize {
        let rows: usize = self.open.values().map(|run| run.rows.len()).sum();
        let max_active = self.rules.trigger.max_active.unwrap_or(MAX_ACTIVE) as usize;
        if rows < MAX_OPEN_ROWS { max_active.saturating_sub(self.active()) } else { 0 }
    }

    /// The keys that open runs hold, except the run of this name.
    fn busy_keys(&self, except: Option<&String>) -> HashSet<&str> {
        let others = self.open.iter().filter(|(name, _)| Some(*name) != except);
        others.flat_map(|(_, run)| &run.rows).map(|row| row.key.as_str()).collect()
    }

    /// Lets the retries and reruns go that the command line has created as suspended, as far as there is room.
    pub(super) async fn admit_held_runs(&mut self, runs: &TriggeredRuns) -> Result<(), PackError> {
        let mut awaited_keys = std::mem::take(&mut self.awaited_keys);
        if !awaited_keys.is_empty() {
            let busy = self.busy_keys(None);
            awaited_keys.retain(|name, key| runs.contains_key(name) && busy.contains(key.as_str()));
        }
        self.awaited_keys = awaited_keys;
        for (name, run) in runs.iter().filter(|(_, run)| run.is_held) {
            // A retry ends its source before it starts, so it takes over that one's place and keys.
            let source = run.source.as_ref();
            let replaces_active =
                source.and_then(|source| self.open.get(source)).is_some_and(|open| open.state == LoadState::Running);
            if !self.open.contains_key(name) {
                if self.awaited_keys.contains_key(name) || !(replaces_active || self.room() > 0) {
                    continue;
                }
                let Some(foreign) = self.read_foreign_run(name).await? else { continue };
                let keys = foreign.keys();
                let busy = self.busy_keys(source);
                if let Some(key) = keys.iter().find(|key| busy.contains(key.as_str())) {
                    self.awaited_keys.insert(name.clone(), key.clone());
                    continue;
                }
                let catalog = self.catalog().await?;
                let facts = catalog.key_facts(&self.rules.trigger.template, KeySelection::Keys(&keys)).await?;
                let rows = self.row_maker().adopted(&foreign, name, false, &facts);
                self.save(&rows).await?;
                self.open.insert(name.clone(), OpenRun::new(rows, RunCreation::Done));
            }
            self.starter.release(name).await?;
        }
        Ok(())
    }

    pub(super) async fn start_runs(&mut self) -> Result<(), PackError> {
        let now = now_micros();
        self.deferred.retain(|_, deferral| deferral.until_micros > now);
        self.start_packs(LoadAction::Unload).await?;
        if self.rules.trigger.marker.is_some() {
            self.start_directories().await
        } else {
            self.start_packs(LoadAction::Load).await
        }
    }

    /// The names at the front of a queue that may start now.
    fn ready(&mut self, action: LoadAction, limits: BatchLimits) -> Vec<Vec<String>> {
        let room = self.room().min(PACKS_PER_ROUND / limits.packs.max(1));
        let Some(backlog) = self.backlog.as_ref().filter(|_| room > 0) else { return Vec::new() };
        let mut busy = self.busy_keys(None);
        if action == LoadAction::Load && self.rules.trigger.marker.is_some() {
            busy = busy.into_iter().map(directory_of).collect();
        }
        busy.extend(self.deferred.keys().map(String::as_str));
        let deferred_until = self.deferred.values().map(|deferral| deferral.until_micros).min();
        let queue = if action == LoadAction::Unload { &backlog.unloads } else { &backlog.loads };
        let ReadyBatches { batches, next_micros } = queue.ready(limits, room, now_micros(), |name| busy.contains(name));
        // Some of these may turn out to need no run, and then the next round fills their room.
        for micros in [(!batches.is_empty()).then_some(0), next_micros, deferred_until].into_iter().flatten() {
            self.run_again_at(micros);
        }
        batches
    }

    async fn start_packs(&mut self, action: LoadAction) -> Result<(), PackError> {
        let batches = self.ready(action, self.rules.batch.unwrap_or(BatchLimits::SINGLE));
        if batches.is_empty() {
            return Ok(());
        }
        let mut keys = batches.concat();
        let all = self.read_facts(KeySelection::Keys(&keys)).await?;
        let wanted = if action == LoadAction::Unload { KeyNeed::Unload } else { KeyNeed::Load };
        let (due, changed): (Vec<_>, Vec<_>) = all.iter().partition(|facts| self.rules.need(facts) == wanted);
        let mut due: HashMap<_, _> = due.into_iter().map(|facts| (facts.key.as_str(), facts)).collect();
        for key in self.keys_held_by_others(&all).await? {
            if due.remove(key).is_some() {
                self.defer(key, None);
            }
        }
        let plan = |batch: &Vec<String>| {
            let packs = Vec::from_iter(batch.iter().filter_map(|key| due.get(key.as_str()).copied()));
            self.row_maker().planned(action, &packs, None)
        };
        let planned = Vec::from_iter(batches.iter().map(plan));
        self.open_runs(planned).await?;
        keys.retain(|key| !self.deferred.contains_key(key));
        keys.into_iter().for_each(|name| self.note(&BacklogFinding { name, place: None }));
        changed.into_iter().for_each(|facts| self.note(&self.rules.finding(facts, now_micros())));
        self.create_executions().await
    }

    /// A directory that cannot be checked fails the round, and is then passed over, so that it keeps no other from starting.
    async fn start_directories(&mut self) -> Result<(), PackError> {
        for directory in self.ready(LoadAction::Load, BatchLimits::SINGLE).concat() {
            if self.room() == 0 {
                break;
            }
            let checked = self.checked_directory(&directory).await;
            let all = checked.inspect_err(|failure| self.defer(&directory, Some(failure.clone())))?;
            self.start_directory(directory, &all).await?;
        }
        Ok(())
    }

    /// What is in a directory. The catalog may learn of a marker before the packs, so the bucket has the last word.
    async fn checked_directory(&mut self, directory: &str) -> Result<Vec<KeyFacts>, PackError> {
        let all = self.read_facts(KeySelection::Directory(directory)).await?;
        if !matches!(self.rules.directory_need(&all), DirectoryNeed::Load { .. }) || all.len() >= DIRECTORY_KEYS {
            return Ok(all);
        }
        let changed = self.indexer.look_at_directory(&self.object, directory, &all).await?;
        self.keys_to_recheck.extend(changed);
        self.read_facts(KeySelection::Directory(directory)).await
    }

    async fn start_directory(&mut self, directory: String, all: &[KeyFacts]) -> Result<(), PackError> {
        let rules = self.rules.clone();
        let is_cut_short = all.len() >= DIRECTORY_KEYS;
        let marker_key = Vec::from_iter(rules.marker_of(&directory));
        let mut all = all.to_vec();
        if is_cut_short {
            all.retain(|facts| !marker_key.contains(&facts.key));
            all.extend(self.read_facts(KeySelection::Keys(&marker_key)).await?);
        }
        let DirectoryNeed::Load { marker, packs } = rules.directory_need(&all) else {
            self.note(&rules.directory_finding(&directory, &all, now_micros()));
            return Ok(());
        };
        if !self.keys_held_by_others(&all).await?.is_empty() {
            self.defer(&directory, None);
            return Ok(());
        }
        let rows = self.row_maker().planned(LoadAction::Load, &packs, Some(marker));
        if is_cut_short || packs.iter().map(|facts| param_bytes(&facts.key)).sum::<usize>() > PARAMS_BYTES {
            tracing::warn!(directory, "it has too many packs for one Execution, and is not loaded");
            let outcome = LoadOutcome::directory_too_large(now_micros());
            let refused = |row: &LoadRow| LoadRow { execution: String::new(), ..outcome.written_to(row) };
            self.save(&Vec::from_iter(rows.iter().map(refused))).await?;
        } else {
            self.open_runs(vec![rows]).await?;
        }
        self.note(&BacklogFinding { name: directory, place: None });
        self.create_executions().await
    }

    /// Stores the rows of new runs. Their Executions may be created only afterwards.
    async fn open_runs(&mut self, planned: Vec<Vec<LoadRow>>) -> Result<(), PackError> {
        self.save(&planned.concat()).await?;
        for rows in planned {
            if let Some(name) = rows.first().map(|row| row.execution.clone()) {
                self.open.insert(name, OpenRun::new(rows, RunCreation::Due(EarlierRequest::RuledOut)));
            }
        }
        Ok(())
    }
}
