//! How steps end early: by a deadline, a cancel, a retry, a spec that has grown too large, or another step's failure.

use jiff::Timestamp;

use super::{Handover, KeyDenial, graph::Graph};
use crate::{
    api::{Duration, Execution, Phase, Reason, StepKey, StepPhase, StepStatus},
    engine::{Cause, sizes},
};

/// The message of the steps that are cancelled because of the spec.
pub const SPEC_REFUSED: &str = "the spec was refused";

pub fn spec_too_large(execution: &Execution) -> Option<Cause> {
    let error = sizes::check_bytes(sizes::spec_bytes(execution)).err()?;
    Some(Cause::new(Reason::SpecTooLarge, error.to_string()))
}

impl Graph<'_> {
    /// The step's own `deadline`, which runs from its start.
    pub fn time_allowed(&self, step: usize) -> Option<Duration> {
        self.spec(step.into()).deadline.or(self.steps()[step].deadline)
    }

    fn own_deadline(&self, step: usize) -> Option<Timestamp> {
        Some(self.time_allowed(step)?.after(self.steps()[step].started_at?))
    }

    /// The step's own deadline, or outside `finally` the Execution's, whichever comes first.
    pub fn deadline(&self, key: StepKey) -> Option<Timestamp> {
        let executions = self.execution().deadline_at().filter(|_| key.step < self.plan().finally);
        self.own_deadline(key.step).into_iter().chain(executions).min()
    }

    /// The cause to stop a step for, if its own deadline has passed.
    pub fn overdue(&self, step: usize) -> Option<Cause> {
        let deadline = self.own_deadline(step).filter(|at| *at <= self.now()).and(self.time_allowed(step))?;
        Some(Cause::new(Reason::DeadlineExceeded, format!("its deadline of {deadline} passed")))
    }

    /// Whether the step has a failure that `continueOnError` does not excuse. An item's failure counts at once, while
    /// other items are still running.
    pub fn has_fatal_failure(&self, step: usize) -> bool {
        let status = &self.steps()[step];
        let has_failed = |work: &StepStatus| work.phase == StepPhase::Failed;
        !self.spec(step.into()).continue_on_error && (has_failed(status) || status.work().iter().any(has_failed))
    }

    /// Of these steps, the one that was the first to fail without excuse.
    pub fn first_fatal_failure(&self, steps: std::ops::Range<usize>) -> Option<&StepStatus> {
        let fatal = steps.filter(|step| self.has_fatal_failure(*step)).map(|step| &self.steps()[step]);
        fatal.min_by_key(|step| step.finished_at.unwrap_or(Timestamp::MAX))
    }

    /// How `spec.steps` ends, if that is known by now.
    pub fn find_outcome(&self) -> Option<Phase> {
        let steps = &self.steps()[..self.plan().finally];
        if self.first_fatal_failure(0..steps.len()).is_some() {
            Some(Phase::Failed)
        } else if self.knows_its_steps()
            && !self.execution().lacks_key()
            && steps.iter().all(|step| step.phase.is_final())
        {
            Some(Phase::Succeeded)
        } else if matches!(self.observed().handover, Handover::Waiting(_) | Handover::Blocked(_)) {
            None
        } else if self.execution().spec.cancel || self.execution().superseded_by().is_some() || self.is_skipped() {
            Some(Phase::Cancelled)
        } else {
            (self.is_past_deadline() || self.spec_too_large().is_some()).then_some(Phase::Failed)
        }
    }

    fn is_past_deadline(&self) -> bool {
        self.execution().deadline_at().is_some_and(|deadline| deadline <= self.now())
    }

    /// Ends the steps that are left once the outcome is known. After a failure, calls and pods that are under way
    /// end by themselves, and their results are recorded; anything else stops those too. A retry also waits for
    /// them, so that it repeats no work, and ends the undos and `finally` in the same way.
    pub fn wind_down(&mut self) {
        let cause = match (self.outcome(), self.first_fatal_failure(0..self.plan().finally)) {
            _ if let Some(cause) = self.cause_of_supersession() => cause,
            (None | Some(Phase::Succeeded), _) => return,
            (Some(Phase::Cancelled), _) => Cause::new(Reason::ExecutionCancelled, "the Execution was cancelled"),
            (_, Some(failed)) => Cause::new(Reason::ExecutionFailed, format!("step {:?} failed", failed.name)),
            (_, None) if self.spec_too_large().is_some() => Cause::new(Reason::ExecutionFailed, SPEC_REFUSED),
            (_, None) => Cause::new(Reason::ExecutionFailed, "the Execution's deadline passed"),
        };
        let stops_all = self.execution().spec.cancel || self.is_past_deadline() || self.spec_too_large().is_some();
        // Undos and `finally` are as much in the way of the key's holder as any other step.
        let ends_all = cause.reason == Reason::Superseded || self.execution().lacks_key();
        let end = if ends_all { self.steps().len() } else { self.plan().finally };
        self.fail_parked_steps();
        for key in self.keys(|step| !step.phase.is_final()).into_iter().filter(|key| key.step < end) {
            let step = &self[key];
            let is_under_way = match step.open_object() {
                Some(job) => {
                    job.created_at.is_some()
                        && (step.phase == StepPhase::Running || step.is_polled_object())
                        && (step.child.is_some() || step.pod_started_at >= job.created_at)
                }
                None => step.in_flight_since().is_some(),
            };
            // A cancelled child would undo its steps. It is left as it is, for the retry's own child to take over.
            let is_left_to_retry = cause.reason == Reason::Superseded
                && !is_under_way
                && step
                    .child
                    .as_ref()
                    .is_some_and(|child| child.created_at.is_some() && (!stops_all || child.stopped_at.is_some()));
            match self.overdue(key.step) {
                _ if is_left_to_retry => self.end_early(key, cause.clone()),
                Some(overdue) if key.step < self.plan().undos => self.stop(key, overdue),
                Some(_) => self.stop(key, cause.clone()),
                None if stops_all || !is_under_way => self.stop(key, cause.clone()),
                None => {}
            }
        }
        (0..end).for_each(|step| self.sum_up_items(step, Some(&cause)));
    }

    fn is_skipped(&self) -> bool {
        matches!(self.observed().key_denial, Some(KeyDenial::Skipped(_)))
    }

    pub fn cause_of_supersession(&self) -> Option<Cause> {
        let successor = self.execution().superseded_by()?;
        Some(Cause::new(Reason::Superseded, format!("Execution {successor:?} has taken this one's place")))
    }

    /// After the spec has grown too large, `finally` runs only while etcd has room for what it would add to status.
    pub fn cancel_finally_if_no_room(&mut self) {
        let bytes = || sizes::stored_bytes(&self.execution().spec) + sizes::stored_bytes(&self.execution().status);
        if self.spec_too_large().is_none() || bytes() <= sizes::OBJECT_BYTES {
            return;
        }
        let cause = Cause::new(Reason::ExecutionFailed, SPEC_REFUSED);
        let finally = self.plan().finally;
        for key in self.keys(|step| !step.phase.is_final()).into_iter().filter(|key| key.step >= finally) {
            self.stop(key, cause.clone());
        }
        (finally..self.steps().len()).for_each(|step| self.sum_up_items(step, Some(&cause)));
    }

    /// The cause of an Execution that has failed for the size of its spec. The events may have been removed since.
    pub fn refusal(&self) -> Option<Cause> {
        let was_refused =
            self.steps().iter().any(|step| step.phase == StepPhase::Cancelled && step.message == SPEC_REFUSED)
                || (self.outcome() == Some(Phase::Failed) && self.spec_too_large().is_some());
        let earlier = || Cause::new(Reason::SpecTooLarge, "spec: events had made it too large");
        was_refused.then(|| self.spec_too_large().cloned().unwrap_or_else(earlier))
    }

    /// Ends a step or an item now. If it has a tracked object, it ends once that has stopped.
    pub fn stop(&mut self, key: StepKey, cause: Cause) {
        match self[key].open_object() {
            Some(object) if object.stopped_at.is_some() => {}
            Some(_) => self.edit(key).stop_object(cause),
            None => self.end_early(key, cause),
        }
    }

    /// A step that is stopped for its own sake has failed. One that is stopped for the Execution's is cancelled.
    pub fn end_early(&mut self, key: StepKey, cause: Cause) {
        match cause.reason {
            Reason::ExecutionFailed | Reason::ExecutionCancelled | Reason::Superseded => {
                self.end(key, StepPhase::Cancelled, Some(cause));
            }
            _ => self.fail(key, cause),
        }
    }
}
