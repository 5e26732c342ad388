//! What `decide` tells the controller.

use jiff::Timestamp;

use crate::{
    api::{Duration, ExecutionStatus, GaveUp, Stage, StepKey},
    engine::{Effect, ErrorCode},
};

/// The next status of an Execution, and what to do once it is stored.
#[derive(Debug)]
pub struct Decision {
    pub status: ExecutionStatus,
    /// These must be made only after `status` is stored, so that a crash can never hide a call. The one
    /// exception is a decision that [`super::next_checkpoint`] lets wait.
    pub calls: Vec<OutgoingCall>,
    pub step_events: Vec<(StepKey, StepEvent)>,
    /// When the next timer of a step fires. The time of the next poll is in the budget.
    pub wake_at: Option<Timestamp>,
    pub stage: Stage,
    pub gave_up: Option<GaveUp>,
}

/// A call that could go out now, if its policy and its namespace's limit admit it.
#[derive(Clone, Copy, Debug)]
pub struct DueCall {
    pub key: StepKey,
    /// Whether the step is blocked. Such calls queue apart from those of healthy steps.
    pub is_poll: bool,
}

/// A call to make.
#[derive(Debug)]
pub struct OutgoingCall {
    pub key: StepKey,
    pub effect: Effect,
    /// The timeout that the step or its policy declares.
    pub timeout: Option<Duration>,
}

/// Something that happened to a step, which its policy or its metrics need to hear of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StepEvent {
    /// A further attempt is being made after this error.
    Retried(ErrorCode),
    /// The step got a definite result within its attempts.
    RetrySufficed,
    RetryExhausted,
    /// A tracked object has ended. The value says whether it did so within its timeout.
    InTime(bool),
    /// A tracked object has ended. The value says whether it succeeded.
    ObjectEnded(bool),
}

impl Decision {
    /// A decision that starts nothing and sets no timer.
    pub(super) fn status_only(status: ExecutionStatus, stage: Stage) -> Self {
        Self { status, calls: Vec::new(), step_events: Vec::new(), wake_at: None, stage, gave_up: None }
    }
}
