//! What came of a call ([`Outcome`]), and what that means for its step ([`Verdict`]).

use serde_json::Value;

use super::{Answer, Cause, ErrorCode};
use crate::api::{Omitted, Reason};

/// What came of making a call, or of creating a tracked object. The controller reports it.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The other side answered. The step's kind says whether that is a success.
    Answered(Answer),
    /// No answer came within the timeout.
    TimedOut(String),
    /// The connection failed, and the request may have arrived.
    Unanswered(String),
    /// No connection could be made, so the request certainly did not arrive.
    Unreachable(String),
    /// The tracked object exists.
    Created,
    /// The call had no effect, and may be made later: a Secret could not be read, or a Job could not be created.
    NotSent(Cause),
    /// The attempt was stored, but this process never learnt that, and so never made the call. It is made now.
    NeverStarted,
    /// The call was made, but the operator was too slow to take its answer. That is not the dependency's fault.
    Abandoned(Cause),
    /// Making the call again would not help.
    PermanentError(Cause),
}

impl Outcome {
    /// About how much memory the engine needs while it reads this outcome.
    pub fn parsed_bytes(&self) -> usize {
        match self {
            Self::Answered(answer) => answer.parsed_bytes(),
            _ => 0,
        }
    }

    /// Whether the call may have had its effect. If so, a retry keeps its idempotency key, and its step is undone.
    pub fn may_have_acted(&self) -> bool {
        match self {
            Self::Answered(answer) => !answer.was_refused(),
            Self::TimedOut(_) | Self::Unanswered(_) | Self::Created | Self::Abandoned(_) => true,
            Self::Unreachable(_) | Self::NotSent(_) | Self::NeverStarted => false,
            Self::PermanentError(cause) => !matches!(
                cause.reason,
                Reason::InvalidRequest
                    | Reason::ExpressionFailed
                    | Reason::InvalidJob
                    | Reason::TooManyChildren
                    | Reason::InvalidResource
                    | Reason::EgressDenied
            ),
        }
    }

    /// What the outcome tells a circuit breaker about the dependency, if anything. Only a retryable failure counts
    /// against the dependency.
    pub fn is_healthy(&self) -> Option<bool> {
        match self {
            Self::Answered(answer) => Some(answer.is_healthy()),
            Self::TimedOut(_) | Self::Unanswered(_) | Self::Unreachable(_) => Some(false),
            Self::Created | Self::NotSent(_) | Self::NeverStarted | Self::Abandoned(_) | Self::PermanentError(_) => {
                None
            }
        }
    }
}

/// What the end of an attempt means for its step.
#[derive(Debug)]
pub enum Verdict {
    /// The step has this output.
    Done(Output),
    /// One page has been read, and gave this output. The step goes on with `next`, which it gets back in its
    /// [`super::steps::AttemptId`], or has succeeded if there is none.
    Page { output: Output, next: Option<Value> },
    /// The same attempt is made at the next poll.
    NotSent(Cause),
    /// The step is tried again at the next poll that `retry_after`, the value of a `Retry-After` header, allows.
    Blocked { cause: Cause, retry_after: Option<String> },
    /// The call has written the object with this UID, and the step is blocked. Later calls get the UID in their
    /// [`super::steps::AttemptId`], so that they can look at the object without writing it again.
    Written { uid: String, cause: Cause },
    /// The step's `retry` says what happens next.
    Retryable(RetryableFailure),
    /// The step fails.
    Failed(Cause),
}

/// What a step has produced.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    pub value: Value,
    /// The part that could not be had, such as a body that is too large to parse.
    pub omitted: Option<Omitted>,
    /// What the step's message says if it succeeds with this output.
    pub note: Option<String>,
}

impl Output {
    /// `value`, which lacks `field` for the reason in `message`.
    pub fn without_field(value: Value, field: &str, message: String) -> Self {
        Self { omitted: Some(Omitted { field: Some(field.to_owned()), message, items: Vec::new() }), ..value.into() }
    }

    /// No output at all, for the reason in `message`.
    pub fn lost(message: String) -> Self {
        Self { omitted: Some(Omitted { message, ..Omitted::default() }), ..Self::default() }
    }
}

impl From<Value> for Output {
    fn from(value: Value) -> Self {
        Self { value, ..Self::default() }
    }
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
