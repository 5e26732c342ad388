//! Says which tombstoned Executions wait for nothing but a change to themselves.
//!
//! Only a reconcile sets a timer, or has an Execution woken by a Secret, a policy or a Job. A dormant Execution is not
//! reconciled, not even after a restart. So whatever may need one of those must be ruled out here, and in case of doubt
//! an Execution is not dormant: that costs only one reconcile at each start, and the memory for its JSON.

use super::{Execution, JobStep, Phase, Reason, Step, StepPhase, StepStatus};

impl Execution {
    /// Whether it may have a Job to tend to even after it has ended, as when a crash came just after that end.
    pub(crate) fn has_job_with_ttl(&self) -> bool {
        self.all_steps().filter_map(|step| step.job.as_ref()).any(JobStep::has_ttl)
    }

    /// Whether it is tombstoned, and a reconcile of this version would find nothing to do, now or at any later time.
    pub(crate) fn is_dormant(&self) -> bool {
        let Some(status) = self.status.as_ref().filter(|status| status.phase == Some(Phase::Tombstoned)) else {
            return false;
        };
        let common = &status.standing;
        let has_news = common.has_new_spec(&self.metadata)
            || common.has_new_request(&self.metadata)
            || self.superseded_by().is_some();
        let waits_for_others = self.missing_template().or(self.awaited_source()).is_some()
            || self.concurrency().is_some()
            || common.healing.is_some()
            || self.has_job_with_ttl();
        let has_deadline = self.deadline_at().is_some()
            || self.all_steps().zip(self.stored_steps().iter()).any(|(step, stored)| stored.runs_to_deadline(step));
        common.is_tombstoned()
            && !(has_news || waits_for_others || has_deadline)
            && self.stored_steps().with_items().all(|(_, step)| step.is_dormant())
    }
}

impl StepStatus {
    fn runs_to_deadline(&self, step: &Step) -> bool {
        self.started_at.is_some() && !self.phase.is_final() && step.deadline.or(self.deadline).is_some()
    }

    fn is_dormant(&self) -> bool {
        let is_idle =
            self.wake_at.or(self.retry_after).is_none() && self.call.is_none() && self.open_object().is_none();
        match self.phase {
            StepPhase::Succeeded | StepPhase::Failed | StepPhase::Skipped | StepPhase::Cancelled => {
                self.open_object().is_none()
            }
            StepPhase::Pending => is_idle && self.started_at.is_none(),
            StepPhase::Blocked => is_idle && !self.needs_other_secret() && self.reason.is_some_and(is_never_watched),
            StepPhase::Running | StepPhase::Waiting => false,
        }
    }
}

/// Whether the operator has no way to notice that this cause has gone, other than by a poll or a change of the spec.
/// A reason that is not listed here is taken to have one.
fn is_never_watched(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::AwaitingEvent
            | Reason::ChainGap
            | Reason::UntilFalse
            | Reason::CallFailed
            | Reason::QueryFailed
            | Reason::TimedOut
            | Reason::RetriesExhausted
            | Reason::UndoFailed
            | Reason::JobFailed
            | Reason::FailIfTrue
            | Reason::ExpressionFailed
            | Reason::KindMissing
            | Reason::ObjectMissing
    )
}
