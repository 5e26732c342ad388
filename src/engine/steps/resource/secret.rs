//! Keeps a Secret's data out of outputs and messages, which anyone who may read the Execution sees.
//!
//! Annotations count as data, because `kubectl apply` and other tools keep a copy of the whole Secret in one.

use kube::core::Status;
use serde_json::Value;

use super::OBJECT;
use crate::engine::{
    InvalidSpec,
    expr::{Expr, SharedValue, UnreadablePart},
    outcome::Output,
};

const HIDDEN: &str =
    "a Secret's data and annotations are never shown; pass the Secret's name to the step that needs it";

/// Refuses what is sure to fail, before the step has had its effect.
pub fn check_output(output: &Expr) -> Result<(), InvalidSpec> {
    let reads = |field| output.fields_of(OBJECT).contains(&field);
    if reads("data") || reads("stringData") { Err(output.invalid(HIDDEN.to_owned())) } else { Ok(()) }
}

/// The Secret as expressions read it. They see its keys, and fail if they use a value.
pub fn readable(secret: &Value) -> SharedValue {
    let mut parts = Vec::new();
    for place in [&["data"][..], &["metadata", "annotations"]] {
        let fields = place.iter().fold(secret, |value, key| &value[key]).as_object();
        parts.extend(fields.into_iter().flat_map(|fields| fields.keys()).map(|key| UnreadablePart {
            path: place.iter().copied().chain([key.as_str()]).map(str::to_owned).collect(),
            message: HIDDEN.to_owned(),
        }));
    }
    SharedValue::with_unreadable(secret, &parts)
}

/// The default output.
pub fn output(mut secret: Value) -> Output {
    secret.as_object_mut().and_then(|fields| fields.remove("data"));
    secret["metadata"].as_object_mut().and_then(|fields| fields.remove("annotations"));
    Output::without_field(secret, "data", HIDDEN.to_owned())
}

/// What may be shown of a refusal. The API server, or a webhook, may quote the value that it objects to. So its words are
/// kept only where they are known to be about something else, and otherwise just the names of the fields are.
pub fn refusal(status: &Status) -> String {
    let name = status.details.as_ref().map_or("", |details| &details.name);
    let why_forbidden = status.message.strip_prefix(&format!("secrets {name:?} is forbidden: "));
    let is_about_rights =
        |why: &str| why.is_empty() || ["User \"", "exceeded quota: "].iter().any(|start| why.starts_with(start));
    if why_forbidden.is_some_and(is_about_rights) || status.message == format!("namespaces {name:?} not found") {
        return status.message.clone();
    }
    let faults = status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty());
    let faults = String::from_iter(faults.map(|cause| format!("{}: {}; ", cause.field, cause.reason)));
    format!(
        "{faults}the API server's own words are left out, since they may quote the Secret; \
         kubectl apply --server-side --dry-run=server shows them"
    )
}
