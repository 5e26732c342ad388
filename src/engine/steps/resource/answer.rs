//! What the API server's answer means for a `resource` step.

use std::fmt;

use bytes::Bytes;
use kube::core::Status;
use serde_json::Value;

use super::{OBJECT, ResourceAction, ResourceCall, ResourceOperation, secret};
use crate::{
    api::Reason,
    engine::{
        Cause, ErrorCode,
        expr::{Scope, SharedValue},
        json,
        outcome::{Output, RetryableFailure, Verdict},
        sizes,
        steps::call::unmet_until,
    },
};

/// How the API server begins its message when an applied object does not fit its schema, or has a value such as a
/// quantity that cannot be read. It sends these as a 500.
const DOES_NOT_FIT: [&str; 2] = ["failed to create typed patch object", "failed to convert new object"];

/// The API server's answer. An object is kept as the bytes that came, and parsed only while it is judged.
#[derive(Clone)]
pub struct ResourceAnswer {
    pub operation: ResourceOperation,
    pub status: u16,
    content: AnswerContent,
}

/// What an answer holds.
#[derive(Clone)]
enum AnswerContent {
    Object { json: Bytes, parsed_bytes: usize },
    Refusal(Box<Status>),
}

/// Why a request did not succeed.
#[derive(Clone, Copy, PartialEq)]
enum RefusalClass {
    Forbidden,
    KindMissing,
    /// The object does not exist, or its namespace does not.
    NotFound,
    Invalid,
    /// It may succeed if it is made again.
    Passing,
    Other,
}

/// The content is left out, since it may be a Secret.
impl fmt::Debug for ResourceAnswer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} answered {}", self.operation.describe(), self.status)
    }
}

/// Whether a webhook or an admission policy has refused a request, or a webhook could not be reached. Either may pick
/// any status code, so only the API server's wording tells this apart from an object that is invalid.
pub fn is_from_admission_control(message: &str) -> bool {
    message.starts_with("admission webhook ")
        || message.starts_with("Internal error occurred: failed calling webhook ")
        || message.contains(" is forbidden: ValidatingAdmissionPolicy ")
}

impl ResourceAnswer {
    pub fn new(operation: ResourceOperation, status: u16, body: Bytes) -> Self {
        let content = if (200..300).contains(&status) {
            // It is held both as JSON and in the form that expressions read.
            AnswerContent::Object { parsed_bytes: 2 * sizes::parsed_bytes(&body), json: body }
        } else {
            // What is no Status comes from a proxy, or is the plain 404 for a path that the server does not know.
            AnswerContent::Refusal(serde_json::from_slice(&body).unwrap_or_default())
        };
        Self { operation, status, content }
    }

    pub fn parsed_bytes(&self) -> usize {
        if let AnswerContent::Object { parsed_bytes, .. } = self.content { parsed_bytes } else { 0 }
    }

    pub fn was_refused(&self) -> bool {
        let is_certain = |class| class != RefusalClass::Passing || matches!(self.status, 409 | 429);
        self.class().is_some_and(is_certain)
    }

    pub fn is_healthy(&self) -> bool {
        self.class() != Some(RefusalClass::Passing) || self.status == 409
    }

    fn class(&self) -> Option<RefusalClass> {
        let AnswerContent::Refusal(refusal) = &self.content else { return None };
        let names_object = refusal.details.as_ref().is_some_and(|details| !details.name.is_empty());
        Some(match self.status {
            401 | 403 => RefusalClass::Forbidden,
            _ if is_from_admission_control(&refusal.message) => RefusalClass::Forbidden,
            404 if names_object => RefusalClass::NotFound,
            404 => RefusalClass::KindMissing,
            400 | 405 | 413 | 415 | 422 => RefusalClass::Invalid,
            500 if DOES_NOT_FIT.iter().any(|start| refusal.message.starts_with(start)) => RefusalClass::Invalid,
            status if status == 409 || ErrorCode::of_status(status).is_some() => RefusalClass::Passing,
            _ => RefusalClass::Other,
        })
    }
}

impl ResourceCall {
    pub(super) fn judge_answer(&self, answer: &ResourceAnswer, scope: Scope) -> Result<Verdict, Cause> {
        let operation = &answer.operation;
        let json = match &answer.content {
            AnswerContent::Object { json, .. } => json,
            AnswerContent::Refusal(refusal) => return self.judge_refusal(answer, refusal, scope),
        };
        let Some(mut object) = json::parse(json).ok().filter(|object| object["kind"].is_string()) else {
            let message = format!("{} answered {}, but not with an object", operation.describe(), answer.status);
            return Ok(Verdict::retryable(Reason::CallFailed, message, ErrorCode::Connection));
        };
        let uid = object["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        // A delete answers with a Status if the object is gone at once. An object with another UID is a new one.
        let is_replaced = operation.written_uid.as_ref().is_some_and(|written| *written != uid);
        if self.action == ResourceAction::Delete && (object["kind"] == "Status" || is_replaced) {
            return self.judge_object(Value::Null, operation, scope);
        }
        if self.action == ResourceAction::Apply && is_replaced {
            let message =
                format!("{} was replaced by another object of that name before until was true", operation.target);
            return Err(Cause::new(Reason::ObjectMissing, message));
        }
        // The apply has succeeded, but what it has written is about to vanish.
        if operation.action == ResourceAction::Apply && object["metadata"]["deletionTimestamp"].is_string() {
            let message = format!("{} is being deleted; it is applied again at each poll", operation.target);
            return Ok(Verdict::Blocked { cause: Cause::new(Reason::CallFailed, message), retry_after: None });
        }
        object["metadata"].as_object_mut().and_then(|metadata| metadata.remove("managedFields"));
        Ok(match self.judge_object(object, operation, scope)? {
            Verdict::Blocked { cause, .. } if operation.action != ResourceAction::Get => {
                Verdict::Written { uid, cause }
            }
            other => other,
        })
    }

    fn judge_object(&self, object: Value, operation: &ResourceOperation, mut scope: Scope) -> Result<Verdict, Cause> {
        let is_secret = self.target.is_secret() && object.is_object();
        if self.until.is_some() || self.output.is_some() {
            scope.share(OBJECT, if is_secret { secret::readable(&object) } else { SharedValue::from_json(&object) });
        }
        if let Some(why) = unmet_until(self.until.as_ref(), &scope)? {
            if object.is_null() {
                let message = format!("{} is gone, and until {why}; write until: object == null", operation.target);
                return Err(Cause::new(Reason::ExpressionFailed, message));
            }
            let message = format!("{} {}, and until {why}{}", operation.target, state(&object), hint(&object));
            return Ok(Verdict::Blocked { cause: Cause::new(Reason::UntilFalse, message), retry_after: None });
        }
        Ok(Verdict::Done(match &self.output {
            Some(output) => scope.json(output)?.into(),
            None if self.action == ResourceAction::Delete => Output::default(),
            None if is_secret => secret::output(object),
            None => object.into(),
        }))
    }

    fn judge_refusal(&self, answer: &ResourceAnswer, refusal: &Status, scope: Scope) -> Result<Verdict, Cause> {
        let operation = &answer.operation;
        let cause = |reason| {
            let words = if self.target.is_secret() { secret::refusal(refusal) } else { refusal.message.clone() };
            let words = with_missing_right(words, refusal, operation);
            let colon = if words.is_empty() { "" } else { ": " };
            Cause::new(reason, format!("{} answered {}{colon}{words}", operation.describe(), answer.status))
        };
        let missing = |what: &str| Cause::new(Reason::ObjectMissing, format!("{} {what}", operation.target));
        Ok(match (answer.class().unwrap_or(RefusalClass::Other), self.action) {
            (RefusalClass::Forbidden, _) => Verdict::NotSent(cause(Reason::Forbidden)),
            (RefusalClass::KindMissing, _) => Verdict::NotSent(operation.target.kind_missing([].into_iter())),
            (RefusalClass::NotFound, ResourceAction::Delete) => {
                return self.judge_object(Value::Null, operation, scope);
            }
            (RefusalClass::NotFound, ResourceAction::Get) if self.until.is_some() => {
                Verdict::Blocked { cause: missing("does not exist yet"), retry_after: None }
            }
            (RefusalClass::NotFound, ResourceAction::Get) => Verdict::Failed(missing("does not exist")),
            (RefusalClass::NotFound, ResourceAction::Apply) if operation.written_uid.is_some() => {
                Verdict::Failed(missing("was deleted before until was true"))
            }
            (RefusalClass::NotFound, ResourceAction::Apply) => Verdict::Failed(cause(Reason::ObjectMissing)),
            (RefusalClass::Invalid, _) if refusal.message.contains(": expected string, got ") => {
                let message = cause(Reason::InvalidResource).message + "; put the value in quotes, or in string()";
                Verdict::Failed(Cause::new(Reason::InvalidResource, message))
            }
            (RefusalClass::Invalid, _) => Verdict::Failed(cause(Reason::InvalidResource)),
            (RefusalClass::Other, _) => Verdict::Failed(cause(Reason::CallFailed)),
            (RefusalClass::Passing, _) => {
                let seconds = refusal.details.as_ref().map(|details| details.retry_after_seconds);
                Verdict::Retryable(RetryableFailure {
                    cause: cause(Reason::CallFailed),
                    code: ErrorCode::Status(answer.status),
                    retry_after: seconds.filter(|seconds| *seconds > 0).map(|seconds| seconds.to_string()),
                })
            }
        })
    }
}

/// An account that may patch an object but not create it is refused with no reason. This adds the words that the API
/// server has for every other missing right.
fn with_missing_right(words: String, refusal: &Status, operation: &ResourceOperation) -> String {
    let Some(details) = refusal.details.as_ref().filter(|_| words.ends_with(" is forbidden: ")) else { return words };
    let (user, resource, group) = (operation.user(), &details.kind, &details.group);
    let scope = match &operation.target.namespace {
        _ if operation.is_cluster_scoped => "at the cluster scope".to_owned(),
        namespace => format!("in the namespace {:?}", namespace.as_ref().unwrap_or(&operation.home)),
    };
    format!("{words}User {user:?} cannot create resource {resource:?} in API group {group:?} {scope}")
}

fn state(object: &Value) -> &'static str {
    if object["metadata"]["deletionTimestamp"].is_string() { "is being deleted" } else { "exists" }
}

/// What an object says of why it is not there yet, to end a message with.
fn hint(object: &Value) -> String {
    let finalizers = &object["metadata"]["finalizers"];
    if object["metadata"]["deletionTimestamp"].is_string() && finalizers.is_array() {
        return format!("; its finalizers are {finalizers}");
    }
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let conditions = conditions.filter_map(|condition| {
        let reason = condition["reason"].as_str().map(|reason| format!(" ({reason})")).unwrap_or_default();
        Some(format!("{}={}{reason}", condition["type"].as_str()?, condition["status"].as_str()?))
    });
    let phase = object["status"]["phase"].as_str().map(|phase| format!("phase={phase}"));
    let facts = Vec::from_iter(phase.into_iter().chain(conditions.take(8))).join(", ");
    if facts.is_empty() { facts } else { format!("; its status has {facts}") }
}
