//! The format of a test, and the mistakes that can be found in a case before it runs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{Workflows, answers::REQUEST_FIELDS, path::WorkPath};
use crate::{
    api::{Duration, Execution, Phase, Reason, StepPhase, text},
    engine::InvalidSpec,
};

/// One document of a test file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with file and cases")]
pub struct TestSuite {
    /// The manifests under test, relative to the test file.
    pub file: String,
    /// Further files, with the templates and policies that those name.
    #[serde(default)]
    pub include: Vec<String>,
    pub cases: Vec<TestCase>,
}

/// One run of a workflow: what goes in, and what must come of it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with name and expect")]
pub struct TestCase {
    pub name: String,
    /// The ExecutionTemplate to run, instead of the first workflow of the file.
    pub template: Option<String>,
    #[serde(default)]
    pub params: Map<String, Value>,
    pub start_at: Option<Timestamp>,
    /// The data of Secrets, by name. `None` makes one missing.
    #[serde(default)]
    pub secrets: BTreeMap<String, Option<BTreeMap<String, String>>>,
    #[serde(default)]
    pub steps: BTreeMap<WorkPath, Vec<ScriptedResult>>,
    #[serde(default)]
    pub events: Vec<TimedEvent>,
    pub cancel_at: Option<Duration>,
    pub expect: Expectation,
}

/// What comes of one call, Job or child. Which fields it may have depends on the kind of its step.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a result, such as {status: 200}")]
pub struct ScriptedResult {
    /// How long it takes.
    #[serde(default)]
    pub after: Duration,
    /// It never ends by itself.
    #[serde(default)]
    pub timeout: bool,
    /// No connection can be made.
    #[serde(default)]
    pub unreachable: bool,
    pub status: Option<u16>,
    #[serde(default)]
    pub headers: Map<String, Value>,
    #[serde(default, deserialize_with = "even_null")]
    pub body: Option<Value>,
    pub output: Option<Value>,
    #[serde(default)]
    pub rows: Vec<Map<String, Value>>,
    pub row_count: Option<usize>,
    /// The message with which a Job, a child or a statement fails.
    pub fail: Option<String>,
    /// The SQLSTATE or the error code of a statement that fails.
    pub code: Option<String>,
}

/// An event, and when it arrives.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an event, such as {type: review}")]
pub struct TimedEvent {
    #[serde(default)]
    pub at: Duration,
    /// The `run` step whose child gets it.
    #[serde(default)]
    pub to: WorkPath,
    #[serde(rename = "type")]
    pub type_: String,
    pub id: Option<String>,
    pub prev: Option<String>,
    pub source: Option<String>,
    pub data: Option<Value>,
    pub query: Option<Map<String, Value>>,
    pub by: Option<String>,
}

/// What must have come of a case. What it leaves out is not checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with phase")]
pub struct Expectation {
    pub phase: Phase,
    #[serde(default, deserialize_with = "not_null")]
    pub reason: Option<Reason>,
    /// A part of the message.
    #[serde(default, deserialize_with = "not_null")]
    pub message: Option<String>,
    #[serde(default, deserialize_with = "even_null")]
    pub output: Option<Value>,
    #[serde(default, deserialize_with = "not_null")]
    pub elapsed: Option<Duration>,
    #[serde(default)]
    pub steps: BTreeMap<WorkPath, ExpectedStep>,
    #[serde(default, deserialize_with = "not_null")]
    pub calls: Option<Vec<WorkPath>>,
    #[serde(default)]
    pub requests: BTreeMap<WorkPath, Vec<Map<String, Value>>>,
}

/// What must have come of one step.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object, such as {phase: Failed}")]
pub struct ExpectedStep {
    #[serde(default, deserialize_with = "not_null")]
    pub phase: Option<StepPhase>,
    #[serde(default, deserialize_with = "not_null")]
    pub reason: Option<Reason>,
    #[serde(default, deserialize_with = "not_null")]
    pub message: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    pub attempts: Option<u32>,
    #[serde(default, deserialize_with = "even_null")]
    pub output: Option<Value>,
}

/// Refuses a field that is null, since it looks like a check and would be none.
fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    match Option::<T>::deserialize(deserializer)? {
        None => Err(serde::de::Error::custom("this is empty and would check nothing; give it a value or leave it out")),
        given => Ok(given),
    }
}

/// Tells a field that is null from one that is left out.
fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl TestCase {
    /// The names that no step has, and the scripts that do not fit their steps.
    pub(super) fn faults(&self, workflows: &Workflows, root: &Execution) -> Vec<InvalidSpec> {
        let mut faults = Vec::new();
        for (path, results) in &self.steps {
            faults.extend(match workflows.kind_at(root, path) {
                Ok(kind) => kind.and_then(|kind| check_script(path, results, kind).err()),
                Err(problem) => Some(InvalidSpec::new(&format!("steps.{path}"), problem)),
            });
        }
        let Expectation { steps, calls, requests, .. } = &self.expect;
        let names = (steps.keys().map(|path| (format!("expect.steps.{path}"), path)))
            .chain(calls.iter().flatten().enumerate().map(|(at, path)| (format!("expect.calls[{at}]"), path)))
            .chain(requests.keys().map(|path| (format!("expect.requests.{path}"), path)))
            .chain(self.events.iter().enumerate().map(|(at, event)| (format!("events[{at}].to"), &event.to)));
        for (field, path) in names {
            faults.extend(workflows.kind_at(root, path).err().map(|problem| InvalidSpec::new(&field, problem)));
        }
        for (path, expected) in requests {
            for (at, request) in expected.iter().enumerate() {
                for name in request.keys().filter(|name| !REQUEST_FIELDS.contains(&name.as_str())) {
                    let problem = format!("unknown field{}", text::did_you_mean(name, REQUEST_FIELDS.iter().copied()));
                    faults.push(InvalidSpec::new(&format!("expect.requests.{path}[{at}].{name}"), problem));
                }
            }
        }
        faults
    }
}

/// Checks that a script fits a step of this kind.
pub fn check_script(path: &WorkPath, results: &[ScriptedResult], kind: &str) -> Result<(), InvalidSpec> {
    let fault = |problem: String| Err(InvalidSpec::new(&format!("steps.{path}"), problem));
    let fields: &[&str] = match kind {
        "http" => &["status", "headers", "body", "timeout", "unreachable"],
        "resource" => &["status", "body", "timeout", "unreachable"],
        "sql" => &["rows", "rowCount", "fail", "code", "timeout", "unreachable"],
        "job" | "run" => &["output", "fail", "timeout"],
        "event" => return fault("an event step has no script; list what arrives under events".to_owned()),
        _ => return fault(format!("a {kind} step cannot be scripted")),
    };
    if results.is_empty() {
        return fault("a script needs at least one result".to_owned());
    }
    let mut each = results.iter().enumerate();
    each.try_for_each(|(at, result)| result.check(&format!("steps.{path}[{at}]"), kind, fields))
}

impl ScriptedResult {
    fn check(&self, path: &str, kind: &str, fields: &[&str]) -> Result<(), InvalidSpec> {
        let fault = |field: &str, problem: String| Err(InvalidSpec::new(&format!("{path}.{field}"), problem));
        let given = [
            ("timeout", self.timeout),
            ("unreachable", self.unreachable),
            ("fail", self.fail.is_some()),
            ("status", self.status.is_some()),
            ("headers", !self.headers.is_empty()),
            ("body", self.body.is_some()),
            ("output", self.output.is_some()),
            ("rows", !self.rows.is_empty()),
            ("rowCount", self.row_count.is_some()),
            ("code", self.code.is_some()),
        ];
        let given = Vec::from_iter(given.into_iter().filter(|(_, is_given)| *is_given).map(|(field, _)| field));
        if let Some(field) = given.iter().find(|field| !fields.contains(field)) {
            return fault(field, format!("the result of this {kind} step can have only after, {}", fields.join(", ")));
        }
        if self.code.is_some() && self.fail.is_none() {
            return fault("code", "this goes with fail, which gives the error's message".to_owned());
        }
        if let [first @ ("timeout" | "unreachable" | "fail"), second, ..] = given[..]
            && second != "code"
        {
            return fault(second, format!("this does not go with {first}; make them two results"));
        }
        if self.status.is_some_and(|status| !(200..600).contains(&status)) {
            return fault("status", "this must be from 200 to 599".to_owned());
        }
        Ok(())
    }
}
