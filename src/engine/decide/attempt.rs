//! The state machine of one step or item.
//!
//! A stored [`StepStatus`] spreads the state of its attempt over several optional fields, and most combinations of them
//! mean nothing. The engine reads them as an [`Attempt`], and changes them only through a [`StepEditor`], whose methods
//! are the legal transitions:
//!
//! ```text
//! NotStarted ─start─► Idle ─schedule─► Scheduled ─send─► InFlight ─object_created─► Tracking
//!                      ▲                   ▲              │  ▲ send                    │
//!                      │                   └── schedule ──┤  Owed ◄─ interrupt, not_sent
//!                      └─────── block, call_ended ────────┴─────── object_ended ───────┘
//!
//! any state ─end─► Finished        any state ─hold─► Idle ─unpark─► Idle, or NotStarted
//! ```
//!
//! `InFlight` is stored before the call is made. So after a crash, an `InFlight` step whose call the new process does not
//! know is exactly one whose call may or may not have arrived.

use jiff::Timestamp;

use serde_json::Value;

use crate::{
    api::{Call, Duration, JobStatus, Page, Reason, StepPhase, StepStatus, text},
    engine::{Cause, ErrorCode},
};

/// Where a step or an item stands with its current attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attempt {
    NotStarted,
    /// Nothing is scheduled. The step waits for a poll, an event or its breaker.
    Idle {
        /// Until when the endpoint has asked not to be called.
        retry_after: Option<Timestamp>,
    },
    /// The step's next call is due at this time, or its wait ends then. Until then it is backing off.
    Scheduled {
        at: Timestamp,
        /// Whether it was the endpoint that asked for this time, by `Retry-After`.
        is_retry_after: bool,
    },
    InFlight {
        sent_at: Timestamp,
        interruptions: u32,
        is_probe: bool,
    },
    /// A call was cut off by a crash, or could not be sent. Sending it again is still the same attempt.
    Owed {
        resend_at: Option<Timestamp>,
        interruptions: u32,
        is_probe: bool,
    },
    /// The attempt's object exists or is being stopped, and has not ended.
    Tracking,
    Finished,
}

impl Attempt {
    pub fn of(step: &StepStatus) -> Self {
        match (step.call, step.wake_at) {
            _ if step.phase.is_final() => Self::Finished,
            _ if step.phase == StepPhase::Pending && step.started_at.is_none() => Self::NotStarted,
            (Some(Call { sent_at: Some(sent_at), interruptions, probe }), _) => {
                Self::InFlight { sent_at, interruptions, is_probe: probe }
            }
            (Some(Call { interruptions, probe, .. }), resend_at) => {
                Self::Owed { resend_at, interruptions, is_probe: probe }
            }
            _ if step.open_object().is_some_and(|job| job.created_at.or(job.stopped_at).is_some()) => Self::Tracking,
            (None, Some(at)) => Self::Scheduled { at, is_retry_after: step.retry_after.is_some() },
            (None, None) => Self::Idle { retry_after: step.retry_after },
        }
    }

    /// When the step's next call is due, or its wait ends.
    pub fn wake_at(self) -> Option<Timestamp> {
        match self {
            Self::Scheduled { at, .. } => Some(at),
            Self::Owed { resend_at, .. } => resend_at,
            Self::NotStarted | Self::Idle { .. } | Self::InFlight { .. } | Self::Tracking | Self::Finished => None,
        }
    }

    pub fn is_due(self, now: Timestamp) -> bool {
        self.wake_at().is_some_and(|at| at <= now)
    }

    /// How often a crash has cut off the call of this attempt.
    pub fn interruptions(self) -> u32 {
        match self {
            Self::InFlight { interruptions, .. } | Self::Owed { interruptions, .. } => interruptions,
            _ => 0,
        }
    }

    fn store(self, step: &mut StepStatus) {
        step.wake_at = self.wake_at();
        step.retry_after = match self {
            Self::Idle { retry_after } => retry_after,
            Self::Scheduled { at, is_retry_after } => is_retry_after.then_some(at),
            _ => None,
        };
        step.call = match self {
            Self::InFlight { sent_at, interruptions, is_probe } => {
                Some(Call { sent_at: Some(sent_at), interruptions, probe: is_probe })
            }
            Self::Owed { interruptions, is_probe, .. } => Some(Call { sent_at: None, interruptions, probe: is_probe }),
            _ => None,
        };
    }
}

/// The number that a step's next call will have. A call that is owed keeps the number that it had.
pub fn next_attempt_number(step: &StepStatus) -> u32 {
    step.attempts.saturating_add(u32::from(!matches!(Attempt::of(step), Attempt::Owed { .. })))
}

/// The cause that a step's status shows.
pub fn cause_of(step: &StepStatus) -> Option<Cause> {
    Some(Cause::new(step.reason?, &step.message))
}

/// The only way in which the engine changes a step's phase, attempt and counters.
pub struct StepEditor<'a> {
    step: &'a mut StepStatus,
    now: Timestamp,
}

impl<'a> StepEditor<'a> {
    pub fn new(step: &'a mut StepStatus, now: Timestamp) -> Self {
        Self { step, now }
    }

    fn attempt(&self) -> Attempt {
        Attempt::of(self.step)
    }

    /// Sets the phase, the reason and the message that users see.
    pub fn show(&mut self, phase: StepPhase, cause: Option<Cause>) {
        self.step.phase = phase;
        self.step.reason = cause.as_ref().map(|cause| cause.reason);
        self.step.message = cause.map(|cause| text::message(&cause.message)).unwrap_or_default();
    }

    /// Gives a step that has succeeded a message.
    pub fn remark(&mut self, message: &str) {
        self.step.message = text::message(message);
    }

    pub fn start(&mut self) {
        self.step.started_at = Some(self.now);
        self.step.digest = None;
        self.step.origin = None;
    }

    /// Stores what the expressions in the step's `timeout` and `deadline` gave.
    pub fn set_limits(&mut self, timeout: Option<Duration>, deadline: Option<Duration>) {
        self.step.timeout = timeout;
        self.step.deadline = deadline;
    }

    /// Notes whether an attempt may have had its effect. A later refusal says nothing about an earlier attempt.
    pub fn note_effect(&mut self, may_have_acted: bool) {
        // An earlier release did not store this, but left traces of attempts that failed or were cut off.
        let by_traces = self.step.last_error.is_some() || self.attempt().interruptions() > 0;
        self.step.may_have_acted = Some(may_have_acted || self.step.may_have_acted.unwrap_or(by_traces));
    }

    pub fn note_status(&mut self, status: Option<u16>) {
        self.step.last_status = status;
    }

    /// A page has been read. If there is a next one, it is due at once, with attempts of its own.
    pub fn page_read(&mut self, next: Option<Value>, note: Option<&str>) {
        let done = self.step.page.as_ref().map_or(0, |page| page.done).saturating_add(1);
        if next.is_some() {
            self.step.attempts = 0;
            self.step.last_error = None;
            self.step.last_status = None;
            self.step.may_have_acted = None;
            Attempt::Scheduled { at: self.now, is_retry_after: false }.store(self.step);
            self.show(StepPhase::Waiting, None);
        }
        self.step.page = Some(Box::new(Page { done, next, note: note.map(text::message) }));
    }

    /// Sets or clears the time of the next call, or of the end of a wait. A call that is owed stays owed.
    pub fn schedule(&mut self, at: Option<Timestamp>) {
        let next = match self.attempt() {
            Attempt::Idle { .. } | Attempt::Scheduled { .. } => {
                at.map_or(Attempt::Idle { retry_after: None }, |at| Attempt::Scheduled { at, is_retry_after: false })
            }
            Attempt::Owed { interruptions, is_probe, .. } => Attempt::Owed { resend_at: at, interruptions, is_probe },
            Attempt::NotStarted | Attempt::InFlight { .. } | Attempt::Tracking | Attempt::Finished => return,
        };
        next.store(self.step);
    }

    /// Notes that the endpoint has asked not to be called before `at`. A call that is scheduled moves to that time.
    pub fn hold_until(&mut self, at: Timestamp) {
        match self.attempt() {
            Attempt::Idle { .. } => Attempt::Idle { retry_after: Some(at) }.store(self.step),
            Attempt::Scheduled { .. } => Attempt::Scheduled { at, is_retry_after: true }.store(self.step),
            _ => {}
        }
    }

    /// Blocks the step until the next poll, or until `retry_after` if that is later.
    pub fn block(&mut self, cause: Cause, retry_after: Option<Timestamp>) {
        self.schedule(None);
        if let Some(at) = retry_after {
            self.hold_until(at);
        }
        self.show(StepPhase::Blocked, Some(cause));
    }

    /// The call is about to go out. `object_name` names the tracked object that it creates, if it creates one.
    pub fn send(&mut self, is_probe: bool, object_name: Option<String>, is_child: bool) {
        self.step.attempts = next_attempt_number(self.step);
        let interruptions = self.attempt().interruptions();
        Attempt::InFlight { sent_at: self.now, interruptions, is_probe }.store(self.step);
        if let Some(name) = object_name {
            self.step.resumes = self.step.child_to_resume().map(str::to_owned);
            let object = if is_child { &mut self.step.child } else { &mut self.step.job };
            *object = Some(Box::new(JobStatus { name, probe: is_probe, ..JobStatus::default() }));
        }
    }

    /// The attempt is spent, although its call was not admitted.
    pub fn refuse(&mut self) {
        self.step.attempts = next_attempt_number(self.step);
        self.note_effect(false);
        self.call_ended();
    }

    /// The call is over. What comes next depends on its result.
    pub fn call_ended(&mut self) {
        Attempt::Idle { retry_after: None }.store(self.step);
    }

    /// A crash has cut the call off.
    pub fn interrupt(&mut self) {
        self.note_effect(true);
        let interruptions = self.attempt().interruptions().saturating_add(1);
        Attempt::Owed { resend_at: None, interruptions, is_probe: false }.store(self.step);
    }

    /// The call did not go out, so the step is where it was before. If it may have had an effect all the same, now or
    /// before a crash, the same call stays owed. Otherwise the attempt was never made.
    pub fn not_sent(&mut self, may_have_had_effect: bool) {
        let Attempt::InFlight { interruptions, is_probe, .. } = self.attempt() else { return };
        if may_have_had_effect || interruptions > 0 {
            Attempt::Owed { resend_at: None, interruptions, is_probe }.store(self.step);
        } else {
            self.step.attempts = self.step.attempts.saturating_sub(1);
            self.call_ended();
        }
    }

    /// The call was stored, but certainly not made. It is due again at once, as the same attempt.
    pub fn never_started(&mut self) {
        let Attempt::InFlight { interruptions, is_probe, .. } = self.attempt() else { return };
        Attempt::Owed { resend_at: Some(self.now), interruptions, is_probe }.store(self.step);
    }

    /// A breaker's probe does not count as one of the step's attempts if it fails.
    pub fn probe_failed(&mut self) {
        self.step.attempts = self.step.attempts.saturating_sub(1);
        self.step.failed_probes = self.step.failed_probes.saturating_add(1);
    }

    pub fn attempt_failed(&mut self, code: ErrorCode) {
        self.step.last_error = Some(code.to_string());
    }

    pub fn take_event(&mut self, id: String) {
        self.step.event_id = Some(id);
    }

    /// The call is over, and has written this object.
    pub fn object_written(&mut self, uid: String) {
        self.call_ended();
        self.step.object_uid = Some(uid);
    }

    pub fn object_created(&mut self) {
        self.note_effect(true);
        Attempt::Tracking.store(self.step);
        self.step.object_mut().iter_mut().for_each(|job| job.created_at = Some(self.now));
    }

    pub fn object_started(&mut self) {
        self.step.pod_started_at = Some(self.now);
    }

    /// Tells the controller to stop the tracked object. The step goes on once that has happened.
    pub fn stop_object(&mut self, cause: Cause) {
        self.schedule(None);
        self.step.object_mut().iter_mut().for_each(|job| job.stopped_at = Some(self.now));
        self.show(StepPhase::Running, Some(cause));
    }

    /// Shows that the stopping of a child is stuck, or with `None`, that it is not any more.
    pub fn show_stuck_stop(&mut self, cause: Option<Cause>) {
        let reason = if self.step.is_polled_object() { Some(Reason::TimedOut) } else { self.step.reason };
        let Some(child) = &mut self.step.child else { return };
        if cause.is_some() {
            child.stop_reason = child.stop_reason.or(reason);
            self.show(StepPhase::Blocked, cause);
        } else if let Some(reason) = child.stop_reason.take() {
            let message = format!("Execution {:?} was stopped", child.name);
            self.show(StepPhase::Running, Some(Cause::new(reason, message)));
        }
    }

    pub fn object_ended(&mut self) {
        self.step.object_mut().iter_mut().for_each(|job| job.ended_at = job.ended_at.or(Some(self.now)));
    }

    /// Blocks a step that would otherwise have failed. Polls try it again unless it is parked. It then begins with its
    /// first page, since the answer that it failed on has replaced its output.
    pub fn hold(&mut self, cause: Cause, is_parked: bool) {
        self.close_attempt();
        if self.step.page.take().is_some() {
            self.note_effect(true);
        }
        self.step.parked = is_parked;
        self.show(StepPhase::Blocked, Some(cause));
    }

    /// Has a parked step make one more attempt. An event that it has failed on stays taken.
    pub fn unpark(&mut self) {
        self.step.parked = false;
        self.step.earlier_event_ids.extend(self.step.event_id.take());
        self.show(StepPhase::Pending, None);
    }

    /// Has the step's deadline, and the timeout of its wait, run from now.
    pub fn restart_clock(&mut self) {
        self.step.started_at = self.step.started_at.and(Some(self.now));
    }

    /// Puts the step in a final phase.
    pub fn end(&mut self, phase: StepPhase, cause: Option<Cause>) {
        self.close_attempt();
        if phase == StepPhase::Succeeded {
            self.step.may_have_acted = None;
            self.step.last_status = None;
        }
        self.step.parked = false;
        self.show(phase, cause);
        self.step.finished_at = Some(self.now);
    }

    /// Gives up on the call or the object that is under way, if there is one.
    fn close_attempt(&mut self) {
        if matches!(self.attempt(), Attempt::InFlight { .. }) || self.attempt().interruptions() > 0 {
            self.note_effect(true);
        }
        self.call_ended();
        self.step.object_uid = None;
        self.step.object_mut().take_if(|job| job.created_at.is_none());
        self.object_ended();
    }
}
