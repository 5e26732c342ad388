//! Says what a key or a directory needs from a trigger. It is pure: all that it knows is the spec and the catalog's facts.
//!
//! A pack needs a load unless the *last* run for its key was a load of its current generation and ETag. An earlier run
//! for the same content does not count, because a later one has replaced what it loaded.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::backlog::{BacklogEntry, BacklogFinding, BatchLimits, Shelf};
use crate::{
    api::{PackBatch, PackOrder, PackReconcileSpec, ReloadRequest, Trigger, quantity},
    controllers::pack::{
        catalog::{KeyFacts, LoadAction, LoadRow, LoadState, RowState},
        keys::KeyFilter,
    },
    engine::InvalidSpec,
};

const BATCH_PACKS: u32 = 100;
const BATCH_WAIT: Duration = Duration::from_secs(60);
/// The reason of the loads of a directory that has too many packs for the params of one Execution.
pub const DIRECTORY_TOO_LARGE: &str = "DirectoryTooLarge";

/// A trigger's spec, checked and with its defaults filled in.
pub struct TriggerRules {
    pub spec: PackReconcileSpec,
    pub trigger: Trigger,
    pub batch: Option<BatchLimits>,
    filter: KeyFilter,
}

/// What one key needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyNeed {
    Nothing,
    /// It would need a load, but is a work file.
    Skip,
    Load,
    Unload,
}

/// What the packs right in one directory need, under a trigger with a marker.
pub enum DirectoryNeed<'a> {
    Nothing,
    /// This many need a load, but the marker is not there, or a pack is archived.
    Wait(u64),
    /// All of its packs are loaded together, since a load may replace what the directory had before.
    Load {
        marker: &'a KeyFacts,
        packs: Vec<&'a KeyFacts>,
    },
}

impl TriggerRules {
    pub fn new(spec: &PackReconcileSpec, trigger: &Trigger) -> Result<Self, InvalidSpec> {
        if trigger.on_delete.as_ref() == Some(&trigger.template) {
            let problem = "it must differ from spec.trigger.template, or a run could not tell a load from an unload";
            return Err(InvalidSpec::new("spec.trigger.onDelete", problem));
        }
        Ok(Self {
            spec: spec.clone(),
            trigger: trigger.clone(),
            batch: trigger.batch.as_ref().map(batch_limits).transpose()?,
            filter: KeyFilter::new(spec)?,
        })
    }

    pub fn is_oldest_first(&self) -> bool {
        self.trigger.order == Some(PackOrder::OldestFirst)
    }

    pub fn marker_of(&self, directory: &str) -> Option<String> {
        Some(format!("{directory}{}", self.trigger.marker.as_ref()?))
    }

    fn is_skipped(&self, key: &str) -> bool {
        self.trigger.skip_work_files != Some(false) && self.filter.is_work_file(key)
    }

    /// Whether 0.1.0 has run this pack, which left a row in `<table>_runs` and none in the ledger.
    pub fn predates_ledger(&self, facts: &KeyFacts) -> bool {
        facts.last.is_none() && facts.has_run && facts.generation == 1
    }

    pub fn need(&self, facts: &KeyFacts) -> KeyNeed {
        let is_marker = self.spec.is_marker(&facts.key);
        let is_loaded = |last: &LoadRow| {
            // An unload has another template, and so may the retry of a run from before `template` was changed.
            let is_same = (last.generation, &last.etag, &last.template)
                == (facts.generation, &facts.etag, &self.trigger.template);
            is_same && last.reload_micros.is_none() && facts.has_run
        };
        let need = match (facts.state, &facts.last) {
            (_, Some(last)) if facts.state != RowState::Missing && is_loaded(last) => KeyNeed::Nothing,
            (RowState::Indexed, _) if !is_marker => KeyNeed::Load,
            // A first marker says nothing new about packs that were loaded before the trigger had markers.
            (RowState::Marker, last) if is_marker && (last.is_some() || facts.generation > 1) => KeyNeed::Load,
            (RowState::Missing, Some(last)) if self.trigger.on_delete.is_some() && !is_marker && last.leaves_data() => {
                let is_untried = last.action == LoadAction::Load || last.reload_micros.is_some();
                if is_untried { KeyNeed::Unload } else { KeyNeed::Nothing }
            }
            _ => KeyNeed::Nothing,
        };
        let is_too_old = self.trigger.since.is_some_and(|since| facts.last_modified < since.as_second());
        match need {
            KeyNeed::Nothing => need,
            _ if !self.filter.covers(&facts.key) => KeyNeed::Nothing,
            KeyNeed::Load if is_too_old => KeyNeed::Nothing,
            KeyNeed::Load if self.is_skipped(&facts.key) => {
                if is_marker {
                    KeyNeed::Nothing
                } else {
                    KeyNeed::Skip
                }
            }
            _ => need,
        }
    }

    /// `all` is what is right in the directory.
    pub fn directory_need<'a>(&self, all: &'a [KeyFacts]) -> DirectoryNeed<'a> {
        let marker = all.iter().find(|facts| facts.state == RowState::Marker && self.spec.is_marker(&facts.key));
        let is_data = |facts: &&KeyFacts| {
            self.filter.covers(&facts.key) && !self.spec.is_marker(&facts.key) && !self.is_skipped(&facts.key)
        };
        let packs = Vec::from_iter(all.iter().filter(is_data).filter(|facts| facts.state == RowState::Indexed));
        let due = packs.iter().filter(|facts| self.need(facts) == KeyNeed::Load).count() as u64;
        let Some(marker) = marker else {
            return if due == 0 { DirectoryNeed::Nothing } else { DirectoryNeed::Wait(due) };
        };
        // A directory that has been emptied is loaded as such, but one that never had packs is not.
        let is_rewritten = self.need(marker) == KeyNeed::Load && (marker.last.is_some() || !packs.is_empty());
        // A template takes an empty list to mean that the data is gone, which is not so if it is excluded or corrupt.
        let is_left_out = |facts: &KeyFacts| {
            let is_there =
                matches!(facts.state, RowState::Indexed | RowState::Rejected) && !self.is_skipped(&facts.key);
            let was_data = facts.last.as_ref().is_some_and(|last| last.action == LoadAction::Load);
            is_there && (was_data || is_data(&facts))
        };
        let is_rewritten = is_rewritten && !(packs.is_empty() && all.iter().any(is_left_out));
        let is_refused = marker.last.as_ref().is_some_and(|last| last.reason == DIRECTORY_TOO_LARGE);
        if !is_rewritten && (due == 0 || is_refused) {
            DirectoryNeed::Nothing
        } else if all.iter().filter(is_data).any(|facts| facts.state == RowState::Archived) {
            DirectoryNeed::Wait(due)
        } else {
            DirectoryNeed::Load { marker, packs }
        }
    }

    /// Where a key belongs in the backlog. With a marker, the loads are there by directory instead.
    pub fn finding(&self, facts: &KeyFacts, now_micros: i64) -> BacklogFinding {
        let shelf = match self.need(facts) {
            KeyNeed::Nothing => None,
            KeyNeed::Load => self.trigger.marker.is_none().then_some(Shelf::Loads),
            KeyNeed::Unload => Some(Shelf::Unloads),
            KeyNeed::Skip => Some(Shelf::WorkFiles),
        };
        BacklogFinding { name: facts.key.clone(), place: shelf.map(|shelf| (shelf, entry(facts, now_micros))) }
    }

    pub fn directory_finding(&self, directory: &str, all: &[KeyFacts], now_micros: i64) -> BacklogFinding {
        let place = match self.directory_need(all) {
            DirectoryNeed::Nothing => None,
            DirectoryNeed::Wait(packs) => Some((Shelf::Unmarked, BacklogEntry { packs, ..BacklogEntry::default() })),
            DirectoryNeed::Load { marker, packs } => {
                let due = packs.into_iter().filter(|facts| self.need(facts) == KeyNeed::Load);
                Some((Shelf::Loads, directory_entry(marker, due, now_micros)))
            }
        };
        BacklogFinding { name: directory.to_owned(), place }
    }

    /// The key's last row with a mark that has it run again, if the request is about it.
    pub fn reloaded(&self, facts: &KeyFacts, request: &ReloadRequest, now_micros: i64) -> Option<LoadRow> {
        let last = facts.last.as_ref()?;
        let has_failed = matches!(last.state, LoadState::Failed | LoadState::Cancelled);
        let can_run = match facts.state {
            RowState::Missing => last.action == LoadAction::Unload && has_failed,
            _ => true,
        };
        let is_wanted = facts.key.starts_with(&request.prefix)
            && (has_failed || !request.failed)
            && request.since.is_none_or(|since| facts.last_modified >= since.as_second());
        (can_run && is_wanted && last.reload_micros.is_none() && self.filter.covers(&facts.key)).then(|| LoadRow {
            reload_micros: Some(now_micros),
            revision: last.revision + 1,
            ..last.clone()
        })
    }
}

fn entry(facts: &KeyFacts, now_micros: i64) -> BacklogEntry {
    let last = facts.last.as_ref();
    let asked = last.and_then(|last| last.reload_micros.max(last.finished_micros));
    let since_micros = facts.indexed_micros.max(asked.unwrap_or_default()).min(now_micros);
    BacklogEntry { packs: 1, size: facts.size, modified: facts.last_modified, since_micros }
}

/// A directory takes its turn by its marker. It has waited since the marker or its first pack came, whichever was later.
pub fn directory_entry<'a>(
    marker: &KeyFacts,
    due: impl Iterator<Item = &'a KeyFacts>,
    now_micros: i64,
) -> BacklogEntry {
    let own = entry(marker, now_micros);
    let waits = Vec::from_iter(due.map(|facts| entry(facts, now_micros).since_micros));
    let since_micros = own.since_micros.max(waits.iter().copied().min().unwrap_or_default());
    BacklogEntry { packs: waits.len().max(1) as u64, since_micros, ..own }
}

fn batch_limits(batch: &PackBatch) -> Result<BatchLimits, InvalidSpec> {
    let bytes = match &batch.max_bytes {
        None => Some(f64::MAX),
        Some(IntOrString::Int(bytes)) => Some(f64::from(*bytes)),
        Some(IntOrString::String(text)) => quantity::parse(text),
    };
    let invalid = || InvalidSpec::new("spec.trigger.batch.maxBytes", "it must be a size above 0, such as 256Mi");
    Ok(BatchLimits {
        packs: batch.max_packs.unwrap_or(BATCH_PACKS) as usize,
        bytes: bytes.filter(|bytes| *bytes >= 1.0).ok_or_else(invalid)? as u64,
        wait: batch.max_wait.map_or(BATCH_WAIT, Duration::from),
    })
}
