//! The `http` step: when its call goes out, and what is recorded when it ends or is cut off.
//!
//! A call is due when the step starts or has a `wakeAt` that has come. It is stored as `call.sentAt`
//! before it is made, so a stored call that this process does not know was cut off by a crash.

use sha2::{Digest, Sha256};

use super::{Admission, Dispatch, graph::Graph};
use crate::{
    api::{Call, Reason, StepPhase},
    workflow::{Cause, Outcome, plan::Action, request::Http, response::Verdict},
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
        let step = &mut self.steps[index];
        let call = step.call.take().unwrap_or_default();
        if matches!(outcome, Outcome::SecretMissing(_)) {
            // Nothing went out, so the step is where it was before: a resend is still owed, or no attempt was made.
            match call.interruptions {
                0 => step.attempts = step.attempts.saturating_sub(1),
                _ => step.call = Some(Call { sent_at: None, ..call }),
            }
        }
        match http.judge(outcome, || self.scope(index)) {
            Verdict::Done(output) => return self.finish(index, output),
            Verdict::Failed(cause) => return Err(cause),
            Verdict::Blocked(cause) => self.steps[index].enter(StepPhase::Blocked, Some(cause)),
        }
        Ok(())
    }

    fn record_interruption(&mut self, index: usize, http: &Http) -> Result<(), Cause> {
        if !http.resend {
            let message =
                "the operator stopped during the call, which may or may not have arrived, and http.resend is false";
            return Err(Cause::new(Reason::Interrupted, message));
        }
        let step = &mut self.steps[index];
        let interruptions = step.call.unwrap_or_default().interruptions.saturating_add(1);
        let sent_at = step.in_flight_since();
        step.call = Some(Call { sent_at: None, interruptions });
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

    /// Makes the call of each blocked step due, unless it is under way.
    pub fn try_blocked_steps(&mut self) {
        for (step, planned) in self.steps.iter_mut().zip(&self.plan.steps) {
            let is_idle = step.phase == StepPhase::Blocked && step.in_flight_since().is_none();
            if is_idle && matches!(planned.action, Action::Http(_)) {
                step.wake_at.get_or_insert(self.now);
            }
        }
    }

    /// Whether a blocked step's call is due or under way.
    pub fn is_trying(&self) -> bool {
        let mut blocked = self.steps.iter().filter(|step| step.phase == StepPhase::Blocked);
        blocked.any(|step| step.wake_at.is_some() || step.in_flight_since().is_some())
    }

    pub fn call_if_due(&mut self, index: usize, http: &Http) -> Result<(), Cause> {
        let step = &mut self.steps[index];
        if step.phase == StepPhase::Pending {
            step.wake_at = Some(self.now);
        }
        if step.wake_at.is_none_or(|due| due > self.now) {
            return Ok(());
        }
        // A polled step stays blocked, with its cause, while it waits for its call and during it.
        let is_polled = step.phase == StepPhase::Blocked;
        match (self.observed.admit)(step, index) {
            Admission::Wait(_) if is_polled => {}
            Admission::Wait(cause) => step.enter(StepPhase::Waiting, Some(cause)),
            Admission::Go => {
                let attempt = step.attempts.saturating_add(u32::from(step.call.is_none()));
                let request = http.request(&self.scope(index), &self.idempotency_key(index, http, attempt))?;
                let step = &mut self.steps[index];
                step.call = Some(Call { sent_at: Some(self.now), ..step.call.unwrap_or_default() });
                (step.attempts, step.wake_at) = (attempt, None);
                if !is_polled {
                    step.enter(StepPhase::Running, None);
                }
                self.calls.push(Dispatch { step: index, request });
            }
        }
        Ok(())
    }

    /// One key for all of a step's attempts. Each poll of an `until` asks anew, so it has its own.
    fn idempotency_key(&self, index: usize, http: &Http, attempt: u32) -> String {
        let uid = self.execution.metadata.uid.as_deref().unwrap_or_default();
        let poll = if http.until.is_some() { attempt } else { 0 };
        hex::encode(&Sha256::digest(format!("{uid}/{}/{poll}", self.steps[index].name))[..16])
    }
}
