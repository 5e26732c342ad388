//! What a failure does to its step. Usually it ends the step. But an undo is blocked instead, and so is a step under
//! `onFailure: Park`, because someone has to look at it before anything else happens.

use super::{attempt::cause_of, graph::Graph, overrides};
use crate::{
    api::{Reason, StepKey, StepList, StepPhase, StepStatus},
    engine::Cause,
};

impl Graph<'_> {
    /// The one way in which a step or an item fails.
    pub fn fail(&mut self, key: StepKey, cause: Cause) {
        if self.end_if_overridden(key) {
            return;
        }
        if key.item.is_some() && self.override_of(key.step.into()).is_some() {
            return self.end(key, StepPhase::Cancelled, Some(overrides::stopping()));
        }
        let cause = if cause.reason == Reason::Overridden { overrides::withdrawn() } else { cause };
        if self.plan().is_undo(key.step) {
            let is_parked = !self.may_poll_failed_undo(key);
            self.edit(key).hold(Cause::new(Reason::UndoFailed, cause.message), is_parked);
        } else if self.would_fail_the_execution(key) && self.parks(cause.reason) {
            self.edit(key).hold(cause, true);
        } else {
            self.end(key, StepPhase::Failed, Some(cause));
        }
    }

    /// A retry that cannot tell what became of its source's items needs a decision, and could not undo them either.
    fn parks(&self, reason: Reason) -> bool {
        self.outcome().is_none() && (self.execution().parks_failures() || reason == Reason::SourceNotResumable)
    }

    fn would_fail_the_execution(&self, key: StepKey) -> bool {
        key.step < self.plan().finally && !self.spec(key).continue_on_error
    }

    /// Whether a poll may try an undo that has failed. It may not if that could only fail again, or repeat too much.
    pub fn may_poll_failed_undo(&self, key: StepKey) -> bool {
        let step = &self[key];
        let is_one_call = self.family(key).makes_calls() && step.for_each.is_none() && step.page.is_none();
        is_one_call && step.started_at.is_some() && self.spec(key).may_resend() && self.overdue(key.step).is_none()
    }

    fn parked(&self, is_chosen: impl Fn(&StepStatus) -> bool) -> Vec<StepKey> {
        let all = StepList::from(self.steps()).with_items();
        all.filter(|(_, step)| step.parked && is_chosen(step)).map(|(key, _)| key).collect()
    }

    /// Has the chosen ones of the parked steps make one more attempt.
    pub fn unpark(&mut self, is_chosen: impl Fn(&StepStatus) -> bool) {
        for key in self.parked(is_chosen) {
            if self.overdue(key.step).is_some() {
                self.edit(key.step.into()).restart_clock();
            }
            if !self.family(key).makes_calls() {
                self.edit(key).restart_clock();
            }
            self.edit(key).unpark();
        }
    }

    /// Lets each failure take its course that would not be parked now. A parked undo stays as it is.
    pub fn fail_parked_steps(&mut self) {
        let plan = self.plan();
        let is_released = |step: &StepStatus| !step.reason.is_some_and(|reason| self.parks(reason));
        for key in self.parked(is_released).into_iter().filter(|key| !plan.is_undo(key.step)) {
            self.end(key, StepPhase::Failed, cause_of(&self[key]));
        }
    }
}
