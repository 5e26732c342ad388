//! When a step's call goes out: an `http` step's request, or the creation of a `job` step's Job.
//!
//! A call is due when the step starts or has a `wakeAt` that has come. It is stored as `call.sentAt`
//! before it is made, so a stored call that this process does not know was cut off by a crash.

use kube::ResourceExt;
use sha2::{Digest, Sha256};

use super::{Admission, Effect, OutgoingCall, StepEvent, graph::Graph};
use crate::{
    api::{Call, Duration, JobStatus, Reason, Retry, StepKey, StepPhase, StepStatus, marks},
    engine::{Cause, ErrorCode, outcome::Transient, plan::Action},
};

/// What a step declares, and failing that its policy.
pub struct Rules {
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    pub is_circuit_open: bool,
}

impl Graph<'_, '_> {
    /// Makes the call of each blocked step due, unless it or its Job is under way, or its endpoint has asked for time.
    pub fn try_blocked_steps(&mut self) {
        let now = self.now;
        let is_idle = |step: &StepStatus| step.in_flight_since().is_none() && step.live_job().is_none();
        let is_allowed = |step: &StepStatus| step.retry_after.is_none_or(|at| at <= now);
        for key in self.keys(|step| step.phase == StepPhase::Blocked && is_idle(step) && is_allowed(step)) {
            if self.action(key).makes_calls() {
                self[key].wake_at.get_or_insert(now);
            }
        }
    }

    /// Makes the call of each step due that its policy has blocked: of all, or of those that a breaker has asked to
    /// be its probe.
    pub fn try_parked_steps(&mut self, all: bool) {
        for key in self.keys(|step| step.parks_at().is_some_and(|at| at <= self.now)) {
            self[key].retry_after = None;
        }
        for key in self.keys(StepStatus::is_parked) {
            if all || self.observed.probes.contains(&key) {
                self[key].wake_at = Some(self.now);
            }
        }
    }

    /// Whether a blocked step's try is due or under way.
    pub fn is_trying(&self) -> bool {
        StepKey::all(&self.steps).filter(|(_, step)| step.phase == StepPhase::Blocked).any(|(key, step)| {
            let is_due = self.action(key).makes_calls() && step.wake_at.is_some_and(|due| due <= self.now);
            is_due || step.in_flight_since().is_some() || step.is_polled_job()
        })
    }

    pub fn rules(&self, key: StepKey) -> Rules {
        let step = self.spec(key);
        let policy = step.policy.as_deref().and_then(self.observed.policy).unwrap_or_default();
        // Under `until`, polling is what tries again.
        let retry = step.retry.or(policy.retry).filter(|_| !self.action(key).has_until());
        Rules { timeout: step.timeout.or(policy.timeout), retry, is_circuit_open: policy.is_circuit_open }
    }

    pub fn call_if_due(&mut self, key: StepKey) -> Result<(), Cause> {
        if self[key].phase == StepPhase::Pending {
            self[key].wake_at = Some(self.now);
        }
        if self.execution.is_suspended() || self[key].wake_at.is_none_or(|due| due > self.now) {
            return Ok(());
        }
        let (rules, phase) = (self.rules(key), self[key].phase);
        let admission = (self.observed.admit)(key, phase);
        let step = &mut self[key];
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
                return self.record_failure(key, cause, Transient { code: ErrorCode::BulkheadFull, retry_after: None });
            }
            Admission::Go { is_probe } => {
                self.dispatch(key, attempt, is_probe, &rules)?;
                if !is_polled {
                    self[key].enter(StepPhase::Running, None);
                }
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, key: StepKey, attempt: u32, probe: bool, rules: &Rules) -> Result<(), Cause> {
        let (scope, identity, step_name) = (self.scope(key)?, self.identity(key), &self.spec(key).name);
        // What gives each Job its own name, and each poll of an `until` its own key.
        let serial = attempt.saturating_add(self[key].failed_probes);
        let effect = match self.action(key) {
            Action::Job(job) => {
                let item = key.item.map(|index| format!("-{index}")).unwrap_or_default();
                let name = self.execution.name_any();
                let stem = format!("{}-{step_name}{item}", &name[..name.floor_char_boundary(20)]);
                // An Indexed Job's pods add a hyphen and up to six digits to its name, in one DNS label.
                let name = marks::derived(&stem[..stem.floor_char_boundary(39)], &format!("{identity}/{serial}"));
                let manifest = job.manifest(&scope, &name, self.execution, step_name)?;
                self[key].job = Some(Box::new(JobStatus { name, probe, ..JobStatus::default() }));
                Effect::Job(manifest)
            }
            Action::Http(http) => {
                // One key for all of a step's attempts. Each poll of an `until` asks anew, so it has its own.
                let poll = if http.until.is_some() { serial } else { 0 };
                let idempotency_key = hex::encode(&Sha256::digest(format!("{identity}/{poll}"))[..16]);
                Effect::Http(Box::new(http.request(&scope, &idempotency_key)?))
            }
            Action::Event(_) | Action::Sleep(_) => return Ok(()),
        };
        if attempt > self[key].attempts.max(1) && rules.retry.is_some() && !probe {
            let code = self[key].last_error.as_deref().and_then(|code| code.parse().ok());
            self.notes.extend(code.map(|code| (key, StepEvent::Retried(code))));
        }
        let (now, step) = (self.now, &mut self[key]);
        step.call = Some(Call { sent_at: Some(now), probe, ..step.call.unwrap_or_default() });
        (step.attempts, step.wake_at, step.retry_after) = (attempt, None, None);
        self.calls.push(OutgoingCall { key, effect, timeout: rules.timeout });
        Ok(())
    }

    /// What makes a step or an item of this Execution unlike any other.
    pub fn identity(&self, key: StepKey) -> String {
        format!("{}/{}", self.execution.metadata.uid.as_deref().unwrap_or_default(), self[key].name)
    }
}
