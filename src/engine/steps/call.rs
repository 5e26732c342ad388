//! The family of steps that send a request and get an answer.

use super::{Answer, AttemptId, Effect, StepKind};
use crate::engine::{
    Cause, Expr, Scope,
    outcome::{Output, Verdict},
};

/// A step whose attempt is one request. The attempt is over when the answer has come.
pub trait CallStep: StepKind {
    /// Builds the request. The same attempt must always give the same request, since it is sent again after a crash.
    /// An error fails the step.
    fn request(&self, scope: Scope, attempt: &AttemptId) -> Result<Effect, Cause>;

    /// Says what an answer means for the step. An error fails the step.
    fn judge(&self, answer: &Answer, scope: Scope, context: &AnswerContext) -> Result<Verdict, Cause>;

    /// The output of a step that has failed on this answer, so that later steps can tell why.
    fn failure_output(&self, answer: &Answer) -> Output;

    /// Whether the call is repeated at each poll until it succeeds. Such a step has no `retry`.
    fn is_polled(&self) -> bool;
}

/// What a [`CallStep`] may need to know of its step to judge an answer.
#[derive(Default)]
pub struct AnswerContext<'a> {
    /// The `retry.if` of the step, or of its policy if the step has no `retry`.
    pub retry_if: Option<&'a Expr>,
    /// Whether a request with the same idempotency key has been sent before, and may still be running.
    pub is_repeat: bool,
    /// How many pages were read before this one.
    pub pages_done: u32,
}

/// Says why the `until` of a step that waits for an object or a row is not met, if it is not.
///
/// The row, or a new object's status, may not exist yet. So an `until` that cannot be evaluated is simply not met.
pub(super) fn unmet_until(until: Option<&Expr>, scope: &Scope) -> Result<Option<String>, Cause> {
    match until.map(|until| scope.holds(until)) {
        None | Some(Ok(true)) => Ok(None),
        Some(Ok(false)) => Ok(Some("is false".to_owned())),
        Some(Err(error)) if error.exhausted || error.unreadable => Err(error.into()),
        Some(Err(error)) => Ok(Some(format!("cannot be evaluated ({error})"))),
    }
}
