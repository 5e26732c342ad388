//! The `http` step: what is recorded when its call ends or is cut off.

use super::{Note, graph::Graph};
use crate::{
    api::{Call, Exhausted, Reason, StepPhase},
    workflow::{
        Cause, Outcome,
        plan::Action,
        request::Http,
        response::{Transient, Verdict},
        retry,
    },
};

impl Graph<'_, '_> {
    /// Records each stored call that is no longer under way.
    pub fn record_calls(&mut self) {
        for (index, planned) in self.plan.steps.iter().enumerate() {
            let (Action::Http(http), Some(sent_at)) = (&planned.action, self.steps[index].in_flight_since()) else {
                continue;
            };
            let flight = self.observed.flights.get(&index).filter(|flight| flight.sent_at == sent_at);
            let recorded = match flight.map(|flight| flight.outcome) {
                Some(None) => continue,
                Some(Some(outcome)) => self.record_outcome(index, http, outcome),
                None => self.record_interruption(index, http),
            };
            if let Err(cause) = recorded {
                self.end(index, StepPhase::Failed, Some(cause));
            }
        }
    }

    fn record_outcome(&mut self, index: usize, http: &Http, outcome: &Outcome) -> Result<(), Cause> {
        let (verdict, rules) = (http.judge(outcome, || self.scope(index)), self.rules(index, http));
        let step = &mut self.steps[index];
        let call = step.call.take().unwrap_or_default();
        self.has_closed_breaker |= call.probe && outcome.is_healthy() == Some(true);
        if matches!(verdict, Verdict::Done(_) | Verdict::Failed(_))
            && rules.retry.is_some_and(|retry| step.attempts <= retry.attempts())
        {
            self.notes.push((index, Note::RetrySufficed));
        }
        match verdict {
            Verdict::Done(output) => return self.finish(index, output),
            Verdict::Failed(cause) => return Err(cause),
            Verdict::Transient(cause, _) if call.probe => {
                // Each poll of an `until` keeps its number, which is what gives it its own key.
                step.attempts = step.attempts.saturating_sub(u32::from(http.until.is_none()));
                step.enter(
                    StepPhase::Blocked,
                    Some(Cause::new(Reason::CircuitOpen, format!("the breaker's probe failed: {}", cause.message))),
                );
            }
            Verdict::Transient(cause, transient) => return self.record_failure(index, http, cause, transient),
            Verdict::Blocked(cause) => step.enter(StepPhase::Blocked, Some(cause)),
        }
        if matches!(outcome, Outcome::SecretMissing(_)) {
            // Nothing went out, so the step is where it was before: a resend is still owed, or no attempt was made.
            match call.interruptions {
                0 => step.attempts = step.attempts.saturating_sub(1),
                _ => step.call = Some(Call { sent_at: None, ..call }),
            }
        }
        Ok(())
    }

    /// An attempt failed in a way that may pass: the step waits for the next, is blocked, or fails.
    pub fn record_failure(
        &mut self,
        index: usize,
        http: &Http,
        cause: Cause,
        transient: Transient,
    ) -> Result<(), Cause> {
        let (rules, seed, now) = (self.rules(index, http), self.identity(index), self.now);
        let step = &mut self.steps[index];
        let (attempts, asked_for) =
            (step.attempts, transient.retry_after.and_then(|header| retry::retry_after(&header, now)));
        step.last_error = Some(transient.code.to_string());
        let reason = match rules.retry {
            None if http.until.is_none() => return Err(cause),
            None if cause.reason == Reason::TimedOut => Reason::CallFailed,
            None => cause.reason,
            Some(retry) if attempts < retry.attempts() => {
                let due = retry::delay(&retry, attempts, &seed).after(now).max(asked_for.unwrap_or(now));
                let message = format!(
                    "attempt {} of {} is due at {due:.0}, because {}",
                    attempts + 1,
                    retry.attempts(),
                    cause.message
                );
                step.wake_at = Some(due);
                step.enter(StepPhase::Waiting, Some(Cause::new(Reason::Retrying, message)));
                return Ok(());
            }
            Some(retry) => {
                self.notes.extend(
                    (attempts == retry.attempts() || step.phase != StepPhase::Blocked)
                        .then_some((index, Note::RetryExhausted)),
                );
                if retry.exhausted != Some(Exhausted::Block) {
                    return Err(Cause::new(
                        cause.reason,
                        format!("attempt {attempts} was the last: {}", cause.message),
                    ));
                }
                Reason::RetriesExhausted
            }
        };
        step.retry_after = asked_for.filter(|at| *at > now);
        // If the breaker has opened meanwhile, this step too is one that its closing must wake.
        let reason = if rules.is_circuit_open { Reason::CircuitOpen } else { reason };
        step.enter(StepPhase::Blocked, Some(Cause::new(reason, cause.message)));
        Ok(())
    }

    fn record_interruption(&mut self, index: usize, http: &Http) -> Result<(), Cause> {
        if !http.resend {
            let message =
                "the operator stopped during the call, which may or may not have arrived, and http.resend is false";
            return Err(Cause::new(Reason::Interrupted, message));
        }
        let step = &mut self.steps[index];
        let (sent_at, interruptions) =
            (step.in_flight_since(), step.call.unwrap_or_default().interruptions.saturating_add(1));
        step.call = Some(Call { interruptions, ..Call::default() });
        match step.phase {
            // The poll that it belonged to has ended without progress. The next one resends it.
            StepPhase::Blocked => self.cut_off = sent_at,
            _ if interruptions == 1 => step.wake_at = Some(self.now),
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
