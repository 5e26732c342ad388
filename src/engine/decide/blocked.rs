//! What the give-up budget needs to know about the steps, and how a poll has the blocked ones tried.

use jiff::Timestamp;

use super::{
    Handover,
    attempt::{self, Attempt},
    graph::Graph,
};
use crate::{
    api::{Reason, StepKey, StepPhase, StepStatus},
    engine::{Cause, retry},
};

fn is_blocked(step: &StepStatus) -> bool {
    step.phase == StepPhase::Blocked
}

impl Graph<'_> {
    /// Whether it is known which steps there are. It is not until the template and the source have been taken in.
    pub fn knows_its_steps(&self) -> bool {
        self.execution().missing_template().or(self.execution().awaited_source()).is_none()
    }

    /// What blocks the Execution before it knows its steps.
    pub fn blocked_at_start(&self) -> Option<Cause> {
        match &self.observed().handover {
            _ if self.outcome().is_some() => None,
            Handover::Unclaimed(Some(cause)) | Handover::Blocked(cause) => Some(cause.clone()),
            _ if self.execution().awaited_source().is_some() => None,
            _ => self.execution().missing_template().map(Cause::template_missing),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked_at_start().is_some() || self.steps().iter().any(is_blocked)
    }

    /// Whether a step that was blocked when the reconcile began still is.
    pub fn is_still_blocked(&self) -> bool {
        StepKey::all(self.execution().stored_steps())
            .any(|(key, was)| is_blocked(was) && key.find(self.steps()).is_some_and(is_blocked))
    }

    /// Whether a blocked step's try is due or under way.
    pub fn is_trying(&self) -> bool {
        StepKey::all(self.steps()).filter(|(_, step)| is_blocked(step)).any(|(key, step)| match Attempt::of(step) {
            Attempt::InFlight { .. } => true,
            Attempt::Tracking => step.is_polled_object(),
            attempt => self.family(key).makes_calls() && attempt.is_due(self.now()),
        })
    }

    /// redrive does not give up while a step that is not blocked is running or queued, or a blocked step has a deadline.
    pub fn puts_off_giving_up(&self) -> bool {
        StepKey::all(self.steps()).any(|(key, step)| match step.phase {
            StepPhase::Running => true,
            StepPhase::Waiting => Attempt::of(step).is_due(self.now()),
            StepPhase::Blocked => !step.parked && self.time_allowed(key.step).is_some(),
            _ => false,
        })
    }

    /// If a poll has left blocked steps out because their endpoints had asked for time, returns when all can be tried.
    pub fn left_out_until(&self) -> Option<Timestamp> {
        let stored = StepKey::all(self.execution().stored_steps()).filter(|(_, was)| was.joins_breaker_at().is_none());
        let still_blocked = stored.filter(|(key, _)| key.find(self.steps()).is_some_and(is_blocked));
        // A step that this poll has tried may have a new `retryAfter`, but it was not left out.
        let left_out = still_blocked.filter(|(_, was)| was.retry_after.is_some_and(|at| at > self.now()));
        left_out.filter_map(|(key, _)| self[key].retry_after).max()
    }

    /// The steps that are keeping to a `Retry-After`, each with the time at which that ends.
    fn held_by_retry_after(&self) -> Vec<(StepKey, Timestamp)> {
        // An earlier release did not store `retryAfter` between attempts. Nothing else outlasts the longest backoff.
        let beyond_backoff = |key, step: &StepStatus| {
            let at = step.wake_at.filter(|_| step.reason == Some(Reason::Retrying))?;
            (at > retry::longest_delay(&self.call_settings(key).retry?).after(self.now())).then_some(at)
        };
        let held = |(key, step): (_, &StepStatus)| Some((key, step.retry_after.or_else(|| beyond_backoff(key, step))?));
        StepKey::all(self.steps()).filter_map(held).collect()
    }

    /// Applies `retry.maxRetryAfter` to waits that were stored under a higher one, or by a release that had none.
    pub fn cap_stored_retry_after(&mut self) {
        for (key, until) in self.held_by_retry_after() {
            let cap = self.call_settings(key).max_retry_after;
            let latest = cap.after(self.now());
            if until > latest && self.missing_policy(key).is_none() {
                let (phase, cause) = (self[key].phase, attempt::cause_of(&self[key]));
                let mut step = self.edit(key);
                step.hold_until(latest);
                step.show(phase, cause.map(|cause| cause.with_retry_after_cut_to(cap)));
            }
        }
    }

    /// Makes the call of each step due that is keeping to a `Retry-After`. Someone has asked for that. A step that is
    /// merely backing off is left alone, so that a wake does not use up its attempts.
    pub fn ignore_retry_after(&mut self) {
        let now = self.now();
        for (key, _) in self.held_by_retry_after() {
            self.edit(key).schedule(Some(now));
        }
    }

    /// Makes the call of each blocked step due, unless it is parked or under way, or its endpoint has asked for time.
    pub fn try_blocked_steps(&mut self) {
        let now = self.now();
        let can_be_tried = |step: &StepStatus| match Attempt::of(step) {
            Attempt::Idle { retry_after } => retry_after.is_none_or(|at| at <= now),
            Attempt::Owed { resend_at, .. } => resend_at.is_none(),
            _ => false,
        };
        for key in self.keys(|step| is_blocked(step) && !step.parked && can_be_tried(step)) {
            if self.family(key).makes_calls() {
                self.edit(key).schedule(Some(now));
            }
        }
    }

    /// Makes calls due that a policy has blocked: all of them if the policy has released this Execution, and otherwise
    /// those that a breaker has chosen as its probe.
    pub fn try_steps_held_by_policy(&mut self) {
        let now = self.now();
        for key in self.keys(|step| step.joins_breaker_at().is_some_and(|at| at <= now)) {
            self.edit(key).schedule(None);
        }
        for key in self.keys(StepStatus::waits_on_policy) {
            if self.observed().is_released || self.observed().probes.contains(&key) {
                self.edit(key).schedule(Some(now));
            }
        }
    }

    /// When time alone will next change something, apart from the next poll.
    pub fn next_timer(&self) -> Option<Timestamp> {
        let open = StepKey::all(self.steps())
            .filter(|(_, step)| !matches!(Attempt::of(step), Attempt::NotStarted | Attempt::Finished));
        let of_steps = open.flat_map(|(key, step)| {
            [Attempt::of(step).wake_at(), step.joins_breaker_at(), self.deadline(key), self.tracked_object_timer(key)]
        });
        let deadline = self.execution().deadline_at().filter(|_| self.outcome().is_none());
        of_steps.chain([deadline]).flatten().filter(|at| *at > self.now()).min()
    }
}
