//! `spec.overrides`: has a step, an item or an undo count as succeeded without doing its work.
//!
//! An override takes effect when its step's turn has come, so that the steps keep their order. One that can have no
//! effect is listed in status with the reason.

use std::collections::BTreeMap;

use super::{attempt::Attempt, graph::Graph};
use crate::{
    api::{Execution, Override, Reason, StepKey, StepList, StepPhase, text},
    engine::{Cause, sizes},
};

const IGNORED_SHOWN: usize = 20;

/// The cause for which work is stopped, so that an override can take effect.
pub fn stopping() -> Cause {
    Cause::new(Reason::Overridden, "it was stopped for an override")
}

pub fn withdrawn() -> Cause {
    Cause::new(Reason::Overridden, "it was stopped for an override, which was then removed")
}

/// Those that it has of its own, and then those that its source had not yet applied.
fn all(execution: &Execution) -> impl Iterator<Item = &Override> {
    execution.specs().flat_map(|spec| &spec.overrides)
}

/// The overrides that name something. Of two for the same step, the first counts.
pub fn by_key(execution: &Execution) -> BTreeMap<StepKey, &Override> {
    let mut found = BTreeMap::new();
    for entry in all(execution) {
        if let Ok(key) = execution.find_work(&entry.step) {
            found.entry(key).or_insert(entry);
        }
    }
    found
}

/// Why an override cannot take effect, although its step has not ended.
fn fault(execution: &Execution, steps: StepList, key: StepKey, entry: &Override) -> Option<String> {
    let output = entry.output.as_ref();
    if let Some(error) = output.and_then(|output| sizes::check_output(output, usize::MAX).err()) {
        return Some(error.to_string());
    }
    let items = steps.get(key.step)?.for_each.as_ref().filter(|_| key.item.is_none())?;
    let spec = execution.step(key.step);
    if !spec.continue_on_error && items.items.iter().any(|item| item.phase == StepPhase::Failed) {
        return Some("one of its items has already failed".to_owned());
    }
    (output.is_some() && spec.undo.is_some())
        .then(|| "its undo needs the outputs of the items that have run; leave out output, or name items".to_owned())
}

/// The entries of `spec.overrides` of a stored Execution that have no effect, each with why.
pub fn ignored_overrides(execution: &Execution) -> Vec<String> {
    ignored(execution, execution.stored_steps(), execution.has_ended())
}

pub fn ignored(execution: &Execution, steps: StepList, has_ended: bool) -> Vec<String> {
    if execution.spec.overrides.is_empty() || (execution.sections().0.is_empty() && !has_ended) {
        return Vec::new();
    }
    let counted = by_key(execution);
    let why = |entry: &Override| match execution.find_work(&entry.step) {
        Err(error) => Some(error.to_string()),
        Ok(key) if counted[&key].step != entry.step => Some(format!("it repeats {:?}", counted[&key].step)),
        Ok(key) if key.find(steps).is_some_and(|work| work.is_overridden() && !work.inherited) => None,
        Ok(key) => why_too_late(steps, key)
            .or_else(|| fault(execution, steps, key, entry))
            .or_else(|| has_ended.then(|| "the Execution has ended".to_owned())),
    };
    let describe = |entry: &Override| Some(text::message(&format!("{}: {}", entry.step, why(entry)?)));
    execution.spec.overrides.iter().filter_map(describe).take(IGNORED_SHOWN).collect()
}

fn why_too_late(steps: StepList, key: StepKey) -> Option<String> {
    let step = steps.get(key.step)?;
    // A retry learns how many items a step has only when that starts.
    let total = step.for_each.as_ref().filter(|_| step.started_at.is_some()).map(|items| items.total);
    if let Some((_, total)) = key.item.zip(total).filter(|(index, total)| index >= total) {
        return Some(format!("the step has {total} items, and the first has the index 0"));
    }
    let phase = match key.find(steps) {
        _ if step.has_succeeded(key.item) => StepPhase::Succeeded,
        Some(work) => work.phase,
        None => step.phase,
    };
    phase.is_final().then(|| format!("it has already ended as {}", phase.as_str()))
}

impl<'a> Graph<'a> {
    /// The override that is to take effect on this step or item.
    pub fn override_of(&self, key: StepKey) -> Option<&'a Override> {
        let entry = *self.overrides().get(&key)?;
        fault(self.execution(), self.steps().into(), key, entry).is_none().then_some(entry)
    }

    /// Stops what the overridden steps have under way, and ends those that have nothing left.
    pub fn apply_overrides(&mut self) {
        for key in Vec::from_iter(self.overrides().keys().copied()) {
            let attempt = key.find(self.steps()).map(Attempt::of);
            if matches!(attempt, None | Some(Attempt::NotStarted | Attempt::Finished))
                || self.override_of(key).is_none()
            {
                continue;
            }
            if self[key].for_each.is_none() || self[key].parked {
                self.stop(key, stopping());
            } else {
                Vec::from_iter(self.open_items(key.step)).into_iter().for_each(|item| self.stop(item, stopping()));
                self.sum_up_items(key.step, None);
            }
        }
    }

    /// Ends a step or an item that has nothing under way, if it has an override. Returns whether it has.
    pub fn end_if_overridden(&mut self, key: StepKey) -> bool {
        let Some(entry) = self.override_of(key) else { return false };
        // The answer that a call has failed on is no output. Real ones, as of items or a source, are kept.
        let has_output = self[key].for_each.is_some() || self[key].reason == Some(Reason::FailIfTrue);
        if entry.output.is_some() || (!has_output && self[key].started_at.is_some()) {
            self.keep_given_output(key, &entry.output.clone().unwrap_or_default().into());
        }
        let note = entry.note.as_deref().unwrap_or("spec.overrides names it");
        self.end(key, StepPhase::Succeeded, Some(Cause::new(Reason::Overridden, note)));
        true
    }
}
