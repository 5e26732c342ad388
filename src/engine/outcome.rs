//! What came of a call ([`Outcome`]), and what that means for its step ([`Verdict`]).

use serde_json::Value;

use super::{Answer, Cause, ErrorCode};
use crate::api::Reason;

/// What came of making a call, or of creating a tracked object. The controller reports it.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The other side answered. The step's kind says whether that is a success.
    Answered(Answer),
    /// No answer came within the timeout.
    TimedOut(String),
    /// The connection failed.
    Unanswered(String),
    /// The tracked object exists.
    Created,
    /// The call had no effect, and may be made later: a Secret could not be read, or a Job could not be created.
    NotSent(Cause),
    /// Making the call again would not help.
    PermanentError(Cause),
}

impl Outcome {
    /// What the outcome tells a circuit breaker about the dependency, if anything. Only a retryable failure counts
    /// against the dependency.
    pub fn is_healthy(&self) -> Option<bool> {
        match self {
            Self::Answered(answer) => Some(answer.is_healthy()),
            Self::TimedOut(_) | Self::Unanswered(_) => Some(false),
            Self::Created | Self::NotSent(_) | Self::PermanentError(_) => None,
        }
    }
}

/// What the end of an attempt means for its step.
#[derive(Debug)]
pub enum Verdict {
    /// The step has this output.
    Done(Value),
    /// The same attempt is made at the next poll.
    NotSent(Cause),
    /// The step is tried again at the next poll.
    Blocked(Cause),
    /// The step's `retry` says what happens next.
    Retryable(RetryableFailure),
    /// The step fails.
    Failed(Cause),
}

/// A failure that may pass, such as a timeout or a 503.
#[derive(Debug)]
pub struct RetryableFailure {
    pub cause: Cause,
    pub code: ErrorCode,
    /// The value of the response's `Retry-After` header.
    pub retry_after: Option<String>,
}

impl Verdict {
    pub fn retryable(reason: Reason, message: impl Into<String>, code: ErrorCode) -> Self {
        Self::Retryable(RetryableFailure { cause: Cause::new(reason, message), code, retry_after: None })
    }
}
