//! The `run` step: the child Execution that it asks for, and what that child's status says of an attempt.

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{AttemptId, Effect, Observation, StepKind, TrackedState, TrackedStatus, TrackedStep};
use crate::{
    api::{Duration, Execution, Phase, Reason, ResumeFrom, RunStep, marks, text},
    engine::{
        Cause, ErrorCode, InvalidSpec,
        expr::{Expr, JsonTemplate, Scope, Template},
        outcome::RetryableFailure,
        sizes,
    },
};

/// How much of a child's message its parent repeats. The rest of a message's room is for the names before it.
const CAUSE_BYTES: usize = 280;

/// A `run` step, compiled.
#[derive(Debug)]
pub struct ChildTemplate {
    path: String,
    template: Template,
    params: JsonTemplate,
}

/// The little that a parent needs to know of a child. It changes seldom, since each change wakes the parent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChildFacts {
    pub name: String,
    pub phase: Option<Phase>,
    /// Present if it is tombstoned, or has ended without success.
    pub cause: Option<Cause>,
    pub output: Value,
}

impl ChildFacts {
    pub fn of(child: &Execution) -> Self {
        let name = child.name_any();
        let Some(status) = &child.status else { return Self { name, ..Self::default() } };
        // A tombstone that has not yet answered a change of the spec is about to be dropped.
        let is_outdated = status.phase == Some(Phase::Tombstoned) && status.standing.has_new_spec(&child.metadata);
        let phase = status.phase.filter(|_| !is_outdated);
        let has_cause = matches!(phase, Some(Phase::Tombstoned | Phase::Failed | Phase::Cancelled));
        let cause = status
            .reason
            .filter(|_| has_cause)
            .map(|reason| Cause::new(reason, gist(reason, &status.standing.message)));
        Self { name, phase, cause, output: status.output.clone().unwrap_or_default() }
    }

    fn describe(&self, reason: Reason, state: &str) -> Cause {
        let cause = self.cause.as_ref().map(|cause| format!(" as {}: {}", cause.reason.as_str(), cause.message));
        Cause::new(reason, format!("Execution {:?} {state}{}", self.name, cause.unwrap_or_default()))
    }
}

/// The part of a child's message that says most. If the child only passes on the cause of its own child, that is the end.
fn gist(reason: Reason, message: &str) -> String {
    let is_passed_on = matches!(reason, Reason::ChildStuck | Reason::ChildFailed | Reason::TooManyChildren);
    match message.len().checked_sub(CAUSE_BYTES) {
        Some(surplus) if is_passed_on => format!("…{}", &message[message.ceil_char_boundary(surplus)..]),
        _ => text::excerpt(message, CAUSE_BYTES),
    }
}

impl ChildTemplate {
    pub fn compile(step: &RunStep, path: &str) -> Result<Self, InvalidSpec> {
        let template = Template::compile(&step.template, &format!("{path}.template"))?;
        if let Some(name) = template.literal().filter(|name| !marks::is_name(name)) {
            return Err(InvalidSpec::new(&format!("{path}.template"), not_a_name(name)));
        }
        let params = JsonTemplate::compile(&step.params.clone().into(), &format!("{path}.params"))?;
        Ok(Self { path: path.to_owned(), template, params })
    }

    fn child(&self, scope: &Scope, name: &str) -> Result<Execution, Cause> {
        let invalid = |field, problem| Cause::new(Reason::InvalidRequest, format!("{}.{field}: {problem}", self.path));
        let template = self.template.text(scope)?;
        if !marks::is_name(&template) {
            return Err(invalid("template", not_a_name(&template)));
        }
        let params = self.params.json(scope)?;
        if sizes::stored_bytes(&params) > sizes::SPEC_BYTES || sizes::depth(&params) > sizes::JSON_DEPTH {
            return Err(invalid(
                "params",
                "they are too large or too deep for a spec; pass large data by reference".into(),
            ));
        }
        let mut child = Execution::from_template(name, &template);
        if let Value::Object(params) = params {
            child.spec.params = params;
        }
        Ok(child)
    }
}

fn not_a_name(text: &str) -> String {
    format!("{:?} is no object's name; use lower-case letters, digits and hyphens", text::excerpt(text, 64))
}

impl StepKind for ChildTemplate {
    fn expressions(&self) -> Vec<(&Expr, Option<&'static str>)> {
        self.template.exprs().chain(self.params.exprs()).map(|expr| (expr, None)).collect()
    }

    fn large_output_advice(&self) -> &'static str {
        "have the child's output select less"
    }
}

impl TrackedStep for ChildTemplate {
    fn noun(&self) -> &'static str {
        "Execution"
    }

    fn object(&self, scope: &Scope, attempt: &AttemptId) -> Result<(String, Effect), Cause> {
        let parent = attempt.execution;
        let lineage = parent.lineage_of_children();
        if lineage.depth > sizes::CHILD_DEPTH {
            let problem = format!("children may be nested {} deep; end the recursion with when", sizes::CHILD_DEPTH);
            return Err(Cause::new(Reason::TooManyChildren, format!("{}: {problem}", self.path)));
        }
        let name = attempt.object_name();
        let mut child = self.child(scope, &name)?;
        child.spec.resume_from =
            attempt.resumes.map(|name| ResumeFrom { name: name.to_owned(), ..ResumeFrom::default() });
        child.owner_references_mut().extend(parent.controller_owner_ref(&()));
        let labels = [(marks::PARENT, &parent.name_any()), (marks::STEP, &parent.step(attempt.key.step).name)];
        child.labels_mut().extend(labels.map(|(label, value)| (label.to_owned(), marks::label(value))));
        child.annotations_mut().insert(marks::LINEAGE.to_owned(), json!(lineage).to_string());
        if let Some((annotation, at)) = parent.annotations().get_key_value(marks::SCHEDULED_AT) {
            child.annotations_mut().insert(annotation.clone(), at.clone());
        }
        Ok((name, Effect::Child(Box::new(child))))
    }

    fn interpret(&self, name: &str, observation: &Observation) -> TrackedStatus {
        let state = match observation {
            Observation::Child(Some(child)) => state_of(child),
            _ => {
                let cause = Cause::new(Reason::ChildFailed, format!("Execution {name:?} was deleted before it ended"));
                TrackedState::Absent { failure: failure(cause), has_leftovers: false }
            }
        };
        TrackedStatus { state, has_started: false, changes_at: None }
    }

    /// A child that is cancelled undoes its steps. Its parent must not undo earlier ones before that, however long it takes.
    fn stop_timeout(&self) -> Option<Duration> {
        None
    }
}

fn failure(cause: Cause) -> RetryableFailure {
    RetryableFailure { cause, code: ErrorCode::ChildFailed, retry_after: None }
}

fn state_of(child: &ChildFacts) -> TrackedState {
    let failed = |reason| child.describe(reason, "failed");
    match (child.phase, child.cause.as_ref().map(|cause| cause.reason)) {
        (None | Some(Phase::Running), _) => TrackedState::Running,
        // A blocked child has a budget of its own, so its parent spends none.
        (Some(Phase::Waiting | Phase::Blocked | Phase::Suspended), _) => {
            TrackedState::Queued(child.describe(Reason::AwaitingChild, "is waiting"))
        }
        (Some(Phase::Tombstoned), _) => {
            TrackedState::Stuck { cause: child.describe(Reason::ChildStuck, "is tombstoned"), is_guess: false }
        }
        (Some(Phase::Succeeded), _) => TrackedState::Succeeded(child.output.clone().into()),
        (Some(Phase::Cancelled), _) => {
            TrackedState::FailedForGood(child.describe(Reason::ChildFailed, "was cancelled"))
        }
        // With a `retry` at each level, trying these again would multiply the size of the tree.
        (Some(Phase::Failed), Some(Reason::TooManyChildren)) => {
            TrackedState::FailedForGood(failed(Reason::TooManyChildren))
        }
        (Some(Phase::Failed), Some(Reason::ConcurrencyDeadlock)) => {
            TrackedState::FailedForGood(failed(Reason::ChildFailed))
        }
        (Some(Phase::Failed), _) => TrackedState::Failed(failure(failed(Reason::ChildFailed))),
    }
}
