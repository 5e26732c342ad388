//! The family of steps that send a request and get an answer.

use super::{Answer, AttemptId, Effect, StepKind};
use crate::engine::{Cause, Scope, outcome::Verdict};

/// A step whose attempt is one request. The attempt is over when the answer has come.
pub trait CallStep: StepKind {
    /// Builds the request. The same attempt must always give the same request, since it is sent again after a crash.
    /// An error fails the step.
    fn request(&self, scope: &Scope, attempt: &AttemptId) -> Result<Effect, Cause>;

    /// Says what an answer means for the step. An error fails the step.
    fn judge(&self, answer: &Answer, scope: Scope) -> Result<Verdict, Cause>;

    /// Whether the call is repeated at each poll until it succeeds. Such a step has no `retry`.
    fn is_polled(&self) -> bool {
        false
    }
}
