//! The kinds of steps, and the interfaces through which `decide` runs them.
//!
//! Each kind belongs to one of three families, and implements that family's trait:
//!
//! | family | kinds | what the kind supplies |
//! | --- | --- | --- |
//! | [`WaitStep`] | `sleep`, `event` | whether the wait is over, and when to look again |
//! | [`CallStep`] | `http`, `sql`, `resource` | the request, and the meaning of its answer |
//! | [`TrackedStep`] | `job`, `run` | the object to create, the meaning of its state, and how long it may take to stop |
//!
//! Retries, policies, timeouts, `forEach` and crash recovery are written once, in `decide`, against these traits.
//! `docs/architecture.md` lists the edits that a new kind needs.

mod call;
mod event;
pub mod http;
pub mod job;
pub mod resource;
pub mod run;
mod sleep;
pub mod sql;
mod tracked;
mod wait;

use std::{fmt::Debug, sync::Arc};

use serde_json::{Value, json};

pub use self::{
    call::{AnswerContext, CallStep},
    event::EventWait,
    tracked::{TrackedState, TrackedStatus, TrackedStep},
    wait::{Awaited, WaitInput, WaitState, WaitStep},
};
use self::{
    http::{HttpCall, HttpRequest, HttpResponse, UnbuiltRequest},
    job::{JobObservation, JobTemplate},
    resource::{ResourceAnswer, ResourceCall, ResourceRequest},
    run::{ChildFacts, ChildTemplate},
    sleep::{Sleep, SleepUntil},
    sql::{SqlAnswer, SqlCall, SqlStatement},
};
use super::{DurationTemplate, InvalidSpec, expr::Expr, sizes};
use crate::api::{Execution, Page, Step, StepBody, StepKey, marks};

/// What every kind of step supplies, whatever its family.
pub trait StepKind: Debug + Send + Sync {
    /// Each of its expressions, with the variable that only this expression may read, such as `response`.
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)>;

    /// If the output is a default one, which the user has not asked for, the field to leave out when it is too large to
    /// store. The step then succeeds all the same.
    fn omittable_field(&self) -> Option<&'static str> {
        None
    }

    /// What to tell a user whose step has an output that is too large to store.
    fn large_output_advice(&self) -> &'static str {
        "pass large data by reference"
    }
}

/// What a step does, compiled, behind the trait of its family.
#[derive(Debug)]
pub enum Family {
    Wait(Box<dyn WaitStep>),
    Call(Box<dyn CallStep>),
    Tracked(Box<dyn TrackedStep>),
}

/// What the controller does for a step, once the attempt has been stored.
#[derive(Debug)]
pub enum Effect {
    /// Sends this request.
    Http(Box<HttpRequest>),
    /// Reads the Secrets that this request needs, builds it and sends it.
    HttpWithSecrets(Box<UnbuiltRequest>),
    /// Runs this statement.
    Sql(Box<SqlStatement>),
    /// Creates the Job with this manifest.
    Job(Value),
    /// Creates this child Execution.
    Child(Box<Execution>),
    /// Makes this request of the API server, as a service account.
    Resource(Box<ResourceRequest>),
}

/// The answer to a [`CallStep`]'s request. There is one variant for each kind of call.
#[derive(Clone, Debug)]
pub enum Answer {
    Http(HttpResponse),
    Resource(ResourceAnswer),
    Sql(SqlAnswer),
}

/// What the cluster shows of a [`TrackedStep`]'s object. There is one variant for each kind of object.
#[derive(Clone, Debug)]
pub enum Observation {
    Job(JobObservation),
    /// It holds `None` if the child does not exist.
    Child(Option<Arc<ChildFacts>>),
}

/// Which attempt of which step is being made. Names and idempotency keys are derived from it, so they come out the
/// same when the attempt is repeated after a crash.
pub struct AttemptId<'a> {
    pub execution: &'a Execution,
    pub key: StepKey,
    /// Unique to this step or item, among all Executions.
    pub step_id: String,
    /// Counts the step's attempts and its failed probes, from 1.
    pub serial: u32,
    /// What idempotency keys are derived from. It is `step_id`, unless a retry keeps the keys of its source.
    pub key_id: String,
    /// How far a step with pages is. It is `None` for the first page.
    pub page: Option<&'a Page>,
    /// The UID of the object that an earlier call of the step has written.
    pub object_uid: Option<&'a str>,
    /// The child Execution of an earlier attempt, which this one goes on from.
    pub resumes: Option<&'a str>,
}

impl AttemptId<'_> {
    /// The name of this attempt's Job or child.
    pub fn object_name(&self) -> String {
        let execution = self.execution.metadata.name.as_deref().unwrap_or_default();
        let step = &self.execution.step(self.key.step).name;
        let item = self.key.item.map(|index| format!("-{index}")).unwrap_or_default();
        let stem = format!("{}-{step}{item}", &execution[..execution.floor_char_boundary(20)]);
        // An Indexed Job's pods add a hyphen and up to six digits to its name, and all that must fit in one DNS label.
        marks::derived(&stem[..stem.floor_char_boundary(39)], &format!("{}/{}", self.step_id, self.serial))
    }
}

impl Family {
    /// Compiles the field of `step` that says what it does. `path` is the step's path in the spec.
    pub fn compile(step: &Step, path: &str) -> Result<Self, InvalidSpec> {
        let body = step.body().ok_or_else(|| InvalidSpec::new(path, StepBody::exactly_one_message()))?;
        let path = &format!("{path}.{}", body.field());
        Ok(match body {
            StepBody::Http(http) => Self::Call(Box::new(HttpCall::compile(http, path)?)),
            StepBody::Sql(sql) => Self::Call(Box::new(SqlCall::compile(sql, path)?)),
            StepBody::Job(job) => Self::Tracked(Box::new(JobTemplate::compile(job, path)?)),
            StepBody::Run(run) => Self::Tracked(Box::new(ChildTemplate::compile(run, path)?)),
            StepBody::Resource(resource) => Self::Call(Box::new(ResourceCall::compile(resource, path)?)),
            StepBody::Event(event) => Self::Wait(Box::new(EventWait::compile(event, path)?)),
            StepBody::Sleep(duration) => Self::Wait(Box::new(Sleep::Fixed(duration))),
            StepBody::SleepTemplate(source) => {
                Self::Wait(Box::new(Sleep::Computed(DurationTemplate::compile(source, path)?)))
            }
            StepBody::SleepUntil(source) => Self::Wait(Box::new(SleepUntil::compile(source, path)?)),
        })
    }

    pub fn kind(&self) -> &dyn StepKind {
        match self {
            Self::Wait(kind) => kind.as_ref(),
            Self::Call(kind) => kind.as_ref(),
            Self::Tracked(kind) => kind.as_ref(),
        }
    }

    /// Whether the step makes attempts, and so can have a `retry` and a `policy`. Creating an object is a call too.
    pub fn makes_calls(&self) -> bool {
        !matches!(self, Self::Wait(_))
    }

    /// Whether the step repeats its call at each poll, as an `http` step with `until` does.
    pub fn is_polled(&self) -> bool {
        matches!(self, Self::Call(call) if call.is_polled())
    }
}

impl Effect {
    /// About how much memory it takes until its call has ended.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Http(request) => request.bytes(),
            Self::Sql(statement) => statement.bytes(),
            // It reserves its own memory, once it has been built.
            Self::HttpWithSecrets(_) => 0,
            Self::Child(child) => sizes::parsed_bytes(json!(child.spec.params).to_string().as_bytes()),
            Self::Resource(request) => request.body.len(),
            Self::Job(manifest) => sizes::parsed_bytes(manifest.to_string().as_bytes()),
        }
    }
}

impl Answer {
    /// About how much memory the engine needs while it reads this answer.
    pub fn parsed_bytes(&self) -> usize {
        match self {
            Self::Http(response) => response.body.parsed_bytes(),
            Self::Resource(answer) => answer.parsed_bytes(),
            Self::Sql(answer) => answer.parsed_bytes(),
        }
    }

    /// The status code, if the answer has one.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Http(response) => Some(response.status),
            Self::Resource(answer) => Some(answer.status),
            Self::Sql(_) => None,
        }
    }

    /// Whether the answer shows that the request had no effect.
    pub fn was_refused(&self) -> bool {
        match self {
            Self::Http(response) => response.was_refused,
            Self::Resource(answer) => answer.was_refused(),
            Self::Sql(answer) => answer.was_refused(),
        }
    }

    /// Whether the answer shows that the dependency works, even if it refused this call.
    pub fn is_healthy(&self) -> bool {
        match self {
            Self::Http(response) => response.is_healthy(),
            Self::Resource(answer) => answer.is_healthy(),
            Self::Sql(answer) => answer.is_healthy(),
        }
    }
}
