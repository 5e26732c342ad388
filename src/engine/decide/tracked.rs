//! The rules that all [`TrackedStep`]s share, from when their object has been asked for: following it, timing it out
//! and stopping it. Status records the object in the step's `job` or `child` field.

use jiff::Timestamp;

use super::{
    StepEvent,
    attempt::{Attempt, cause_of},
    graph::Graph,
};
use crate::{
    api::{Duration, JobStatus, Reason, StepKey, StepPhase},
    engine::{
        Cause, ErrorCode,
        outcome::Verdict,
        steps::{Family, TrackedState, TrackedStatus, TrackedStep},
    },
};

impl<'a> Graph<'a> {
    /// Takes in what the cluster shows of each object that is not in the middle of being created.
    pub fn follow_tracked_objects(&mut self) {
        for key in self.keys(|step| step.open_object().is_some() && step.in_flight_since().is_none()) {
            let followed = self.follow(key);
            self.fail_on(key, followed);
        }
    }

    /// When the step's object times out, has had long enough to stop, or changes its state by the clock.
    pub fn tracked_object_timer(&self, key: StepKey) -> Option<Timestamp> {
        let own = match self[key].open_object()?.stopped_at {
            Some(stopped_at) => Some(self.tracked_kind(key)?.stop_timeout()?.after(stopped_at)),
            None => self.object_timeout(key).map(|(at, _)| at),
        };
        own.into_iter().chain(self.tracked_status(key).and_then(|status| status.changes_at)).min()
    }

    /// The object exists, whether this process has created it or found it.
    pub fn record_creation(&mut self, key: StepKey) {
        self.edit(key).object_created();
        let step = &self[key];
        if step.open_object().is_some_and(|object| object.stopped_at.is_none()) && !step.is_polled_object() {
            self.edit(key).show(StepPhase::Running, None);
        }
    }

    fn tracked_kind(&self, key: StepKey) -> Option<&'a dyn TrackedStep> {
        if let Family::Tracked(kind) = self.family(key) { Some(kind.as_ref()) } else { None }
    }

    fn tracked_status(&self, key: StepKey) -> Option<TrackedStatus> {
        Some(self.tracked_kind(key)?.interpret(&self[key].open_object()?.name, self.observed().tracked.get(&key)?))
    }

    /// When the object times out, and the length of its timeout.
    fn object_timeout(&self, key: StepKey) -> Option<(Timestamp, Duration)> {
        let timeout = self.call_settings(key).timeout?;
        Some((timeout.after(self[key].open_object()?.created_at?), timeout))
    }

    fn follow(&mut self, key: StepKey) -> Result<(), Cause> {
        let Some(kind) = self.tracked_kind(key) else { return Ok(()) };
        let Some((object, status)) = self[key].open_object().cloned().zip(self.tracked_status(key)) else {
            return Ok(());
        };
        if object.created_at.is_none() && !matches!(status.state, TrackedState::Absent { .. }) {
            self.record_creation(key);
        }
        if let Some(stopped_at) = object.stopped_at {
            let has_stopped = matches!(
                status.state,
                TrackedState::Absent { has_leftovers: false, .. }
                    | TrackedState::Succeeded(_)
                    | TrackedState::Failed(_)
                    | TrackedState::FailedForGood(_)
            );
            let is_overdue = kind.stop_timeout().is_some_and(|timeout| timeout.after(stopped_at) <= self.now());
            let stuck = if let TrackedState::Stuck { cause, .. } = status.state { Some(cause) } else { None };
            self.edit(key).show_stuck_stop(stuck);
            return if has_stopped || is_overdue { self.record_stop(key, &object) } else { Ok(()) };
        }
        if status.has_started {
            self.record_start(key, &object);
        }
        let verdict = match status.state {
            TrackedState::Absent { .. } if self.attempt(key) != Attempt::Tracking => return Ok(()),
            TrackedState::Absent { failure, .. } | TrackedState::Failed(failure) => Verdict::Retryable(failure),
            TrackedState::FailedForGood(cause) => Verdict::Failed(cause),
            TrackedState::Succeeded(output) => Verdict::Done(output),
            under_way => {
                if !self.stop_if_timed_out(key, kind, &object) {
                    self.show_state(key, under_way);
                }
                return Ok(());
            }
        };
        if self.call_settings(key).timeout.is_some() {
            self.note(key, StepEvent::InTime(true));
        }
        self.record_end(key, &object, verdict)
    }

    /// The start of a step's first object is progress. That of a later attempt's object is only a real event. A further
    /// pod of the same object is neither, so that a crash loop cannot refill the budget.
    fn record_start(&mut self, key: StepKey, object: &JobStatus) {
        let before = self[key].pod_started_at;
        if before.is_some() && before >= object.created_at {
            return;
        }
        self.edit(key).object_started();
        if before.is_none() {
            self.note_progress();
        }
        if !object.probe {
            self.note_real_event();
        }
    }

    /// Returns whether the object has timed out.
    fn stop_if_timed_out(&mut self, key: StepKey, kind: &dyn TrackedStep, object: &JobStatus) -> bool {
        let Some((_, timeout)) = self.object_timeout(key).filter(|(at, _)| *at <= self.now()) else { return false };
        let step = &self[key];
        let held_up = cause_of(step).filter(|_| step.is_held_by_pod()).map(|cause| format!("; {}", cause.message));
        let message =
            format!("{} {} did not end in {timeout}{}", kind.noun(), object.name, held_up.unwrap_or_default());
        let blocked_as = step.reason.filter(|_| step.is_polled_object());
        self.stop(key, Cause::new(Reason::TimedOut, &message));
        // A poll lasts until its object has stopped, and only then does it cost a no-op.
        if let Some(reason) = blocked_as {
            self.edit(key).show(StepPhase::Blocked, Some(Cause::new(reason, message)));
        }
        true
    }

    /// Gives the step the phase that its unfinished object amounts to.
    fn show_state(&mut self, key: StepKey, state: TrackedState) {
        let is_tombstoned = self.execution().status.as_ref().is_some_and(|status| status.standing.is_tombstoned());
        let step = &self[key];
        match state {
            TrackedState::Stuck { cause, is_guess } => {
                // Kubernetes rewords a cause all the time. Only a poll takes that in, so a tombstone costs no write.
                let is_other_cause = !is_guess && step.reason != Some(cause.reason);
                if !step.is_held_by_pod()
                    || step.child.is_some()
                    || (!is_tombstoned && (is_other_cause || self.observed().poll_turn))
                {
                    self.edit(key).show(StepPhase::Blocked, Some(cause));
                }
            }
            _ if step.is_polled_object() => {}
            TrackedState::Queued(cause) => self.edit(key).show(StepPhase::Waiting, Some(cause)),
            TrackedState::Starting if step.phase == StepPhase::Blocked => {}
            _ => self.edit(key).show(StepPhase::Running, None),
        }
    }

    /// The object that was told to stop has stopped. After a timeout the step may be retried; otherwise it ends.
    fn record_stop(&mut self, key: StepKey, object: &JobStatus) -> Result<(), Cause> {
        let cause = cause_of(&self[key]).unwrap_or(Cause::new(Reason::ExecutionFailed, ""));
        if cause.reason != Reason::TimedOut && !self[key].is_polled_object() {
            self.end_early(key, cause);
            return Ok(());
        }
        self.note(key, StepEvent::InTime(false));
        self.record_end(key, object, Verdict::retryable(Reason::TimedOut, cause.message, ErrorCode::Timeout))
    }

    fn record_end(&mut self, key: StepKey, object: &JobStatus, verdict: Verdict) -> Result<(), Cause> {
        let has_succeeded = matches!(verdict, Verdict::Done(_));
        self.edit(key).object_ended();
        self.note(key, StepEvent::ObjectEnded(has_succeeded));
        if has_succeeded || !object.probe {
            self.note_real_event();
        }
        self.record_verdict(key, verdict, object.probe)
    }
}
