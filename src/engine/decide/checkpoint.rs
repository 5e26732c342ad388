//! `spec.checkpointEvery`: which decisions need not be stored yet, and what follows when a crash has lost them.
//!
//! A decision may stay in memory only if all that it changes is the start or the success of steps that are safe to
//! repeat. Two promises rest on this:
//!
//! - **What may have run is undone.** A step with an `undo` is not among those steps, so its attempt and its result are
//!   stored as they are without checkpoints. Guessing after a crash would not do: an undo would run for steps that never
//!   had, and would lack the output that it needs.
//! - **A run that crashes the operator runs out of budget.** After a crash, each step that may have run unrecorded is
//!   marked with `mayHaveActed`, and every change to a marked step is stored at once. So the next crash finds its call in
//!   status, and is counted. The mark also has a retry keep the step's idempotency key.
//!
//! A crash needs no flag of its own. A decision stays in memory only on top of a status that shows a call under way,
//! which the next process finds cut off, or on top of no status at all, for which see [`super::Observed::may_have_begun`].

use jiff::Timestamp;

use super::{attempt::Attempt, graph::Graph};
use crate::api::{Execution, ExecutionStatus, Phase, Step, StepKey, StepPhase, StepStatus};

/// Whether a step's calls may be sent again although they were answered. That takes a key by which the other side can
/// recognise them, which a `resource` step and a statement without `exactlyOnce` do not have.
///
/// Each of a step's `pages` begins without the mark of a crash, so one page could crash the operator again and again.
fn is_safe_to_repeat(step: &Step) -> bool {
    let has_key = step.http.is_some() || step.sql.as_ref().is_some_and(|sql| sql.exactly_once);
    let has_pages = step.http.as_ref().is_some_and(|http| http.pages.is_some());
    has_key && !has_pages && step.may_resend() && step.undo.is_none()
}

/// Whether a step or an item has met no trouble, and is not a breaker's probe.
fn is_untroubled(work: &StepStatus) -> bool {
    let is_going_well =
        matches!(work.phase, StepPhase::Pending | StepPhase::Running | StepPhase::Succeeded | StepPhase::Skipped);
    is_going_well && work.may_have_acted != Some(true) && !work.call.is_some_and(|call| call.probe)
}

/// Until when `next` may stay in memory, or `None` if it must be stored before any of its calls is made.
///
/// `stored` is the Execution as the API server has it, and `execution` the one that was decided on, with its template.
/// `unsaved_since` is the time of the first decision that has not been stored, be that this one.
pub fn next_checkpoint(
    stored: &Execution,
    execution: &Execution,
    next: &ExecutionStatus,
    unsaved_since: Timestamp,
) -> Option<Timestamp> {
    let due_at = execution.checkpoint_every()?.after(unsaved_since);
    let is_calling = next.phase == Some(Phase::Running) && has_repeatable_call(execution, next);
    let only_steps_differ = match stored.status.as_ref().filter(|status| status.phase.is_some()) {
        Some(was) => has_repeatable_call(execution, was) && differs_only_in_steps(stored, was, next),
        // Others go by the stored status to know who holds a key, who has taken over from a source, and which events the
        // steps of a template accept. The template could also be another one after a crash.
        None => {
            next.outcome.is_none()
                && next.concurrency.is_none()
                && next.resumed_from.is_none()
                && next.template.is_none()
        }
    };
    let may_be_lost = |(position, (spec, step)): (usize, (&Step, &StepStatus))| {
        may_lose_change(spec, stored.stored_steps().get(position), step)
    };
    let mut steps = execution.all_steps().zip(&next.steps).enumerate();
    (is_calling && only_steps_differ && steps.all(may_be_lost)).then_some(due_at)
}

fn has_repeatable_call(execution: &Execution, status: &ExecutionStatus) -> bool {
    let is_calling = |step: &StepStatus| step.work().iter().any(|work| work.in_flight_since().is_some());
    execution.all_steps().zip(&status.steps).any(|(spec, step)| is_calling(step) && is_safe_to_repeat(spec))
}

/// The outcome is stored before any undo or `finally` acts on it, since the steps could end otherwise a second time.
fn differs_only_in_steps(stored: &Execution, was: &ExecutionStatus, next: &ExecutionStatus) -> bool {
    was.phase == next.phase
        && was.outcome == next.outcome
        && was.undo == next.undo
        && was.standing.budget == next.standing.budget
        && next.superseded_by.is_none()
        && !was.standing.has_new_spec(&stored.metadata)
        && !was.standing.has_new_request(&stored.metadata)
}

/// Whether a crash may take a step back from `step` to `was`, which is `None` if no status is stored.
fn may_lose_change(spec: &Step, was: Option<&StepStatus>, step: &StepStatus) -> bool {
    if was.map_or_else(|| step.phase == StepPhase::Pending && is_untroubled(step), |was| was == step) {
        return true;
    }
    // An item's key holds its index. So all that gives the list is stored before the first item, and cannot change.
    let has_stored_list = spec.for_each.is_none() || was.is_some_and(|was| was.started_at.is_some());
    let may_lose_item = |item: &StepStatus| {
        let was = was.zip(item.index).and_then(|(was, index)| was.listed_item(index));
        was == Some(item) || (was.is_none_or(is_untroubled) && is_untroubled(item))
    };
    is_safe_to_repeat(spec)
        && has_stored_list
        && was.is_none_or(is_untroubled)
        && is_untroubled(step)
        && step.for_each.iter().flat_map(|all| &all.items).all(may_lose_item)
}

impl Graph<'_> {
    /// If a crash may have lost decisions, marks each step and item that those could have started.
    pub fn mark_unrecorded_steps(&mut self) {
        if self.execution().checkpoint_every().is_none() || !self.may_have_lost_decisions() {
            return;
        }
        let plan = self.plan();
        let mut may_have_ended = Vec::from_iter(self.steps().iter().map(|step| step.phase.is_final()));
        for step in plan.order.iter().copied().filter(|step| !plan.is_undo(*step)) {
            let (spec, status) = (self.spec(step.into()), &self.steps()[step]);
            let may_have_run = matches!(status.phase, StepPhase::Pending | StepPhase::Running)
                && is_safe_to_repeat(spec)
                && (spec.for_each.is_none() || status.started_at.is_some())
                && (step < plan.finally || self.outcome().is_some())
                && plan.steps[step].waits_for.iter().all(|other| may_have_ended.get(*other) != Some(&false));
            if !may_have_run {
                continue;
            }
            may_have_ended[step] = true;
            let unstarted = status.work().iter().filter(|work| Attempt::of(work) == Attempt::NotStarted);
            let keys = Vec::from_iter(unstarted.map(|work| StepKey { step, item: work.index }).chain([step.into()]));
            keys.into_iter().for_each(|key| self.edit(key).note_effect(true));
        }
    }

    fn may_have_lost_decisions(&self) -> bool {
        let (execution, observed) = (self.execution(), self.observed());
        if execution.stored_steps().get(0).is_none() {
            return observed.may_have_begun && execution.concurrency().is_none() && execution.spec.template.is_none();
        }
        StepKey::all(self.steps()).any(|(key, step)| {
            let is_cut_off = |sent_at| observed.calls.get(&key).is_none_or(|call| call.sent_at != sent_at);
            step.in_flight_since().is_some_and(is_cut_off) && is_safe_to_repeat(self.spec(key))
        })
    }
}
