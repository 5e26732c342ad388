//! Compares what came of a case with what it expects, and puts each difference into words.

use serde_json::{Map, Value, json};

use super::{
    case::{Expectation, ExpectedStep},
    path::WorkPath,
    run::{CallRecord, CaseRun, describe},
};
use crate::{
    api::{Phase, StepPhase, StepStatus, text},
    engine::{InvalidSpec, json},
};

/// How much of a value, or of a list of calls, a difference shows.
const SHOWN_BYTES: usize = 1000;

/// The differences that have been found so far.
#[derive(Default)]
struct Comparison(Vec<InvalidSpec>);

/// What becomes of the fields that a map has, and that the expected one does not list.
#[derive(Clone, Copy, PartialEq)]
enum OtherFields {
    Differ,
    Pass,
}

pub fn differences(expected: &Expectation, run: &CaseRun) -> Vec<InvalidSpec> {
    let mut comparison = Comparison::default();
    comparison.execution(expected, run);
    for (path, step) in &expected.steps {
        let field = format!("expect.steps.{path}");
        match step_at(run, path) {
            Ok(actual) => comparison.step(&field, step, &actual),
            Err(problem) => comparison.report(&field, problem),
        }
    }
    if let Some(calls) = &expected.calls {
        comparison.calls(calls, &run.calls);
    }
    for (path, requests) in &expected.requests {
        let made = Vec::from_iter(run.calls.iter().filter(|call| path.covers(&call.path)));
        let field = format!("expect.requests.{path}");
        if made.len() != requests.len() {
            comparison.report(&field, format!("expected {} of them, got {}", requests.len(), made.len()));
        }
        for (at, (request, call)) in requests.iter().zip(made).enumerate() {
            comparison.request(&format!("{field}[{at}]"), request, &call.request);
        }
    }
    comparison.0
}

/// The status of a step or an item. One that has none, such as an undo that was not needed, is Pending.
fn step_at(run: &CaseRun, path: &WorkPath) -> Result<StepStatus, String> {
    let (parent, part) = path.split_last().ok_or("this names no step")?;
    let no_child = || format!("{parent} has run no child; if it has forEach, name an item, as in {parent}[0]");
    let execution = run.execution_at(&parent).ok_or_else(no_child)?;
    let key = execution.find_work(&part.to_string()).map_err(|error| error.to_string())?;
    let mut unlisted = StepStatus::pending(&part.to_string());
    let Some(step) = execution.stored_steps().get(key.step) else { return Ok(unlisted) };
    let Some(index) = key.item else { return Ok(step.clone()) };
    if let Some(items) = step.for_each.as_ref().filter(|items| items.total <= index) {
        return Err(format!("there is no such item, since the step has {}", items.total));
    }
    // Status leaves out an item that has simply succeeded.
    if step.has_succeeded(key.item) {
        unlisted.phase = StepPhase::Succeeded;
        unlisted.attempts = run.calls.iter().rfind(|call| call.path == *path).map_or(0, |call| call.attempt);
        unlisted.output = step.output.as_ref().and_then(|outputs| outputs.get(index)).cloned();
    }
    Ok(step.listed_item(index).cloned().unwrap_or(unlisted))
}

fn shown(value: &Value) -> String {
    text::excerpt(&json::to_string(value), SHOWN_BYTES)
}

impl Comparison {
    fn report(&mut self, field: &str, problem: String) {
        self.0.push(InvalidSpec::new(field, problem));
    }

    fn execution(&mut self, expected: &Expectation, run: &CaseRun) {
        let status = run.root().status.clone().unwrap_or_default();
        let is_at_rest = run.root().has_ended() || status.phase == Some(Phase::Tombstoned);
        if !is_at_rest || status.phase != Some(expected.phase) {
            let never = if is_at_rest { "" } else { "the run never ends: " };
            self.report(
                "expect.phase",
                format!("expected {}, but {never}{}", expected.phase.as_str(), describe(run.root())),
            );
        }
        self.field("expect.reason", expected.reason.map(|reason| json!(reason)), json!(status.reason));
        self.message("expect.message", expected.message.as_deref(), &status.standing.message);
        self.field("expect.output", expected.output.clone(), json!(status.output));
        let elapsed = run.elapsed(status.finished_at.or(status.standing.tombstoned_at).unwrap_or(run.now));
        if let Some(expected) = expected.elapsed.filter(|expected| *expected != elapsed) {
            self.report("expect.elapsed", format!("expected {expected}, got {elapsed}"));
        }
    }

    fn step(&mut self, field: &str, expected: &ExpectedStep, actual: &StepStatus) {
        let at = |name: &str| format!("{field}.{name}");
        self.field(&at("phase"), expected.phase.map(|phase| json!(phase)), json!(actual.phase));
        self.field(&at("reason"), expected.reason.map(|reason| json!(reason)), json!(actual.reason));
        self.message(&at("message"), expected.message.as_deref(), &actual.message);
        self.field(&at("attempts"), expected.attempts.map(Value::from), json!(actual.attempts));
        self.field(&at("output"), expected.output.clone(), json!(actual.output));
    }

    fn calls(&mut self, expected: &[WorkPath], calls: &[CallRecord]) {
        let made = Vec::from_iter(calls.iter().filter(|call| call.is_scripted).map(|call| &call.path));
        let same = expected.iter().zip(&made).take_while(|(expected, made)| expected.covers(made)).count();
        if same == expected.len() && same == made.len() {
            return;
        }
        let name = |path: Option<&WorkPath>| path.map_or("no further call".to_owned(), WorkPath::to_string);
        let all = text::excerpt(&Vec::from_iter(made.iter().map(|path| path.to_string())).join(", "), SHOWN_BYTES);
        let (expected, got) = (name(expected.get(same)), name(made.get(same).copied()));
        self.report(
            &format!("expect.calls[{same}]"),
            format!("expected {expected}, got {got}; the calls were [{all}]"),
        );
    }

    fn request(&mut self, field: &str, expected: &Map<String, Value>, actual: &Value) {
        for (name, value) in expected {
            let field = format!("{field}.{name}");
            match (name.as_str(), value) {
                ("headers", Value::Object(headers)) => {
                    for (name, value) in headers {
                        let got = &actual["headers"][name.to_lowercase()];
                        self.value(&format!("{field}.{name}"), value, got, OtherFields::Differ);
                    }
                }
                ("env", _) => self.value(&field, value, &actual["env"], OtherFields::Pass),
                ("bodyIncludes", _) => self.value(&field, value, &actual["body"], OtherFields::Pass),
                _ => self.value(&field, value, &actual[name], OtherFields::Differ),
            }
        }
    }

    fn message(&mut self, field: &str, part: Option<&str>, actual: &str) {
        if let Some(part) = part.filter(|part| !actual.contains(*part)) {
            self.report(field, format!("expected a message with {part:?} in it, got {actual:?}"));
        }
    }

    fn field(&mut self, field: &str, expected: Option<Value>, actual: Value) {
        if let Some(expected) = expected {
            self.value(field, &expected, &actual, OtherFields::Differ);
        }
    }

    /// Reports the innermost fields that differ.
    fn value(&mut self, field: &str, expected: &Value, actual: &Value, others: OtherFields) {
        match (expected, actual) {
            (Value::Object(expected), Value::Object(actual)) => {
                for (name, value) in expected {
                    let field = format!("{field}.{name}");
                    match actual.get(name) {
                        Some(got) => self.value(&field, value, got, others),
                        None => self.report(&field, format!("expected {}, got no such field", shown(value))),
                    }
                }
                let is_surplus = |name: &str| others == OtherFields::Differ && !expected.contains_key(name);
                for (name, got) in actual.iter().filter(|(name, _)| is_surplus(name)) {
                    self.report(&format!("{field}.{name}"), format!("expected no such field, got {}", shown(got)));
                }
            }
            (Value::Array(expected), Value::Array(actual)) if expected.len() == actual.len() => {
                for (at, (expected, actual)) in expected.iter().zip(actual).enumerate() {
                    self.value(&format!("{field}[{at}]"), expected, actual, others);
                }
            }
            _ if json::is_same_once_stored(expected, actual) => {}
            _ => self.report(field, format!("expected {}, got {}", shown(expected), shown(actual))),
        }
    }
}
