//! Gives the room under `maxActive` away: first to retries and reruns, then to unloads, and then to loads. No key ever
//! has two runs at once, so runs for one key end in the order in which they start.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    backlog::{BacklogFinding, BatchLimits, ReadyBatches},
    following::OpenRun,
    loads::{LoadOutcome, PARAMS_BYTES, param_bytes},
    rules::{DirectoryNeed, KeyNeed},
    worker::{TriggerWorker, TriggeredRuns, now_micros},
};
use crate::controllers::pack::{
    PackError,
    catalog::{DIRECTORY_KEYS, KeyFacts, KeySelection, LoadAction, LoadRow, LoadState},
    keys::directory_of,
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
                self.open.insert(name.clone(), OpenRun::new(rows, true));
            }
            self.starter.release(name).await?;
        }
        Ok(())
    }

    pub(super) async fn start_runs(&mut self) -> Result<(), PackError> {
        let now = now_micros();
        self.deferred.retain(|_, until| *until > now);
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
        let now = now_micros();
        busy.extend(self.unreadable_directories.iter().map(String::as_str));
        let deferred = self.deferred.iter().filter(|(_, until)| **until > now);
        busy.extend(deferred.clone().map(|(name, _)| name.as_str()));
        let deferred_until = deferred.map(|(_, until)| *until).min();
        let queue = if action == LoadAction::Unload { &backlog.unloads } else { &backlog.loads };
        let ReadyBatches { batches, next_micros } = queue.ready(limits, room, now, |name| busy.contains(name));
        // Some of these may turn out to need no run, and then the next round fills their room.
        for micros in [(!batches.is_empty()).then_some(0), next_micros, deferred_until].into_iter().flatten() {
            self.run_again_at(micros);
        }
        batches
    }

    /// The keys whose last run belongs to another PackReconcile of this namespace, perhaps a deleted one, and has not ended.
    async fn keys_held_by_others<'a>(&self, all: &'a [KeyFacts]) -> Result<HashSet<&'a str>, PackError> {
        let is_others = |last: &&LoadRow| {
            let is_neighbour = last.owner.split_once('/').is_some_and(|(namespace, _)| namespace == self.namespace);
            last.state.is_open() && last.owner != self.owner && is_neighbour
        };
        let mut by_run = HashMap::<_, Vec<_>>::new();
        for last in all.iter().filter_map(|facts| facts.last.as_ref()).filter(is_others) {
            by_run.entry(&last.execution).or_default().push(last.key.as_str());
        }
        let mut held = HashSet::new();
        for (name, keys) in by_run {
            if self.starter.get(name).await?.is_some_and(|run| !run.has_ended()) {
                held.extend(keys);
            }
        }
        Ok(held)
    }

    /// Passes a key or a directory over for a while. No watch tells this trigger when another's run ends.
    fn defer(&mut self, name: &str) {
        let wait = Duration::from(self.object.spec.backoff_config().max_backoff);
        let until = now_micros().saturating_add(wait.as_micros().try_into().unwrap_or(i64::MAX));
        self.deferred.insert(name.to_owned(), until);
    }

    async fn start_packs(&mut self, action: LoadAction) -> Result<(), PackError> {
        let batches = self.ready(action, self.rules.batch.unwrap_or(BatchLimits::SINGLE));
        if batches.is_empty() {
            return Ok(());
        }
        let keys = batches.concat();
        let all = self.read_facts(KeySelection::Keys(&keys)).await?;
        let wanted = if action == LoadAction::Unload { KeyNeed::Unload } else { KeyNeed::Load };
        let (due, changed): (Vec<_>, Vec<_>) = all.iter().partition(|facts| self.rules.need(facts) == wanted);
        let due: HashMap<_, _> = due.into_iter().map(|facts| (&facts.key, facts)).collect();
        let mut held = self.keys_held_by_others(&all).await?;
        held.retain(|key| due.contains_key(&key.to_string()));
        if !held.is_empty() {
            // The next round forms the batches anew without them.
            held.into_iter().for_each(|key| self.defer(key));
            return Ok(());
        }
        let plan = |batch: &Vec<String>| {
            let packs = Vec::from_iter(batch.iter().filter_map(|key| due.get(key).copied()));
            self.row_maker().planned(action, &packs, None)
        };
        let planned = Vec::from_iter(batches.iter().map(plan));
        self.open_runs(planned).await?;
        keys.into_iter().for_each(|name| self.note(&BacklogFinding { name, place: None }));
        changed.into_iter().for_each(|facts| self.note(&self.rules.finding(facts, now_micros())));
        self.create_executions().await
    }

    /// A directory that cannot be checked is tried again only after all others, so it keeps none from starting.
    async fn start_directories(&mut self) -> Result<(), PackError> {
        let mut first_failure = Ok(());
        let mut directories = self.ready(LoadAction::Load, BatchLimits::SINGLE).concat();
        if directories.is_empty() && self.room() > 0 && !std::mem::take(&mut self.unreadable_directories).is_empty() {
            directories = self.ready(LoadAction::Load, BatchLimits::SINGLE).concat();
        }
        for directory in directories {
            if self.room() == 0 {
                break;
            }
            match self.checked_directory(&directory).await {
                Ok(all) => self.start_directory(directory, &all).await?,
                Err(failure) => {
                    self.unreadable_directories.insert(directory);
                    first_failure = first_failure.and(Err(failure));
                }
            }
        }
        first_failure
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
            self.defer(&directory);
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
                self.open.insert(name, OpenRun::new(rows, false));
            }
        }
        Ok(())
    }
}
