//! What is recorded when an attempt ends, or its call is cut off.

use jiff::Timestamp;

use super::{StepEvent, graph::Graph};
use crate::{
    api::{Call, Exhausted, Reason, StepKey, StepPhase},
    engine::{
        Cause, Outcome,
        outcome::{Transient, Verdict},
        retry,
    },
};

impl Transient {
    /// Until when the endpoint wants no call.
    fn asked_for(&self, now: Timestamp) -> Option<Timestamp> {
        retry::retry_after(self.retry_after.as_ref()?, now).filter(|at| *at > now)
    }
}

impl Graph<'_, '_> {
    /// Records each stored call that is no longer under way.
    pub fn record_calls(&mut self) {
        for key in self.keys(|step| step.in_flight_since().is_some()) {
            let sent_at = self[key].in_flight_since();
            let flight = self.observed.flights.get(&key).filter(|flight| Some(flight.sent_at) == sent_at);
            let recorded = match flight.map(|flight| flight.outcome) {
                Some(None) => continue,
                Some(Some(Outcome::Created)) => self.record_verdict(key, Verdict::Launched, false),
                // All that matters now is whether its Job exists, and the cluster shows that.
                _ if self[key].open_job().is_some_and(|job| job.stopped_at.is_some()) => {
                    self[key].call = None;
                    continue;
                }
                Some(Some(outcome)) => self.record_outcome(key, outcome),
                None => self.record_interruption(key),
            };
            self.fail_on(key, recorded);
        }
    }

    fn record_outcome(&mut self, key: StepKey, outcome: &Outcome) -> Result<(), Cause> {
        let verdict = outcome.judge(self.action(key).http(), || self.scope(key));
        let is_probe = self[key].call.is_some_and(|call| call.probe);
        self.has_real_event |= is_probe && outcome.is_healthy() == Some(true);
        self.record_verdict(key, verdict, is_probe)
    }

    pub fn record_verdict(&mut self, key: StepKey, verdict: Verdict, is_probe: bool) -> Result<(), Cause> {
        let is_within_retry = self.rules(key).retry.is_some_and(|retry| self[key].attempts <= retry.attempts());
        if matches!(verdict, Verdict::Done(_) | Verdict::Failed(_)) && is_within_retry {
            self.notes.push((key, StepEvent::RetrySufficed));
        }
        let is_http = self.action(key).http().is_some();
        let (now, step) = (self.now, &mut self[key]);
        let call = step.call.take().unwrap_or_default();
        match verdict {
            Verdict::Done(output) => return self.finish(key, output),
            Verdict::Launched => self.record_launch(key),
            Verdict::Failed(cause) => return Err(cause),
            Verdict::Transient(cause, transient) if is_probe => {
                step.retry_after = transient.asked_for(now);
                (step.attempts, step.failed_probes) =
                    (step.attempts.saturating_sub(1), step.failed_probes.saturating_add(1));
                step.enter(StepPhase::Blocked, Some(cause.of_probe()));
            }
            Verdict::Transient(cause, transient) => return self.record_failure(key, cause, transient),
            Verdict::Blocked(cause) => step.enter(StepPhase::Blocked, Some(cause)),
            Verdict::NotSent(cause) => {
                // The step is where it was before: the same call is still owed, or no attempt was made.
                match call.interruptions {
                    0 if is_http => step.attempts = step.attempts.saturating_sub(1),
                    _ => step.call = Some(Call { sent_at: None, ..call }),
                }
                step.enter(StepPhase::Blocked, Some(cause));
            }
        }
        Ok(())
    }

    /// An attempt failed in a way that may pass: the step waits for the next, is blocked, or fails.
    pub fn record_failure(&mut self, key: StepKey, cause: Cause, transient: Transient) -> Result<(), Cause> {
        let (rules, now, attempts) = (self.rules(key), self.now, self[key].attempts);
        let asked_for = transient.asked_for(now);
        self[key].last_error = Some(transient.code.to_string());
        let reason = match rules.retry {
            None if !self.action(key).has_until() => return Err(cause),
            None if cause.reason == Reason::TimedOut => Reason::CallFailed,
            None => cause.reason,
            Some(retry) => {
                let due = retry::delay(&retry, attempts, &self.identity(key)).after(now).max(asked_for.unwrap_or(now));
                let (limit, is_in_time) = (retry.attempts(), self.deadline(key).is_none_or(|deadline| due < deadline));
                if attempts < limit && is_in_time {
                    let message =
                        format!("attempt {} of {limit} is due at {due:.0}, because {}", attempts + 1, cause.message);
                    self[key].wake_at = Some(due);
                    self[key].enter(StepPhase::Waiting, Some(Cause::new(Reason::Retrying, message)));
                    return Ok(());
                }
                if attempts == limit || self[key].phase != StepPhase::Blocked {
                    self.notes.push((key, StepEvent::RetryExhausted));
                }
                if retry.exhausted != Some(Exhausted::Block) {
                    let why = if attempts < limit { " that the deadline has time for" } else { "" };
                    return Err(Cause::new(
                        cause.reason,
                        format!("attempt {attempts} was the last{why}: {}", cause.message),
                    ));
                }
                Reason::RetriesExhausted
            }
        };
        self[key].retry_after = asked_for;
        // If the breaker has opened meanwhile, this step too is one that its closing must wake.
        let reason = if rules.is_circuit_open { Reason::CircuitOpen } else { reason };
        self[key].enter(StepPhase::Blocked, Some(Cause::new(reason, cause.message)));
        Ok(())
    }

    fn record_interruption(&mut self, key: StepKey) -> Result<(), Cause> {
        if self.action(key).http().is_some_and(|http| !http.resend) {
            let message =
                "the operator stopped during the call, which may or may not have arrived, and http.resend is false";
            return Err(Cause::new(Reason::Interrupted, message));
        }
        let (now, step) = (self.now, &mut self[key]);
        let (sent_at, interruptions) =
            (step.in_flight_since(), step.call.unwrap_or_default().interruptions.saturating_add(1));
        step.call = Some(Call { interruptions, ..Call::default() });
        match step.phase {
            // The poll that it belonged to has ended without progress. The next one resends it.
            StepPhase::Blocked => self.cut_off = sent_at,
            _ if interruptions == 1 => step.wake_at = Some(now),
            // The call itself may be what crashes us, so from here on each resend is paid for.
            _ => {
                let message = "the operator stopped during the call, and again while resending it";
                step.enter(StepPhase::Blocked, Some(Cause::new(Reason::Interrupted, message)));
                self.cut_off = sent_at;
            }
        }
        Ok(())
    }
}
