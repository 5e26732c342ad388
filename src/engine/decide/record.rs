//! What is recorded when an attempt ends, or when a crash has cut its call off. The retry rules are here.

use jiff::Timestamp;

use super::{StepEvent, attempt::Attempt, graph::Graph};
use crate::{
    api::{Exhausted, Reason, Retry, StepKey, StepPhase},
    engine::{
        Cause, ErrorCode, Outcome,
        outcome::{RetryableFailure, Verdict},
        retry,
        steps::Family,
    },
};

impl Graph<'_> {
    /// Records each stored call that is no longer under way.
    pub fn record_calls(&mut self) {
        for key in self.keys(|step| step.in_flight_since().is_some()) {
            let Attempt::InFlight { sent_at, is_probe, .. } = self.attempt(key) else { continue };
            let call = self.observed().calls.get(&key).filter(|call| call.sent_at == sent_at);
            let recorded = match call.map(|call| call.outcome.as_deref()) {
                Some(None) => continue,
                Some(Some(outcome @ Outcome::Created)) => self.record_outcome(key, outcome, is_probe),
                // The object is being stopped. All that matters now is whether it exists, and the cluster shows that.
                _ if self[key].open_object().is_some_and(|job| job.stopped_at.is_some()) => {
                    self.edit(key).call_ended();
                    continue;
                }
                Some(Some(outcome)) => self.record_outcome(key, outcome, is_probe),
                None => self.record_interruption(key, sent_at),
            };
            // A call that is still in flight when its step ends counts as one whose outcome is unknown.
            if recorded.is_err() && call.is_some() {
                self.edit(key).call_ended();
            }
            self.fail_on(key, recorded);
        }
    }

    fn record_outcome(&mut self, key: StepKey, outcome: &Outcome, is_probe: bool) -> Result<(), Cause> {
        let closes_breaker = is_probe && outcome.is_healthy() == Some(true);
        if closes_breaker {
            self.note_real_event();
        }
        // From here on it is an ordinary attempt, even if `retry.if` wants it repeated.
        let is_probe = is_probe && !closes_breaker;
        let context = self.answer_context(key);
        self.edit(key).note_effect(outcome.may_have_acted());
        self.edit(key).note_status(if let Outcome::Answered(answer) = outcome { answer.status() } else { None });
        let verdict = match (outcome, self.family(key)) {
            (Outcome::Answered(answer), Family::Call(call)) => {
                let verdict = self
                    .scope(key)
                    .and_then(|scope| call.judge(answer, scope, &context))
                    .unwrap_or_else(Verdict::Failed);
                let has_answer_failed = matches!(verdict, Verdict::Failed(_) | Verdict::Retryable(_));
                let recorded = self.record_verdict(key, verdict, is_probe);
                if recorded.is_err() && has_answer_failed {
                    self.keep_failure_output(key, || call.failure_output(answer));
                }
                return recorded;
            }
            (Outcome::Answered(_) | Outcome::Created, _) => {
                self.record_creation(key);
                return Ok(());
            }
            (Outcome::NeverStarted, _) => {
                self.edit(key).never_started();
                return Ok(());
            }
            (Outcome::Abandoned(cause), _) if self.spec(key).may_resend() => {
                self.edit(key).not_sent(true);
                self.edit(key).block(cause.clone(), None);
                return Ok(());
            }
            (Outcome::Abandoned(cause), _) => Verdict::retryable(cause.reason, &cause.message, ErrorCode::Connection),
            (Outcome::TimedOut(message), _) => Verdict::retryable(Reason::TimedOut, message, ErrorCode::Timeout),
            (Outcome::Unanswered(message) | Outcome::Unreachable(message), _) => {
                Verdict::retryable(Reason::CallFailed, message, ErrorCode::Connection)
            }
            (Outcome::NotSent(cause), _) => Verdict::NotSent(cause.clone()),
            (Outcome::PermanentError(cause), _) => Verdict::Failed(cause.clone()),
        };
        self.record_verdict(key, verdict, is_probe)
    }

    pub fn record_verdict(&mut self, key: StepKey, verdict: Verdict, is_probe: bool) -> Result<(), Cause> {
        let is_within_retry = self.call_settings(key).retry.is_some_and(|retry| self[key].attempts <= retry.attempts());
        if matches!(verdict, Verdict::Done(_) | Verdict::Page { .. } | Verdict::Failed(_)) && is_within_retry {
            self.note(key, StepEvent::RetrySufficed);
        }
        match verdict {
            Verdict::Done(output) => return self.finish(key, output),
            Verdict::Page { output, next } => return self.record_page(key, output, next),
            Verdict::Failed(cause) => return Err(cause),
            Verdict::NotSent(cause) => {
                // A creation that failed may have been stored all the same, so the next try must use the same name.
                let may_have_had_effect = matches!(self.family(key), Family::Tracked(_));
                self.edit(key).not_sent(may_have_had_effect);
                self.edit(key).block(cause, None);
            }
            Verdict::Blocked { mut cause, retry_after } => {
                let retry_after = self.honour_retry_after(key, retry_after, &mut cause);
                self.edit(key).call_ended();
                self.edit(key).block(cause, retry_after);
            }
            Verdict::Written { uid, cause } => {
                let mut step = self.edit(key);
                step.object_written(uid);
                step.block(cause, None);
            }
            Verdict::Retryable(RetryableFailure { mut cause, retry_after, .. }) if is_probe => {
                let retry_after = self.honour_retry_after(key, retry_after, &mut cause);
                let mut step = self.edit(key);
                step.call_ended();
                step.probe_failed();
                step.block(cause.of_probe(), retry_after);
            }
            Verdict::Retryable(failure) => {
                self.edit(key).call_ended();
                return self.record_failure(key, failure);
            }
        }
        Ok(())
    }

    /// Until when the step must make no call, given a response's `Retry-After`. If the endpoint has asked for longer
    /// than the step allows, that is added to `cause`.
    fn honour_retry_after(&self, key: StepKey, header: Option<String>, cause: &mut Cause) -> Option<Timestamp> {
        let asked_for = retry::retry_after(&header?, self.now()).filter(|at| *at > self.now())?;
        let cap = self.call_settings(key).max_retry_after;
        let latest = cap.after(self.now());
        if asked_for > latest {
            *cause = cause.with_retry_after_cut_to(cap);
        }
        Some(asked_for.min(latest))
    }

    /// An attempt failed in a way that may pass. The step backs off before the next one, is blocked, or fails.
    pub fn record_failure(&mut self, key: StepKey, failure: RetryableFailure) -> Result<(), Cause> {
        let settings = self.call_settings(key);
        // A step that fails does not wait, so its cause says nothing of `Retry-After`.
        let mut cause = failure.cause.clone();
        let retry_after = self.honour_retry_after(key, failure.retry_after, &mut cause);
        self.edit(key).attempt_failed(failure.code);
        let is_polled_undo = self.plan().is_undo(key.step) && self.may_poll_failed_undo(key);
        let reason = match settings.retry {
            // The policy was deleted during the call. What it would have said is known only once it is back.
            None if !self.family(key).is_polled()
                && let Some(name) = self.missing_policy(key) =>
            {
                cause = Cause::policy_missing(name);
                cause.reason
            }
            None if is_polled_undo && !self.family(key).is_polled() => Reason::UndoFailed,
            None if !self.family(key).is_polled() => return Err(failure.cause),
            None if cause.reason == Reason::TimedOut => Reason::CallFailed,
            None => cause.reason,
            Some(retry) if self.back_off(key, &retry, &cause, retry_after) => return Ok(()),
            Some(retry) if is_polled_undo => self.exhaust(key, &retry, &failure.cause).unwrap_or(Reason::UndoFailed),
            Some(retry) => self.exhaust(key, &retry, &failure.cause)?,
        };
        // If the breaker has opened meanwhile, this step too is one that its closing must wake.
        let reason = if settings.is_circuit_open { Reason::CircuitOpen } else { reason };
        self.edit(key).block(Cause::new(reason, cause.message), retry_after);
        Ok(())
    }

    /// Takes up the failure of an attempt that ended while the step's policy was missing, now that it is back. The
    /// step fails if that policy allows it no further attempt.
    pub fn recheck_failure(&mut self, key: StepKey) -> Result<(), Cause> {
        let step = &self[key];
        let has_waited = step.reason == Some(Reason::PolicyMissing) && self.missing_policy(key).is_none();
        let is_new_attempt = matches!(self.attempt(key), Attempt::Scheduled { .. }) && !self.family(key).is_polled();
        let Some(code) = step.last_error.as_deref().and_then(ErrorCode::parse).filter(|_| has_waited && is_new_attempt)
        else {
            return Ok(());
        };
        let cause = Cause::new(code.reason(), format!("it failed with {code}"));
        match self.call_settings(key).retry {
            None => Err(cause),
            Some(retry) if step.attempts >= retry.attempts() && retry.exhausted != Some(Exhausted::Block) => {
                self.exhaust(key, &retry, &cause).map(drop)
            }
            Some(_) => Ok(()),
        }
    }

    /// Schedules the next attempt. Returns false if none is left, or the deadline has no time for one.
    fn back_off(&mut self, key: StepKey, retry: &Retry, cause: &Cause, retry_after: Option<Timestamp>) -> bool {
        let attempts = self[key].attempts;
        let limit = retry.attempts();
        let by_backoff = retry::delay(retry, attempts, &self.step_id(key)).after(self.now());
        let due = retry_after.map_or(by_backoff, |at| at.max(by_backoff));
        if attempts >= limit || self.deadline(key).is_some_and(|deadline| deadline <= due) {
            return false;
        }
        let message = format!("attempt {} of {limit} is due at {due:.0}, because {}", attempts + 1, cause.message);
        let mut step = self.edit(key);
        step.schedule(Some(due));
        if due > by_backoff {
            step.hold_until(due);
        }
        step.show(StepPhase::Waiting, Some(Cause::new(Reason::Retrying, message)));
        true
    }

    /// The last attempt has failed. Returns the reason for which the step is blocked, or the cause that fails it.
    fn exhaust(&mut self, key: StepKey, retry: &Retry, cause: &Cause) -> Result<Reason, Cause> {
        let attempts = self[key].attempts;
        if attempts == retry.attempts() || self[key].phase != StepPhase::Blocked {
            self.note(key, StepEvent::RetryExhausted);
        }
        if retry.exhausted == Some(Exhausted::Block) {
            return Ok(Reason::RetriesExhausted);
        }
        let why = if attempts < retry.attempts() { " that the deadline has time for" } else { "" };
        Err(Cause::new(cause.reason, format!("attempt {attempts} was the last{why}: {}", cause.message)))
    }

    fn record_interruption(&mut self, key: StepKey, sent_at: Timestamp) -> Result<(), Cause> {
        if !self.spec(key).may_resend() {
            let message =
                "the operator stopped during the call, which may or may not have arrived, and http.resend is false";
            return Err(Cause::new(Reason::Interrupted, message));
        }
        let now = self.now();
        self.edit(key).interrupt();
        if self[key].phase == StepPhase::Blocked {
            // The poll that the call belonged to has ended without progress. The next poll resends it.
            self.note_cut_off(sent_at);
        } else if self.attempt(key).interruptions() == 1 {
            self.edit(key).schedule(Some(now));
        } else {
            // The call itself may be what crashes the operator, so from here on each resend costs a no-op.
            let message = "the operator stopped during the call, and again while resending it";
            self.edit(key).block(Cause::new(Reason::Interrupted, message), None);
            self.note_cut_off(sent_at);
        }
        Ok(())
    }
}
