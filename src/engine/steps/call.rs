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
    fn is_polled(&self) -> bool {
        false
    }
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
