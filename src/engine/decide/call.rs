//! When a step's call goes out. The call is a call step's request, or the creation of a tracked step's object.
//!
//! A call is due when its step starts, and whenever the step's `wakeAt` has come. The controller is then asked whether
//! the step's policy admits it.

use super::{Admission, DueCall, OutgoingCall, PolicyView, StepEvent, attempt::next_attempt_number, graph::Graph};
use crate::{
    api::{Duration, Reason, Retry, StepKey, StepPhase},
    engine::{
        Cause, Effect, ErrorCode,
        outcome::RetryableFailure,
        steps::{AnswerContext, AttemptId, Family},
    },
};

/// The settings of a step's calls: those that the step declares, and otherwise those of its policy.
pub struct CallSettings {
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    /// The longest wait that a `Retry-After` header may ask for. It also holds for a step that is polled.
    pub max_retry_after: Duration,
    pub is_circuit_open: bool,
}

impl<'a> Graph<'a> {
    pub fn call_settings(&self, key: StepKey) -> CallSettings {
        let step = self.spec(key);
        let policy = self.policy(key);
        let retry = step.retry.or_else(|| policy?.retry);
        CallSettings {
            timeout: self.own_timeout(key.step).or_else(|| policy?.timeout),
            // Under `until`, polling is what tries again.
            retry: retry.filter(|_| !self.family(key).is_polled()),
            max_retry_after: retry.unwrap_or_default().max_retry_after(),
            is_circuit_open: policy.is_some_and(|policy| policy.is_circuit_open),
        }
    }

    fn policy(&self, key: StepKey) -> Option<&'a PolicyView> {
        self.observed().policies.get(self.spec(key).policy.as_ref()?)
    }

    /// The timeout that the step itself declares.
    pub fn own_timeout(&self, step: usize) -> Option<Duration> {
        self.spec(step.into()).timeout.or(self.steps()[step].timeout)
    }

    /// What the step's kind needs to know to judge the answer to the call that is under way.
    pub fn answer_context(&self, key: StepKey) -> AnswerContext<'a> {
        let retry_if = match self.spec(key).retry {
            Some(_) => self.plan().steps[key.step].retry_if.as_ref(),
            None => self.policy(key).and_then(|policy| policy.retry_if.as_deref()),
        };
        let step = &self[key];
        AnswerContext {
            retry_if,
            is_repeat: step.may_have_acted == Some(true) && !self.family(key).is_polled(),
            pages_done: step.page.as_ref().map_or(0, |page| page.done),
        }
    }

    /// The name of the step's policy, if it names one that does not exist.
    pub fn missing_policy(&self, key: StepKey) -> Option<&'a str> {
        self.spec(key).policy.as_deref().filter(|name| !self.observed().policies.contains_key(*name))
    }

    /// The step's call, if it is due now.
    pub fn due_call(&mut self, key: StepKey) -> Option<DueCall> {
        let now = self.now();
        if self[key].phase == StepPhase::Pending {
            self.edit(key).schedule(Some(now));
        }
        let is_due = self.attempt(key).is_due(now) && !self.execution().is_suspended();
        is_due.then(|| DueCall { key, is_poll: self[key].phase == StepPhase::Blocked })
    }

    pub fn apply_admission(&mut self, key: StepKey, admission: Admission) -> Result<(), Cause> {
        let stays_blocked = self.stays_blocked_during_call(key);
        match admission {
            Admission::Wait(_) if stays_blocked => {}
            Admission::Wait(cause) => self.edit(key).show(StepPhase::Waiting, Some(cause)),
            Admission::Blocked(cause) => self.edit(key).block(cause, None),
            Admission::Refused(cause) => {
                self.edit(key).refuse();
                let failure = RetryableFailure { cause, code: ErrorCode::BulkheadFull, retry_after: None };
                return self.record_failure(key, failure);
            }
            Admission::Go { is_probe } => {
                self.send(key, is_probe)?;
                if !stays_blocked {
                    self.edit(key).show(StepPhase::Running, None);
                }
            }
        }
        Ok(())
    }

    /// A step that is being polled stays blocked, and keeps its cause, while its call is queued or under way. A step
    /// that only its policy held back is simply running again when the policy lets it through.
    fn stays_blocked_during_call(&self, key: StepKey) -> bool {
        let step = &self[key];
        let settings = self.call_settings(key);
        let is_let_through = matches!(step.reason, Some(Reason::CircuitOpen | Reason::PolicyMissing))
            && !settings.is_circuit_open
            && step.attempts < settings.retry.map_or(1, |retry| retry.attempts());
        step.phase == StepPhase::Blocked && !is_let_through
    }

    /// The effect of the step's next call, and the name of the object that it creates, if it creates one.
    pub fn next_call(&self, key: StepKey) -> Result<Option<(Effect, Option<String>)>, Cause> {
        let serial = next_attempt_number(&self[key]).saturating_add(self[key].failed_probes);
        let attempt = AttemptId {
            execution: self.execution(),
            key,
            step_id: self.step_id(key),
            serial,
            key_id: self[key].key_of.clone().unwrap_or_else(|| self.step_id(key)),
            page: self[key].page.as_deref(),
            resumes: self[key].child_to_resume(),
            object_uid: self[key].object_uid.as_deref(),
        };
        let scope = self.scope(key)?;
        Ok(match self.family(key) {
            Family::Call(call) => Some((call.request(scope, &attempt)?, None)),
            Family::Tracked(tracked) => {
                Some(tracked.object(&scope, &attempt).map(|(name, effect)| (effect, Some(name)))?)
            }
            Family::Wait(_) => None,
        })
    }

    /// Records the attempt in the step, and adds its call to the decision.
    fn send(&mut self, key: StepKey, is_probe: bool) -> Result<(), Cause> {
        let Some((effect, object_name)) = self.next_call(key)? else { return Ok(()) };
        let number = next_attempt_number(&self[key]);
        let settings = self.call_settings(key);
        let is_retry = number > self[key].attempts.max(1) && settings.retry.is_some() && !is_probe;
        if is_retry && let Some(code) = self[key].last_error.as_deref().and_then(ErrorCode::parse) {
            self.note(key, StepEvent::Retried(code));
        }
        self.edit(key).send(is_probe, object_name, matches!(effect, Effect::Child(_)));
        self.add_call(OutgoingCall { key, effect, timeout: settings.timeout });
        Ok(())
    }

    /// Text that is unique to this step or item, among all Executions.
    pub fn step_id(&self, key: StepKey) -> String {
        self.execution().step_id(&self[key].name)
    }
}
