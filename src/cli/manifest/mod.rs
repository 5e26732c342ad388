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
    api::{self, Execution, ExecutionTemplate, PackReconcile, StepPolicy, text},
    controllers::{policy, template},
    engine::{InvalidSpec, Plan, sizes},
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
    let text = input::read(path)?;
    let values = parse::<Value>(&text, path)?;
    let lines = parse::<Spanned<FieldLines>>(&text, path)?;
    let mut manifests = Vec::new();
    for (mut value, lines) in values.into_iter().zip(lines) {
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

    pub fn check(&self) -> Vec<Finding> {
        let Some(kind) = self.kind() else { return Vec::new() };
        let errors = self.errors(kind).into_iter().map(|error| (FindingSeverity::Error, error));
        let warnings = self.warnings().map(|warning| (FindingSeverity::Warning, warning));
        let finding = |(severity, InvalidSpec { path, problem })| Finding {
            line: self.lines.value.of(&path).unwrap_or(self.lines.referenced.line()),
            severity,
            field: path,
            message: problem,
        };
        let mut findings: Vec<_> = errors.chain(warnings).map(finding).collect();
        findings.sort_by_key(|finding| finding.line);
        findings
    }

    fn errors(&self, kind: &str) -> Vec<InvalidSpec> {
        if self.value["apiVersion"] != API_VERSION {
            return vec![InvalidSpec::new("apiVersion", format!("this must be {API_VERSION}"))];
        }
        let Some((_, schema)) = SCHEMAS.iter().find(|(known, _)| known == kind) else {
            let meant = text::did_you_mean(kind, SCHEMAS.iter().map(|(known, _)| known.as_str()));
            return vec![InvalidSpec::new("kind", format!("there is no kind {kind:?}{meant}"))];
        };
        let errors = schema::check(&self.value, schema);
        if errors.is_empty() { self.compile(kind).err().into_iter().collect() } else { errors }
    }

    /// The operator's own checks.
    fn compile(&self, kind: &str) -> Result<(), InvalidSpec> {
        match kind {
            "Execution" => {
                let execution: Execution = self.decode()?;
                sizes::check_bytes(sizes::spec_bytes(&execution))?;
                Plan::compile(execution.sections()).map(drop)
            }
            "ExecutionTemplate" => {
                template::check(&self.decode::<ExecutionTemplate>()?.spec, Timestamp::now()).map(drop)
            }
            "PackReconcile" => self.decode::<PackReconcile>().map(drop),
            _ => policy::check(&self.decode::<StepPolicy>()?.spec).map(drop),
        }
    }

    fn decode<T: DeserializeOwned>(&self) -> Result<T, InvalidSpec> {
        let mut object = json!({"metadata": self.value["metadata"], "spec": self.value["spec"]});
        schema::drop_nulls(&mut object);
        serde_path_to_error::deserialize(object)
            .map_err(|error| InvalidSpec::new(&error.path().to_string(), error.inner().to_string()))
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
