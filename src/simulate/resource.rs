//! Plays the API server for a `resource` step.

use serde_json::{Value, json};

use super::{answers::unanswered, path::WorkPath, script::Scripts};
use crate::{
    api::Duration,
    engine::{
        Answer, InvalidSpec, Outcome,
        steps::resource::{ResourceAction, ResourceAnswer, ResourceRequest},
    },
};

/// What `expect.requests` sees of a request.
pub fn describe(request: &ResourceRequest) -> Value {
    let method = match request.operation.action {
        ResourceAction::Apply => "apply",
        ResourceAction::Get => "get",
        ResourceAction::Delete => "delete",
    };
    let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    json!({"method": method, "name": request.operation.target.name, "body": body})
}

/// How long a request takes, and what comes of it. `applied` is the object as the step has last applied it.
pub fn send(
    request: ResourceRequest,
    applied: Option<&Value>,
    timeout: Option<Duration>,
    path: &WorkPath,
    scripts: &mut Scripts,
) -> Result<(Duration, Outcome), InvalidSpec> {
    let (result, _) = scripts.take(path, "resource")?;
    let operation = request.operation;
    if let Some(end) = unanswered(result, &operation.describe(), timeout) {
        return Ok(end);
    }
    let (status, target) = (result.status.unwrap_or(200), &operation.target);
    let is_gone = operation.action == ResourceAction::Delete && result.body.is_none();
    let mut body = if status >= 300 || is_gone {
        json!({"kind": "Status", "code": status, "details": {"name": target.name}})
    } else {
        let namespace = target.namespace.as_ref().unwrap_or(&operation.home);
        let metadata = json!({"name": target.name, "namespace": namespace, "uid": "object"});
        let mut object = applied.cloned().unwrap_or_default();
        overlay(&mut object, &json!({"apiVersion": target.api_version, "kind": target.kind, "metadata": metadata}));
        object
    };
    if let Some(scripted) = &result.body {
        overlay(&mut body, scripted);
    }
    let answer = ResourceAnswer::new(operation, status, body.to_string().into());
    Ok((result.after, Outcome::Answered(Answer::Resource(answer))))
}

fn overlay(below: &mut Value, above: &Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            above.iter().for_each(|(name, value)| overlay(below.entry(name).or_insert(Value::Null), value));
        }
        (below, _) => *below = above.clone(),
    }
}
