//! Reads manifests from YAML files and checks them without a cluster. Each finding names the field and its line.

mod lines;
mod schema;

use std::{fmt, path::Path, sync::LazyLock};

use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use self::lines::FieldLines;
use super::input::{self, InputError};
use crate::{
    api::{self, Execution, ExecutionTemplate, PackReconcile, Step, StepPolicy, Webhook, text},
    controllers::{policy, template::ScheduleClock},
    engine::{
        InvalidSpec, Plan,
        checks::{self, Gravity, Mistake},
        params, sizes,
        webhook::WebhookRules,
    },
};

const API_VERSION: &str = "redrive.dev/v1alpha1";

/// The schema of each of our kinds, by the name of the kind.
static SCHEMAS: LazyLock<Vec<(String, Value)>> = LazyLock::new(|| {
    let crds = api::crds().into_iter().map(|crd| crd.spec);
    crds.map(|crd| (crd.names.kind, schema::for_manifests(json!(crd.versions[0].schema)["openAPIV3Schema"].take())))
        .collect()
});

/// One Kubernetes object from a file, with the line of each of its fields.
pub struct Manifest {
    pub value: Value,
    lines: Spanned<FieldLines>,
}

/// Whether a finding makes the manifest invalid, or only deserves a look.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingSeverity {
    Error,
    Warning,
}

/// One thing that is wrong with a manifest, and where it is.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub line: u64,
    pub severity: FindingSeverity,
    field: String,
    message: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// The objects of a file. A `List` is replaced by its items.
pub fn read(path: &Path) -> Result<Vec<Manifest>, InputError> {
    objects(read_documents(path)?, path)
}

/// The objects among the documents of a file. `path` is only for messages.
pub fn objects(documents: Vec<Manifest>, path: &Path) -> Result<Vec<Manifest>, InputError> {
    let is_test =
        |it: &Manifest| it.value["kind"].is_null() && it.value["file"].is_string() && it.value["cases"].is_array();
    if !documents.is_empty() && documents.iter().all(is_test) {
        return Err(InputError::NotManifestButTest(path.into()));
    }
    let mut manifests = Vec::new();
    for Manifest { mut value, lines } in documents {
        match value["kind"].as_str() {
            Some("List") => {
                let items = value["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
                manifests
                    .extend(items.into_iter().zip(lines.value.items()).map(|(value, lines)| Manifest { value, lines }));
            }
            Some(_) => manifests.push(Manifest { value, lines }),
            None => return Err(InputError::NoKind { path: path.into(), line: lines.referenced.line() }),
        }
    }
    Ok(manifests)
}

/// The documents of a file, whether or not they are Kubernetes objects.
pub fn read_documents(path: &Path) -> Result<Vec<Manifest>, InputError> {
    parse_documents(&input::read(path)?, path)
}

/// The documents in the text of a file. `path` is only for messages.
pub fn parse_documents(text: &str, path: &Path) -> Result<Vec<Manifest>, InputError> {
    let values = parse::<Value>(text, path)?;
    let lines = parse::<Spanned<FieldLines>>(text, path)?;
    Ok(values.into_iter().zip(lines).map(|(value, lines)| Manifest { value, lines }).collect())
}

/// Parses YAML as kubectl does, so `0644` is octal. The size of the text bounds everything but what aliases repeat.
fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<Vec<T>, InputError> {
    let budget = serde_saphyr::budget! { max_documents: usize::MAX, max_nodes: usize::MAX, max_events: usize::MAX };
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, budget: budget };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        InputError::NotYaml { path: path.into(), problem: problem.to_string() }
    })
}

impl Manifest {
    /// Whether it is of our API group, or was clearly meant to be.
    pub fn is_ours(&self) -> bool {
        let version = self.value["apiVersion"].as_str().unwrap_or_default();
        let has_our_kind = SCHEMAS.iter().any(|(kind, _)| self.value["kind"] == *kind);
        let group = version.split('/').next().unwrap_or_default();
        let is_typo = !group.contains('.') || text::nearest(group, ["redrive.dev"].into_iter()).is_some();
        group == "redrive.dev" || (has_our_kind && is_typo)
    }

    /// Its kind, if it is ours.
    pub fn kind(&self) -> Option<&str> {
        self.value["kind"].as_str().filter(|_| self.is_ours())
    }

    /// All that `validate` reports, in the order of the lines.
    pub fn check(&self) -> Vec<Finding> {
        let mut findings = self.refusals();
        let mistakes = self.kind().map(|_| checks::in_manifest(&self.value)).unwrap_or_default();
        for Mistake { fault, gravity, .. } in mistakes {
            // An expression that does not parse may have been refused already.
            if !findings.iter().any(|found| found.field == fault.path && text::message(&found.message) == fault.problem)
            {
                let is_certain = gravity == Gravity::Certain;
                findings.push(
                    self.finding(if is_certain { FindingSeverity::Error } else { FindingSeverity::Warning }, fault),
                );
            }
        }
        findings.extend(self.warnings().map(|warning| self.finding(FindingSeverity::Warning, warning)));
        findings.sort_by_key(|finding| finding.line);
        findings
    }

    /// The faults for which the API server or the operator would refuse it, in the order of the lines.
    pub fn refusals(&self) -> Vec<Finding> {
        let faults = self.kind().map(|kind| self.faults(kind)).unwrap_or_default();
        let mut findings = Vec::from_iter(faults.into_iter().map(|fault| self.finding(FindingSeverity::Error, fault)));
        findings.sort_by_key(|finding| finding.line);
        findings
    }

    /// Decodes the document. One of our objects is read as the API server would store it.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Finding> {
        let mut value = self.value.clone();
        if let Some((_, schema)) = SCHEMAS.iter().find(|(kind, _)| Some(kind.as_str()) == self.kind()) {
            value["status"] = Value::Null;
            schema::drop_declared_nulls(&mut value, schema);
        }
        decode(value).map_err(|fault| {
            let path = if fault.path == "." { "the document" } else { fault.path.as_str() };
            self.error(InvalidSpec::new(path, fault.problem.as_str()))
        })
    }

    pub fn error(&self, fault: InvalidSpec) -> Finding {
        self.finding(FindingSeverity::Error, fault)
    }

    /// For a fault whose path begins inside the field `within`.
    pub fn error_within(&self, within: &str, fault: InvalidSpec) -> Finding {
        let whole = InvalidSpec::new(&format!("{within}.{}", fault.path), fault.problem);
        Finding { field: fault.path, ..self.error(whole) }
    }

    fn finding(&self, severity: FindingSeverity, InvalidSpec { path, problem }: InvalidSpec) -> Finding {
        let line = self.lines.value.of(&path).unwrap_or(self.lines.referenced.line());
        Finding { line, severity, field: path, message: problem }
    }

    fn faults(&self, kind: &str) -> Vec<InvalidSpec> {
        if self.value["apiVersion"] != API_VERSION {
            return vec![InvalidSpec::new("apiVersion", format!("this must be {API_VERSION}"))];
        }
        let Some((_, schema)) = SCHEMAS.iter().find(|(known, _)| known == kind) else {
            let meant = text::did_you_mean(kind, SCHEMAS.iter().map(|(known, _)| known.as_str()));
            return vec![InvalidSpec::new("kind", format!("there is no kind {kind:?}{meant}"))];
        };
        let mut faults = schema::check(&self.value, schema);
        // The parts of the other kinds depend on each other, so none can be left out.
        if !faults.is_empty() && !matches!(kind, "Execution" | "ExecutionTemplate") {
            return faults;
        }
        match compile(kind, self.without(&faults), faults.is_empty()) {
            Ok(more) => faults.extend(more),
            Err(undecodable) if faults.is_empty() => faults.push(undecodable),
            Err(_) => {}
        }
        faults
    }

    /// The object without the parts of its spec that these faults are in, so that the rest can be compiled. A step is
    /// replaced by one that does nothing, since others may need it.
    fn without(&self, faults: &[InvalidSpec]) -> Value {
        let has_fault = |path: String| {
            let mut rests = faults.iter().filter_map(|fault| fault.path.strip_prefix(&path));
            rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let mut spec = self.value["spec"].clone();
        for (name, field) in spec.as_object_mut().into_iter().flatten() {
            match field.as_array_mut().filter(|_| name == "steps" || name == "finally") {
                Some(steps) => {
                    for (_, step) in
                        steps.iter_mut().enumerate().filter(|(at, _)| has_fault(format!("spec.{name}[{at}]")))
                    {
                        let list = |field: &str| step[field].as_array().cloned();
                        *step = json!({"name": step["name"], "needs": list("needs"), "needsAny": list("needsAny"), "sleep": "0"});
                    }
                }
                None if has_fault(format!("spec.{name}")) => *field = Value::Null,
                None => {}
            }
        }
        let mut object = json!({"metadata": self.value["metadata"], "spec": spec});
        schema::drop_nulls(&mut object);
        object
    }

    /// Warns of fields that do harm when a manifest is applied twice, as one with a fixed name is likely to be.
    fn warnings(&self) -> impl Iterator<Item = InvalidSpec> {
        let is_applied = self.kind() == Some("Execution") && self.value["metadata"]["name"].is_string();
        let warnings = [
            ("events", "applying this again erases the events that have arrived since; leave it out, and send them"),
            ("ttl", "a tool that syncs this from Git would run it again after each deletion; leave it out there"),
        ];
        let present = warnings.into_iter().filter(move |(field, _)| is_applied && !self.value["spec"][field].is_null());
        present.map(|(field, problem)| InvalidSpec::new(&format!("spec.{field}"), problem))
    }
}

/// The operator's own checks. It is an error if the object cannot even be decoded. `is_whole` is false if parts
/// have been taken out of it.
fn compile(kind: &str, object: Value, is_whole: bool) -> Result<Vec<InvalidSpec>, InvalidSpec> {
    Ok(match kind {
        "Execution" => {
            let execution: Execution = decode(object)?;
            // Without steps of its own, an Execution's `finally` reads those of a template or a source, which are not known.
            let spec = &execution.spec;
            let finally = if spec.steps.is_empty() { &[] } else { spec.finally.as_slice() };
            let mut faults = of_steps(sizes::spec_bytes(&execution), (&spec.steps, finally), (&execution).into());
            if is_whole && spec.template.is_none() && spec.resume_from.is_none() {
                faults.extend(spec.overrides.iter().enumerate().filter_map(|(index, entry)| {
                    let problem = execution.find_work(&entry.step).err()?.to_string();
                    Some(InvalidSpec::new(&format!("spec.overrides[{index}].step"), problem))
                }));
            }
            faults
        }
        "ExecutionTemplate" => {
            let spec = decode::<ExecutionTemplate>(object)?.spec;
            let mut faults = of_steps(sizes::stored_bytes(&spec), (&spec.steps, &spec.finally), (&spec).into());
            faults.extend(params::check_template(&spec).err());
            faults.extend(
                spec.schedule.as_ref().and_then(|schedule| ScheduleClock::new(schedule, Timestamp::now()).err()),
            );
            faults
        }
        "PackReconcile" => {
            Vec::from_iter(crate::controllers::pack::check(&decode::<PackReconcile>(object)?.spec).err())
        }
        "Webhook" => Vec::from_iter(WebhookRules::compile(&decode::<Webhook>(object)?.spec).err()),
        _ => Vec::from_iter(policy::check(&decode::<StepPolicy>(object)?.spec).err()),
    })
}

fn decode<T: DeserializeOwned>(object: Value) -> Result<T, InvalidSpec> {
    serde_path_to_error::deserialize(object)
        .map_err(|error| InvalidSpec::new(&error.path().to_string(), error.inner().to_string()))
}

fn of_steps(spec_bytes: usize, sections: (&[Step], &[Step]), fields: crate::engine::RunFields) -> Vec<InvalidSpec> {
    sizes::check_bytes(spec_bytes).map_or_else(|fault| vec![fault], |()| Plan::faults(sections, fields))
}
