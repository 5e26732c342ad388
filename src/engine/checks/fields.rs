//! Finds the strings of a spec, and says which of them hold expressions. It works on plain JSON, so that one fault
//! does not hide the others. A test holds it to the same fields that [`crate::engine::Plan`] compiles.

use serde_json::Value;

use crate::api::text;

/// The fields of a step, or of its `undo`, that are a bare expression which gives true or false.
const CONDITIONS: [&str; 8] =
    ["when", "failIf", "retry.if", "http.successIf", "http.until", "sql.until", "event.match", "resource.until"];
/// The other bare expressions.
const VALUES: [&str; 8] = [
    "output",
    "forEach.items",
    "forEach.parallelismFrom",
    "http.output",
    "http.pages.next",
    "sql.output",
    "event.output",
    "resource.output",
];
/// Those in which any string, however deep, may hold `${{ }}`.
const TEMPLATES: [&str; 21] = [
    "concurrency.key",
    "run",
    "timeout",
    "deadline",
    "sleep",
    "sleepUntil",
    "job",
    "sql.args",
    "event.type",
    "event.prompt",
    "http.url",
    "http.query",
    "http.headers",
    "http.body",
    "http.form",
    "resource.apply",
    "resource.fieldManager",
    "resource.get.name",
    "resource.get.namespace",
    "resource.delete.name",
    "resource.delete.namespace",
];

/// The fields of a Webhook's rule that may hold `${{ }}`. Its `when` is like that of a step.
const RULE_TEMPLATES: [&str; 3] = ["start.name", "start.params", "send"];

/// How a string is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldSyntax {
    Bare,
    Template,
    Plain,
    /// The key of an object, which is plain text wherever it stands.
    Key,
}

/// Takes a string's path, how it is read, and the string.
type StringVisitor<'v> = dyn FnMut(&str, FieldSyntax, &str) + 'v;

/// Each step of a spec, with its path.
pub fn steps(spec: &Value) -> impl Iterator<Item = (String, &Value)> {
    ["steps", "finally"].into_iter().flat_map(|section| {
        let steps = spec[section].as_array().into_iter().flatten().enumerate();
        steps.map(move |(index, step)| (format!("spec.{section}[{index}]"), step))
    })
}

/// Splits a path into that of its step and the rest. A StepPolicy has no steps, and its spec stands in for one.
pub fn split(path: &str) -> (&str, &str) {
    let (step, field) = path.split_at(path.find(']').map_or("spec".len(), |at| at + 1).min(path.len()));
    (step, field.trim_start_matches('.'))
}

pub fn is_condition(field: &str) -> bool {
    CONDITIONS.contains(&field.trim_start_matches("undo."))
}

/// Visits the strings of a spec's steps, output and concurrency key, the `retry.if` of a StepPolicy, and the rules
/// of a Webhook.
pub fn visit(spec: &Value, visitor: &mut StringVisitor) {
    for (mut path, step) in steps(spec) {
        visit_value(step, &mut path, visitor);
    }
    visit_value(&spec["output"], &mut "spec.output".to_owned(), visitor);
    visit_value(&spec["concurrency"]["key"], &mut "spec.concurrency.key".to_owned(), visitor);
    visit_value(&spec["retry"]["if"], &mut "spec.retry.if".to_owned(), visitor);
    visit_value(&spec["rules"], &mut "spec.rules".to_owned(), visitor);
}

fn visit_value(value: &Value, path: &mut String, visitor: &mut StringVisitor) {
    let length = path.len();
    match value {
        Value::String(source) => visitor(path, syntax(split(path).1.trim_start_matches("undo.")), source),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                *path += &format!("[{index}]");
                visit_value(item, path, visitor);
                path.truncate(length);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                path.extend([".", &text::excerpt(name, 64)]);
                visitor(path, FieldSyntax::Key, name);
                visit_value(field, path, visitor);
                path.truncate(length);
            }
        }
        _ => {}
    }
}

fn syntax(field: &str) -> FieldSyntax {
    let is_inside =
        |outer| field.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
    if CONDITIONS.contains(&field) || VALUES.contains(&field) || field == "deliveryId" {
        FieldSyntax::Bare
    } else if TEMPLATES.into_iter().chain(RULE_TEMPLATES).any(is_inside) {
        FieldSyntax::Template
    } else {
        FieldSyntax::Plain
    }
}
