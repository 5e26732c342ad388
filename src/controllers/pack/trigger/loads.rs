//! Turns packs into rows of the ledger, rows into an Execution, and an Execution that someone else made back into rows.
//! It is pure.

use std::collections::HashMap;

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::rules::{DIRECTORY_TOO_LARGE, TriggerRules};
use crate::{
    api::{Execution, Phase, Reason, marks},
    controllers::pack::{
        catalog::{KeyFacts, LoadAction, LoadRow, LoadState, StartedRun},
        keys::{directory_of, partition_of},
    },
    runs::RunSummary,
};

/// The most that the packs of one Execution may take in its params. Its spec may have 640 KiB, with its template's steps.
pub const PARAMS_BYTES: usize = 448 << 10;

/// About how much one pack takes in params, with the usual lengths of a bucket's name and an ETag.
pub fn param_bytes(key: &str) -> usize {
    let partition = if key.contains('=') { Value::from(partition_of(key)).to_string().len() } else { 0 };
    176 + Value::from(key).to_string().len() + partition
}

/// How an Execution stands, in the columns of the ledger.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadOutcome {
    pub state: LoadState,
    reason: String,
    message: String,
    finished_micros: Option<i64>,
}

impl LoadOutcome {
    pub fn of(run: &RunSummary) -> Self {
        let state = match run.phase {
            Some(Phase::Succeeded) => LoadState::Succeeded,
            Some(Phase::Failed) => LoadState::Failed,
            Some(Phase::Cancelled) => LoadState::Cancelled,
            Some(Phase::Tombstoned) => LoadState::Stuck,
            _ => LoadState::Running,
        };
        let reason = run.reason.map_or("", Reason::as_str).to_owned();
        let finished_micros = run.finished_at.map(|at| at.as_microsecond());
        Self { state, reason, message: run.message.replace('\0', " "), finished_micros }
    }

    pub fn deleted(now_micros: i64) -> Self {
        let message = "the Execution was deleted before its outcome was recorded".to_owned();
        Self { state: LoadState::Cancelled, reason: "Deleted".to_owned(), message, finished_micros: Some(now_micros) }
    }

    pub fn directory_too_large(now_micros: i64) -> Self {
        let message = format!(
            "the packs of the directory take more than {} KiB in params; write fewer files, or use batch in place of marker",
            PARAMS_BYTES >> 10
        );
        Self {
            state: LoadState::Failed,
            reason: DIRECTORY_TOO_LARGE.to_owned(),
            message,
            finished_micros: Some(now_micros),
        }
    }

    pub fn is_in(&self, row: &LoadRow) -> bool {
        (row.state, &row.reason) == (self.state, &self.reason)
    }

    pub fn written_to(&self, row: &LoadRow) -> LoadRow {
        let Self { state, reason, message, finished_micros } = self.clone();
        LoadRow { state, reason, message, finished_micros, revision: row.revision + 1, ..row.clone() }
    }
}

/// One pack as an Execution's params have it.
#[derive(Deserialize)]
struct PackParam {
    bucket: String,
    key: String,
    etag: String,
    size: Option<u64>,
    records: Option<u64>,
    /// 0.1.0 gave none.
    generation: Option<u64>,
}

/// What an Execution that the trigger has not planned is about: a retry, a rerun, or a run of 0.1.0.
pub struct ForeignRun {
    template: String,
    packs: Vec<PackParam>,
    is_batch: bool,
    /// The key of the marker, if it loads a directory.
    marker: Option<String>,
}

impl ForeignRun {
    /// Anyone can label an Execution as a trigger's, so whatever does not look like a pack of this bucket is left out.
    pub fn new(rules: &TriggerRules, template: &str, params: &Map<String, Value>) -> Self {
        let is_storable = |text: &str| text.len() <= 1024 && !text.contains('\0');
        let list = params.get("packs").and_then(Value::as_array).filter(|list| !list.is_empty());
        let given = list.map_or_else(|| Vec::from_iter(params.get("pack")), |list| list.iter().collect());
        let mut packs = Vec::from_iter(given.into_iter().filter_map(|pack| PackParam::deserialize(pack).ok()));
        packs.retain(|pack| {
            let fits = [pack.size, pack.records, pack.generation].into_iter().flatten().all(|it| it >> 63 == 0);
            fits && pack.bucket == rules.spec.source.bucket && is_storable(&pack.key) && is_storable(&pack.etag)
        });
        packs.sort_by(|one, other| one.key.cmp(&other.key));
        packs.dedup_by(|one, other| one.key == other.key);
        let directory = params.get("directory").and_then(Value::as_str).filter(|directory| is_storable(directory));
        let marker = directory.and_then(|directory| rules.marker_of(directory));
        packs.retain(|pack| Some(&pack.key) != marker.as_ref());
        Self { template: template.to_owned(), packs, is_batch: list.is_some() || marker.is_some(), marker }
    }

    pub fn keys(&self) -> Vec<String> {
        self.packs.iter().map(|pack| pack.key.clone()).chain(self.marker.clone()).collect()
    }

    fn is_unload(&self, rules: &TriggerRules) -> bool {
        rules.trigger.on_delete.as_ref() == Some(&self.template)
    }
}

/// Makes the rows of one trigger.
pub struct RowMaker<'a> {
    pub rules: &'a TriggerRules,
    pub owner: &'a str,
    pub now_micros: i64,
}

impl RowMaker<'_> {
    /// The row that follows the key's last.
    fn next(&self, facts: &KeyFacts, action: LoadAction) -> LoadRow {
        let last = facts.last.as_ref();
        let template = &self.rules.trigger.template;
        LoadRow {
            bucket: self.rules.spec.source.bucket.clone(),
            key: facts.key.clone(),
            etag: facts.etag.clone(),
            generation: facts.generation,
            template: template.clone(),
            action,
            state: LoadState::Running,
            started_micros: self.now_micros.max(last.map_or(0, |last| last.started_micros + 1)),
            load_template: template.clone(),
            ordinal: last.map_or(0, |last| last.ordinal) + 1,
            owner: self.owner.to_owned(),
            size: facts.size,
            records: facts.records,
            modified: facts.last_modified,
            was_loaded: last.is_some_and(LoadRow::leaves_data),
            ..LoadRow::default()
        }
    }

    /// The rows of a new Execution. Its name follows from them, so that two operators which overlap start one run.
    pub fn planned(&self, action: LoadAction, packs: &[&KeyFacts], marker: Option<&KeyFacts>) -> Vec<LoadRow> {
        let TriggerRules { spec, trigger, batch, .. } = self.rules;
        let template = trigger.on_delete.as_ref().filter(|_| action == LoadAction::Unload).unwrap_or(&trigger.template);
        let mut rows = Vec::from_iter(packs.iter().map(|facts| self.next(facts, action)));
        rows.extend(marker.map(|facts| self.next(facts, LoadAction::Marker)));
        let members = Vec::from_iter(rows.iter().map(|row| (&row.key, &row.etag, row.modified, row.ordinal)));
        let identity = json!([template, trigger.template, spec.catalog, spec.source.bucket, members]);
        let execution = marks::derived(template, &identity.to_string());
        let is_batch = batch.is_some() || marker.is_some();
        let named = |row| LoadRow { template: template.clone(), execution: execution.clone(), is_batch, ..row };
        count_in_marker(rows.into_iter().map(named).collect())
    }

    /// The rows of an Execution that the trigger has not planned. If it is in the ledger already, they are its own.
    ///
    /// A run of older content becomes its key's last like any other, so the current content is loaded again after it.
    pub fn adopted(&self, run: &ForeignRun, execution: &str, has_ended: bool, facts: &[KeyFacts]) -> Vec<LoadRow> {
        // A name can be used again, so rows that have ended are not those of an Execution that has not.
        let is_own = |last: &LoadRow| last.execution == execution && (has_ended || last.state.is_open());
        let own = Vec::from_iter(facts.iter().filter_map(|facts| facts.last.clone()).filter(is_own));
        if !own.is_empty() {
            return own;
        }
        let facts: HashMap<_, _> = facts.iter().map(|facts| (&facts.key, facts)).collect();
        let action = if run.is_unload(self.rules) { LoadAction::Unload } else { LoadAction::Load };
        let row = |pack: &PackParam| {
            let facts = facts.get(&pack.key)?;
            // Runs that nothing has kept apart, such as two of 0.1.0, may end in either order. Another follows them both.
            let overlaps = facts.last.as_ref().is_some_and(|last| last.state.is_open() && last.etag != pack.etag);
            Some(LoadRow {
                reload_micros: overlaps.then_some(self.now_micros),
                etag: pack.etag.clone(),
                generation: pack.generation.unwrap_or(u64::from(pack.etag == facts.etag)),
                size: pack.size.unwrap_or_default(),
                records: pack.records,
                ..self.next(facts, action)
            })
        };
        let mut rows = Vec::from_iter(run.packs.iter().filter_map(row));
        if let Some(marker) = run.marker.as_ref().and_then(|key| facts.get(key)) {
            // Params do not say which marker a run was for. It was the last one if no load of the directory came since.
            let is_repeat = |last: &&LoadRow| {
                let of_same_run = |row: &LoadRow| {
                    let own = facts.get(&row.key).and_then(|facts| facts.last.as_ref());
                    own.is_some_and(|own| own.execution == last.execution && own.generation == row.generation)
                };
                rows.iter().all(of_same_run) && last.records == Some(rows.len() as u64)
            };
            let generation = marker.last.as_ref().filter(is_repeat).map_or(0, |last| last.generation);
            rows.push(LoadRow { generation, ..self.next(marker, LoadAction::Marker) });
        }
        let named = |row| LoadRow {
            template: run.template.clone(),
            execution: execution.to_owned(),
            is_batch: run.is_batch,
            ..row
        };
        count_in_marker(rows.into_iter().map(named).collect())
    }

    /// The row for a pack that 0.1.0 has run, and whose Execution is gone or has succeeded. `runs` are all for its key.
    pub fn inherited(&self, facts: &KeyFacts, runs: &[StartedRun]) -> Option<LoadRow> {
        let run = runs.iter().find(|run| run.etag == facts.etag)?;
        let is_overtaken = runs.iter().any(|other| other.started_micros > run.started_micros);
        let (state, reason, message) = if is_overtaken {
            (LoadState::Failed, "Overtaken", "other content was loaded later, and this was then restored; reload it")
        } else {
            (LoadState::Succeeded, "Assumed", "it was started before outcomes were recorded")
        };
        Some(LoadRow {
            execution: run.execution.clone(),
            state,
            reason: reason.to_owned(),
            message: message.to_owned(),
            started_micros: run.started_micros,
            was_loaded: is_overtaken,
            ..self.next(facts, LoadAction::Load)
        })
    }
}

/// A marker has no records of its own, so its row keeps the number of packs in its run there.
fn count_in_marker(mut rows: Vec<LoadRow>) -> Vec<LoadRow> {
    let packs = rows.len().saturating_sub(1) as u64;
    rows.iter_mut().filter(|row| row.action == LoadAction::Marker).for_each(|row| row.records = Some(packs));
    rows
}

/// The Execution that these rows stand for. The same rows give the same one, in whatever order they come.
pub fn execution_of(rows: &[LoadRow], is_oldest_first: bool, label: &str) -> Option<Execution> {
    let first = rows.first()?;
    let marker = rows.iter().find(|row| row.action == LoadAction::Marker);
    let mut packs = Vec::from_iter(rows.iter().filter(|row| row.action != LoadAction::Marker));
    packs.sort_by_key(|row| (marker.is_none().then_some(row.modified), &row.key));
    if marker.is_none() && !is_oldest_first {
        packs.reverse();
    }
    let param = |LoadRow { bucket, key, etag, size, records, generation, .. }: &LoadRow| {
        json!({
            "bucket": bucket, "key": key, "etag": etag, "size": size, "records": records,
            "generation": generation, "partition": partition_of(key),
        })
    };
    let mut execution = Execution::from_template(&first.execution, &first.template);
    execution.labels_mut().insert(marks::TRIGGER.to_owned(), label.to_owned());
    let params = &mut execution.spec.params;
    if first.is_batch {
        params.insert("packs".to_owned(), packs.into_iter().map(param).collect());
    } else {
        params.insert("pack".to_owned(), param(first));
    }
    params.extend(marker.map(|marker| ("directory".to_owned(), directory_of(&marker.key).into())));
    Some(execution)
}
