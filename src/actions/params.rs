//! Reads a param as a person types it, and gives it the type that its workflow expects.

use std::mem::{Discriminant, discriminant};

use serde_json::{Map, Value, json};

use crate::{
    api::text,
    engine::{json, mentions},
};

/// Why a `-p` argument is refused.
#[derive(Debug, thiserror::Error)]
pub enum ParamError {
    #[error("-p {0}: write NAME=TEXT, or NAME:=JSON")]
    Malformed(String),
    #[error("-p {name}: no step names this param{hint}")]
    Unknown { name: String, hint: String },
    #[error("-p {name}: not JSON: {error}")]
    NotJson { name: String, error: serde_json::Error },
    #[error("-p {name}: write JSON like its default, {default}")]
    WrongType { name: String, default: String },
    /// This holds what the operator would say.
    #[error("{0}")]
    Refused(String),
}

/// The value of a `-p` argument as it was typed: after `=`, or after `:=`.
pub enum ParamValue<'a> {
    Text(&'a str),
    Json(&'a str),
}

pub fn split_param(param: &str) -> Result<(&str, ParamValue<'_>), ParamError> {
    let parts = param.split_once('=').map(|(name, value)| match name.strip_suffix(':') {
        Some(name) => (name, ParamValue::Json(value)),
        None => (name, ParamValue::Text(value)),
    });
    parts.filter(|(name, _)| !name.is_empty()).ok_or_else(|| ParamError::Malformed(param.to_owned()))
}

/// Converts a typed value to JSON, guided by the param's type in `paramsSchema`, or else by its default.
/// `specs` are the Execution's and its template's, and the first to have the param gives its type.
pub fn param_value(name: &str, given: ParamValue, specs: [&Value; 2]) -> Result<Value, ParamError> {
    let defaults: Map<_, _> = specs
        .iter()
        .rev()
        .filter_map(|spec| spec["params"].as_object())
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    if !mentions::knows_param(specs, name) {
        let meant = text::did_you_mean(name, defaults.keys().map(String::as_str));
        let hint = if meant.is_empty() { "; if it is meant, give it a default in spec.params" } else { &meant };
        return Err(ParamError::Unknown { name: name.to_owned(), hint: hint.to_owned() });
    }
    let mut declared = specs.iter().map(|spec| &spec["paramsSchema"]["properties"][name]["type"]);
    if let (ParamValue::Text(text), Some(types)) = (&given, declared.find(|types| !types.is_null())) {
        // What is no JSON stays text, so that the schema can say what it expects.
        let takes_text = types == "string" || types.as_array().is_some_and(|types| types.contains(&json!("string")));
        return Ok(json::parse(text.as_bytes()).ok().filter(|_| !takes_text).unwrap_or_else(|| (*text).into()));
    }
    match (given, defaults.get(name)) {
        (ParamValue::Text(text), None | Some(Value::String(_) | Value::Null)) => Ok(text.into()),
        (ParamValue::Json(json), _) => {
            json::parse(json.as_bytes()).map_err(|error| ParamError::NotJson { name: name.to_owned(), error })
        }
        (ParamValue::Text(text), Some(default)) => {
            let value = json::parse(text.as_bytes()).ok().filter(|value| type_of(value) == type_of(default));
            value.ok_or_else(|| ParamError::WrongType {
                name: name.to_owned(),
                default: text::excerpt(&json::to_string(default), 80),
            })
        }
    }
}

/// A large integer is held as an object, but counts as a number.
fn type_of(value: &Value) -> Discriminant<Value> {
    if json::as_large_integer(value).is_some() { discriminant(&json!(0)) } else { discriminant(value) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_param_is_accepted_only_if_the_workflow_declares_or_reads_it() {
        let template = json!({
            "params": {"with-default": "x"},
            "paramsSchema": {"properties": {"order-id": {"type": "string"}}, "allOf": [{"required": ["a.b"]}]},
            "steps": [{"name": "ship", "sleep": 0, "when": "params['is-due'] && params.count > 1"}],
        });
        let is_accepted = |name| param_value(name, ParamValue::Text("1"), [&json!({"params": {}}), &template]).is_ok();
        for name in ["with-default", "order-id", "a.b", "is-due", "count"] {
            assert!(is_accepted(name), "{name}");
        }
        for name in ["name", "ship", "steps", "type", "order", "due"] {
            assert!(!is_accepted(name), "{name}");
        }
    }
}
