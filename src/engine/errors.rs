//! The two errors that users read in status: a fault in a spec, and the cause of a step's trouble.

use crate::api::{Execution, Reason};

/// A fault in a spec, with the path of its field.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct InvalidSpec {
    pub path: String,
    pub problem: String,
}

impl InvalidSpec {
    pub fn new(path: &str, problem: impl Into<String>) -> Self {
        Self { path: path.to_owned(), problem: problem.into() }
    }
}

/// Why a step is waiting, blocked or failed. It becomes the step's `reason` and `message`.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
}

impl Cause {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn policy_missing(name: &str) -> Self {
        Self::new(Reason::PolicyMissing, format!("StepPolicy {name:?} does not exist in this namespace"))
    }

    pub fn invalid_spec(execution: &Execution, invalid: &InvalidSpec) -> Self {
        let place = execution.template_name().map(|name| format!("with ExecutionTemplate {name:?}, "));
        Self::new(Reason::InvalidSpec, format!("{}{invalid}", place.unwrap_or_default()))
    }

    pub fn template_missing(name: &str) -> Self {
        Self::new(Reason::TemplateMissing, format!("ExecutionTemplate {name:?} does not exist in this namespace"))
    }

    /// The cause that blocks a step whose call was a breaker's probe, and failed for this cause.
    pub fn of_probe(self) -> Self {
        Self::new(Reason::CircuitOpen, format!("the breaker's probe failed: {}", self.message))
    }

    /// Says that the endpoint has asked for a longer wait than the step allows.
    pub(super) fn with_retry_after_cut_to(&self, cap: crate::api::Duration) -> Self {
        // It comes first, since the end of a long message is cut off.
        Self::new(self.reason, format!("retry.maxRetryAfter cuts a longer Retry-After to {cap}; {}", self.message))
    }
}
