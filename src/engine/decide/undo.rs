//! Undo: when an Execution does not succeed, takes back what its steps did or may have done.
//!
//! An undo is a step like any other, which the plan places after the undos of all later steps. What is particular to it
//! is here: whether there is something to undo, and what it reads. Its failure is in `parking`.

use serde_json::Value;

use super::{carried::digest, graph::Graph};
use crate::{
    api::{Items, Origin, Phase, Reason, StepKey, StepPhase, StepStatus},
    engine::{Cause, outcome::Output},
};

/// How many steps the message about what was not undone names.
const NAMES_SHOWN: usize = 5;

impl Graph<'_> {
    /// Calls for the undos if the Execution is not going to succeed. A retry that takes its place inherits that duty.
    pub fn begin_undo(&mut self) {
        let has_failed = matches!(self.outcome(), Some(Phase::Failed | Phase::Cancelled));
        if has_failed && self.execution().superseded_by().is_none() && !self.execution().lacks_key() {
            self.add_undos();
        }
    }

    /// The step or item that this one undoes, if this is an undo.
    fn undone_by(&self, undo: StepKey) -> Option<StepKey> {
        Some(StepKey { step: self.plan().steps[undo.step].undoes?, item: undo.item })
    }

    fn needs_undoing(&self, key: StepKey) -> bool {
        let work = key.find(self.steps());
        let is_finished = work.and_then(|work| self.execution().origin_of(work)).is_some_and(|origin| origin.succeeded);
        !is_finished && (self.steps()[key.step].has_succeeded(key.item) || work.is_some_and(StepStatus::is_in_doubt))
    }

    /// The earlier Execution in which this undo's step or item has had its effect. The undo sees the params and the name
    /// of that one, since those are what the effect was made with.
    pub fn origin_to_undo(&self, undo: StepKey) -> Option<&Origin> {
        self.execution().origin_of(self.undone_by(undo)?.find(self.steps())?)
    }

    fn items_to_undo(&self, step: usize) -> impl Iterator<Item = usize> {
        let started = self.steps()[step].for_each.as_ref().map_or(0, |items| items.started);
        (0..started).filter(move |index| self.needs_undoing(StepKey { step, item: Some(*index) }))
    }

    pub fn cause_not_to_undo(&self, undo: StepKey) -> Result<Option<Cause>, Cause> {
        let Some(undone) = self.undone_by(undo) else { return Ok(None) };
        let nothing = || Cause::new(Reason::NothingToUndo, "this Execution has no effect of the step to answer for");
        if undo.item.is_none() && self.plan().source_of_items(undo.step).is_some() {
            return Ok(self.items_to_undo(undone.step).next().is_none().then(nothing));
        }
        Ok(match &self.plan().steps[undo.step].when {
            _ if !self.needs_undoing(undone) => Some(nothing()),
            Some(when) if !self.scope(undo)?.holds(when)? => Some(Cause::new(Reason::WhenFalse, "when is false")),
            _ => None,
        })
    }

    /// Lists all of an undo's items at once, since they start from the last, and some have nothing to do.
    pub fn list_items_to_undo(&mut self, undo: usize, undone: usize) {
        let Some(Items { total, parallelism, .. }) = self.steps()[undone].for_each.as_deref() else { return };
        let name = &self.steps()[undo].name;
        let items: Vec<_> = self.items_to_undo(undone).map(|index| StepStatus::pending_item(name, index)).collect();
        let items =
            Items { total: *total, started: *total, succeeded: total - items.len(), parallelism: *parallelism, items };
        self.set_items(undo, items, None, Vec::new());
    }

    /// What an undo reads as `output`. The answer that a call failed on is not the output that the undo was written for.
    pub fn output_to_undo(&self, undo: StepKey) -> Option<Output> {
        let undone = self.undone_by(undo)?;
        let has_output = self.steps()[undone.step].has_succeeded(undone.item)
            || undone.find(self.steps()).is_some_and(|step| step.reason == Some(Reason::FailIfTrue));
        Some(if has_output { self.output_of(undone) } else { Output::default() })
    }

    /// Refuses to undo an item that had another value when it had its effect, in the source of this retry.
    pub fn check_item_to_undo(&self, undo: StepKey, item: Option<&Value>) -> Result<(), Cause> {
        let was = self.undone_by(undo).and_then(|undone| undone.find(self.steps())?.digest.as_ref());
        if was.is_none_or(|was| item.is_some_and(|item| digest(item) == *was)) {
            return Ok(());
        }
        let message =
            "the item had another value in the Execution that this one retries; undo it by hand, and skip this";
        Err(Cause::new(Reason::ExpressionFailed, message))
    }

    /// A sentence that names the steps whose effect stands, although the Execution has ended without success.
    pub fn not_undone(&self) -> Option<String> {
        let is_undone = |undo: StepKey| {
            let is_passed_over = undo.find(self.steps()).is_some_and(StepStatus::is_overridden);
            let is_left_out = undo.find(self.steps()).is_some_and(|work| work.phase == StepPhase::Skipped);
            is_left_out
                || (!is_passed_over && self.steps().get(undo.step).is_some_and(|it| it.has_succeeded(undo.item)))
        };
        let stands = |step: &usize| {
            let Some(undo) = self.plan().steps[*step].undo else { return false };
            match self.steps()[*step].for_each {
                Some(_) => self.items_to_undo(*step).any(|index| !is_undone(StepKey { step: undo, item: Some(index) })),
                None => self.needs_undoing((*step).into()) && !is_undone(undo.into()),
            }
        };
        let own = (0..self.plan().finally).rev().filter(stands).map(|step| self.steps()[step].name.clone());
        let repeated = self.execution().resumed_from().into_iter().flat_map(|from| &from.not_undone);
        let mut names: Vec<_> = own.chain(repeated.map(|name| format!("the first run of {name}"))).collect();
        if names.len() > NAMES_SHOWN {
            names.truncate(NAMES_SHOWN);
            names.push("and more".to_owned());
        }
        let has_failed = matches!(self.outcome(), Some(Phase::Failed | Phase::Cancelled));
        (has_failed && !names.is_empty()).then(|| format!("Not undone: {}.", names.join(", ")))
    }
}
