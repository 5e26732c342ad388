//! The `http` step: when its call goes out.
//!
//! A call is due when the step starts or has a `wakeAt` that has come. It is stored as `call.sentAt`
//! before it is made, so a stored call that this process does not know was cut off by a crash.

use sha2::{Digest, Sha256};

use super::{Admission, Dispatch, Note, graph::Graph};
use crate::{
    api::{Call, Duration, Reason, Retry, StepPhase},
    workflow::{Cause, ErrorCode, plan::Action, request::Http, response::Transient},
};

/// What a step declares, and failing that its policy.
pub struct Rules {
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub is_circuit_open: bool,
}

impl Graph<'_, '_> {
    /// Makes the call of each blocked step due, unless it is under way or its endpoint has asked for time.
    pub fn try_blocked_steps(&mut self) {
        for (step, planned) in self.steps.iter_mut().zip(&self.plan.steps) {
            let is_idle = step.phase == StepPhase::Blocked && step.in_flight_since().is_none();
            if is_idle && matches!(planned.action, Action::Http(_)) && step.retry_after.is_none_or(|at| at <= self.now)
            {
                step.wake_at.get_or_insert(self.now);
            }
        }
    }

    /// Makes the call of each step due that a breaker has asked to be its probe.
    pub fn offer_probes(&mut self) {
        for index in &self.observed.probes {
            if let Some(step) = self.steps.get_mut(*index).filter(|step| step.is_parked()) {
                step.wake_at = Some(self.now);
            }
        }
    }

    /// Makes the call of each step due that its policy has blocked.
    pub fn try_parked_steps(&mut self) {
        self.steps.iter_mut().filter(|step| step.is_parked()).for_each(|step| step.wake_at = Some(self.now));
    }

    /// Whether a blocked step's call is due or under way.
    pub fn is_trying(&self) -> bool {
        let mut blocked = self.steps.iter().filter(|step| step.phase == StepPhase::Blocked);
        blocked.any(|step| step.wake_at.is_some_and(|due| due <= self.now) || step.in_flight_since().is_some())
    }

    pub fn rules(&self, index: usize, http: &Http) -> Rules {
        let step = &self.execution.spec.steps[index];
        let policy = step.policy.as_deref().and_then(self.observed.policy).unwrap_or_default();
        // Under `until`, polling is what tries again.
        let retry = step.retry.or(policy.retry).filter(|_| http.until.is_none());
        Rules { timeout: step.timeout.or(policy.timeout), retry, is_circuit_open: policy.is_circuit_open }
    }

    pub fn call_if_due(&mut self, index: usize, http: &Http) -> Result<(), Cause> {
        let (rules, step) = (self.rules(index, http), &mut self.steps[index]);
        if step.phase == StepPhase::Pending {
            step.wake_at = Some(self.now);
        }
        if step.wake_at.is_none_or(|due| due > self.now) {
            return Ok(());
        }
        let admission = (self.observed.admit)(step, index);
        // A polled step stays blocked, with its cause, while it waits for its call and during it. One
        // that only its policy held back has simply been let through.
        let is_let_through = matches!(step.reason, Some(Reason::CircuitOpen | Reason::PolicyMissing))
            && !rules.is_circuit_open
            && step.attempts < rules.retry.map_or(1, |retry| retry.attempts());
        let is_polled = step.phase == StepPhase::Blocked && !is_let_through;
        let attempt = step.attempts.saturating_add(u32::from(step.call.is_none()));
        match admission {
            Admission::Wait(_) if is_polled => {}
            Admission::Wait(cause) => step.enter(StepPhase::Waiting, Some(cause)),
            Admission::Blocked(cause) => {
                step.wake_at = None;
                step.enter(StepPhase::Blocked, Some(cause));
            }
            Admission::Refused(cause) => {
                (step.attempts, step.wake_at, step.call) = (attempt, None, None);
                return self.record_failure(
                    index,
                    http,
                    cause,
                    Transient { code: ErrorCode::BulkheadFull, retry_after: None },
                );
            }
            Admission::Go { is_probe } => {
                let request = http.request(&self.scope(index), &self.idempotency_key(index, http, attempt))?;
                let step = &mut self.steps[index];
                if attempt > step.attempts.max(1) && rules.retry.is_some() && !is_probe {
                    self.notes.extend(
                        step.last_error
                            .as_deref()
                            .and_then(|code| code.parse().ok())
                            .map(|code| (index, Note::Retried(code))),
                    );
                }
                step.call = Some(Call { sent_at: Some(self.now), probe: is_probe, ..step.call.unwrap_or_default() });
                (step.attempts, step.wake_at, step.retry_after) = (attempt, None, None);
                if !is_polled {
                    step.enter(StepPhase::Running, None);
                }
                self.calls.push(Dispatch { step: index, request, timeout: rules.timeout });
            }
        }
        Ok(())
    }

    /// What makes a step of this Execution unlike any other.
    pub fn identity(&self, index: usize) -> String {
        format!("{}/{}", self.execution.metadata.uid.as_deref().unwrap_or_default(), self.steps[index].name)
    }

    /// One key for all of a step's attempts. Each poll of an `until` asks anew, so it has its own.
    fn idempotency_key(&self, index: usize, http: &Http, attempt: u32) -> String {
        let poll = if http.until.is_some() { attempt } else { 0 };
        hex::encode(&Sha256::digest(format!("{}/{poll}", self.identity(index)))[..16])
    }
}
