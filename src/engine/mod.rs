//! The rules of Executions, as pure functions. Nothing here has a client, a clock or a source of randomness.
//!
//! [`Plan`] checks a spec and compiles it. [`decide`] takes the plan, the stored status, what the controller has
//! observed and the time. It returns the next status, and the calls to make once that status is stored.
//! What is particular to one kind of step is in [`steps`].

mod callback;
mod chain;
pub mod checks;
mod data_schema;
mod decide;
mod durations;
mod errors;
pub mod expr;
pub mod form;
pub mod json;
pub mod mentions;
pub(crate) mod outcome;
pub mod params;
mod plan;
pub mod resume;
pub(crate) mod retry;
pub mod sizes;
pub mod steps;
pub mod webhook;

pub use self::{
    callback::{Callback, Callbacks},
    decide::{
        Admission, Deciding, Decision, DueCall, EventOrigin, EventRefusal, Handover, InFlightCall, KeyDenial, Memo,
        Observed, OutgoingCall, PolicyView, Question, QuestionState, StepEvent, accept_event, awaited, concurrency_key,
        decide, ignored_overrides, next_checkpoint, question,
    },
    durations::DurationTemplate,
    errors::{Cause, InvalidSpec},
    expr::{Expr, Scope},
    outcome::Outcome,
    plan::{Plan, RunFields},
    retry::ErrorCode,
    steps::{
        Answer, Awaited, Effect, Observation,
        http::{HttpRequest, HttpResponse, PageUrls, Redirect, ResponseBody, SecretMask, UnbuiltRequest},
        job::{JobFacts, JobObservation, PodFacts},
        run::ChildFacts,
    },
};

/// The stack that a thread needs to compile and evaluate expressions. Only the part that is used takes memory.
pub const STACK_BYTES: usize = 32 << 20;
