//! `redrive run`: starts an Execution from a file or a template.

use std::{
    mem::{Discriminant, discriminant},
    path::{Path, PathBuf},
    process::ExitCode,
};

use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{
    access::{self, ClusterClient, ClusterFlags, FIELD_MANAGER},
    error::CliError,
    input::InputError,
    listing, manifest,
    output::{self, OutputFlags},
    watch,
};
use crate::{
    api::{Execution, ExecutionTemplate, marks, text},
    engine::{checks, json, params},
    view::WorkKind,
};

/// The arguments of `redrive run`.
#[derive(clap::Args)]
#[group(skip)]
pub struct RunArgs {
    /// A manifest with one Execution in it, or - for standard input
    #[arg(required_unless_present = "template", conflicts_with = "template")]
    file: Option<PathBuf>,
    /// The ExecutionTemplate to run
    #[arg(long, value_name = "NAME", value_parser = access::parse_name)]
    template: Option<String>,
    /// The Execution's name [default: the file's, or the template's with a random ending]
    #[arg(long, value_parser = access::parse_name)]
    name: Option<String>,
    /// Set a param: NAME=TEXT, or NAME:=JSON. If its type or default is no string, the text is read as JSON; repeatable
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Show its steps until it ends. Exits with 0 if it succeeds, 1 if it does not, and 3 if it is tombstoned
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    access: ClusterFlags,
}

/// A `generateName` that leaves room in a label for the API server's random ending.
pub fn name_prefix(stem: &str) -> String {
    marks::suffixed(&stem[..stem.floor_char_boundary(57)], "")
}

pub async fn run(args: RunArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let params: Vec<_> = args.params.iter().map(|param| split_param(param)).collect::<Result<_, _>>()?;
    let mut object = match (&args.file, &args.template) {
        (Some(file), _) => from_file(file)?,
        (None, template) => from_template(template.as_deref().unwrap_or_default()),
    };
    let mut cluster = args.access.connect(outer).await?;
    if let Some(own) = object["metadata"]["namespace"].as_str().filter(|_| cluster.flags.namespace().is_none()) {
        cluster.namespace = access::parse_name(own).map_err(CliError::InvalidNamespace)?;
    }
    if let Some(name) = args.name {
        object["metadata"]["name"] = name.into();
        object["metadata"]["generateName"] = Value::Null;
    }
    let shared = match object["spec"]["template"].as_str() {
        Some(name) => {
            json!(cluster.api::<ExecutionTemplate>().get(name).await.map_err(|error| cluster.explain(error))?.spec)
        }
        None => Value::Null,
    };
    for (name, value) in params {
        object["spec"]["params"][name] = param_value(name, value, [&object["spec"], &shared])?;
    }
    // A retry also has its source's params, which only the operator looks up.
    if object["spec"]["resumeFrom"].is_null() {
        let mut preview = Execution::from_template("", object["spec"]["template"].as_str().unwrap_or_default());
        preview.spec.params = object["spec"]["params"].as_object().cloned().unwrap_or_default();
        preview.status.get_or_insert_default().template = serde_json::from_value(shared)?;
        params::check(&preview).map_err(|cause| ParamError::Refused(cause.message))?;
    }
    checks::in_manifest(&object).iter().for_each(|mistake| output::warn(&mistake.fault));

    let execution = create(&cluster, &object).await?;
    if !args.output.is_json() {
        output::print(&format!("execution/{} created", execution.name_any()))?;
    }
    let (execution, code) = if args.watch {
        watch::follow(&cluster, execution, !args.output.is_json()).await?
    } else {
        (execution, ExitCode::SUCCESS)
    };
    if args.output.is_json() {
        output::print_json(&execution)?;
    }
    Ok(code)
}

fn from_template(name: &str) -> Value {
    let mut execution = Execution::from_template("", name);
    execution.metadata.name = None;
    execution.metadata.generate_name = Some(name_prefix(name));
    json!(execution)
}

fn from_file(path: &Path) -> Result<Value, InputError> {
    let (executions, others): (Vec<_>, _) =
        manifest::read(path)?.into_iter().partition(|document| document.kind() == Some("Execution"));
    let [document] = <[_; 1]>::try_from(executions)
        .map_err(|all| InputError::NotOneExecution { path: path.into(), count: all.len() })?;
    if let Some(finding) = document.refusals().into_iter().next() {
        return Err(InputError::Invalid { path: path.into(), finding });
    }
    if !others.is_empty() {
        output::warn(&format!("only the Execution of {} is created; kubectl applies the rest", path.display()));
    }
    Ok(document.value)
}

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
/// `specs` are the Execution's and its template's, and
/// the first to have the param gives its type.
pub fn param_value(name: &str, given: ParamValue, specs: [&Value; 2]) -> Result<Value, ParamError> {
    let defaults: Map<_, _> = specs
        .iter()
        .rev()
        .filter_map(|spec| spec["params"].as_object())
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    // A param needs no default, so it counts as a typo only if no expression names it either.
    let is_named =
        |spec: &&Value| spec.to_string().split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
    if !defaults.contains_key(name) && !specs.iter().any(is_named) {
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
                default: text::excerpt(&default.to_string(), 80),
            })
        }
    }
}

/// A large integer is held as an object, but counts as a number.
fn type_of(value: &Value) -> Discriminant<Value> {
    if json::as_large_integer(value).is_some() { discriminant(&json!(0)) } else { discriminant(value) }
}

/// Sends the manifest as it was written, so that the API server validates all of it.
async fn create(cluster: &ClusterClient, object: &Value) -> Result<Execution, CliError> {
    let path = listing::requests(WorkKind::Execution, Some(&cluster.namespace)).url_path;
    let request = http::Request::post(format!("{path}?fieldValidation=Strict&fieldManager={FIELD_MANAGER}"));
    let request = request.header(http::header::CONTENT_TYPE, "application/json").body(object.to_string().into_bytes());
    cluster.client.request(request?).await.map_err(|error| match error {
        kube::Error::Api(status) if status.is_already_exists() => CliError::NameTaken(status.message),
        other => cluster.explain(other).into(),
    })
}
