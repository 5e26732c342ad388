//! The pure core of Executions: no client, clock or random source is in here.
//!
//! [`Plan`] checks and compiles a spec once. [`decide`] takes the plan, the stored status, what was
//! observed and the time, and gives the next status and the calls to make once that is stored.

mod callback;
mod chain;
mod decide;
pub(crate) mod expr;
mod outcome;
mod plan;
mod retry;
pub mod sizes;
pub(crate) mod steps;

pub use callback::{Callback, Callbacks};
pub use decide::{
    Admission, Awaited, Decision, Effect, InFlightCall, Observed, OutgoingCall, PolicyView, StepEvent, awaited, decide,
};
pub use expr::{Expr, Scope};
pub use outcome::{Outcome, Response};
pub use plan::{InvalidSpec, Plan};
pub use retry::ErrorCode;
pub use steps::http::Request;
pub use steps::job::{JobFacts, JobObservation, PodFacts};

use crate::api::Reason;

/// The stack that a thread needs to compile and evaluate expressions. Only what is touched is resident.
pub const STACK_BYTES: usize = 32 << 20;

/// Why a step does not succeed.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
}

impl Cause {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// What blocks a step whose probe failed in this way.
    pub fn of_probe(self) -> Self {
        Self::new(Reason::CircuitOpen, format!("the breaker's probe failed: {}", self.message))
    }
}

impl From<expr::EvalError> for Cause {
    fn from(error: expr::EvalError) -> Self {
        Self::new(Reason::ExpressionFailed, error.to_string())
    }
}
