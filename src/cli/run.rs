//! `redrive run`: starts an Execution from a file or a template.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{
    access::{self, Access, FIELD_MANAGER, Session},
    listing::Kind,
    manifest::{self, Severity},
    output::{self, Error, Output},
    watch,
};
use crate::api::{Execution, ExecutionTemplate, marks, text};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A manifest with one Execution in it, or - for standard input
    #[arg(required_unless_present = "template", conflicts_with = "template")]
    file: Option<PathBuf>,
    /// The ExecutionTemplate to run
    #[arg(long, value_name = "NAME", value_parser = access::name)]
    template: Option<String>,
    /// The Execution's name [default: the file's, or the template's with a random ending]
    #[arg(long, value_parser = access::name)]
    name: Option<String>,
    /// Set a param: NAME=TEXT, or NAME:=JSON. If its default is no string, the text is read as JSON; repeatable
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Show its steps until it ends. Exits with 0 if it succeeds, 1 if it does not, and 3 if it is tombstoned
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

/// A `generateName` that leaves room in a label for the API server's random ending.
pub fn prefix(stem: &str) -> String {
    marks::suffixed(&stem[..stem.floor_char_boundary(57)], "")
}

pub async fn run(args: Args, outer: Access) -> Result<ExitCode, Error> {
    let params: Vec<_> = args.params.iter().map(|param| split(param)).collect::<Result<_, _>>()?;
    let mut object = match (&args.file, &args.template) {
        (Some(file), _) => from_file(file)?,
        (None, template) => from_template(template.as_deref().unwrap_or_default()),
    };
    let mut session = args.access.connect(outer).await?;
    if let Some(own) = object["metadata"]["namespace"].as_str().filter(|_| session.access.namespace().is_none()) {
        session.namespace = access::name(own).map_err(|problem| Error::of(format!("metadata.namespace: {problem}")))?;
    }
    if let Some(name) = args.name {
        (object["metadata"]["name"], object["metadata"]["generateName"]) = (name.into(), Value::Null);
    }
    let shared = match object["spec"]["template"].as_str() {
        Some(name) => {
            json!(session.api::<ExecutionTemplate>().get(name).await.map_err(|error| session.explain(error))?.spec)
        }
        None => Value::Null,
    };
    for (name, value) in params {
        object["spec"]["params"][name] = param(name, value, [&object["spec"], &shared])?;
    }

    let execution = create(&session, &object).await?;
    if !args.output.is_json() {
        output::print(&format!("execution/{} created", execution.name_any()))?;
    }
    let (execution, code) = if args.watch {
        watch::follow(&session, execution, !args.output.is_json()).await?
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
    (execution.metadata.name, execution.metadata.generate_name) = (None, Some(prefix(name)));
    json!(execution)
}

fn from_file(path: &Path) -> Result<Value, Error> {
    let (executions, others): (Vec<_>, _) =
        manifest::read(path)?.into_iter().partition(|document| document.kind() == Some("Execution"));
    let [document] = <[_; 1]>::try_from(executions).map_err(|all| {
        let cure = "apply it with kubectl, and start a template with --template";
        Error::of(format!("{} must hold one Execution, and holds {}; {cure}", path.display(), all.len()))
    })?;
    if let Some(finding) = document.check().into_iter().find(|finding| finding.severity == Severity::Error) {
        return Err(Error::of(format!("{}:{}: {finding}", path.display(), finding.line)));
    }
    if !others.is_empty() {
        output::warn(&format!("only the Execution of {} is created; kubectl applies the rest", path.display()));
    }
    Ok(document.value)
}

enum Given<'a> {
    Text(&'a str),
    Json(&'a str),
}

fn split(param: &str) -> Result<(&str, Given<'_>), Error> {
    let parts = param.split_once('=').map(|(name, value)| match name.strip_suffix(':') {
        Some(name) => (name, Given::Json(value)),
        None => (name, Given::Text(value)),
    });
    parts
        .filter(|(name, _)| !name.is_empty())
        .ok_or_else(|| Error::of(format!("-p {param}: write NAME=TEXT, or NAME:=JSON")))
}

/// `specs` are the Execution's and its template's.
fn param(name: &str, given: Given, specs: [&Value; 2]) -> Result<Value, Error> {
    let defaults: Map<_, _> = specs
        .iter()
        .rev()
        .filter_map(|spec| spec["params"].as_object())
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    // A param needs no default, so only one that no expression names either is a slip.
    let is_named =
        |spec: &&Value| spec.to_string().split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
    if !defaults.contains_key(name) && !specs.iter().any(is_named) {
        let meant = text::did_you_mean(name, defaults.keys().map(String::as_str));
        let cure = if meant.is_empty() { "; if it is meant, give it a default in spec.params" } else { &meant };
        return Err(Error::of(format!("-p {name}: no step names this param{cure}")));
    }
    match (given, defaults.get(name)) {
        (Given::Text(text), None | Some(Value::String(_) | Value::Null)) => Ok(text.into()),
        (Given::Json(json), _) => {
            serde_json::from_str(json).map_err(|error| Error::of(format!("-p {name}: not JSON: {error}")))
        }
        (Given::Text(text), Some(default)) => {
            let value = serde_json::from_str(text)
                .ok()
                .filter(|value| std::mem::discriminant(value) == std::mem::discriminant(default));
            value.ok_or_else(|| {
                Error::of(format!(
                    "-p {name}: write JSON like its default, {}",
                    text::excerpt(&default.to_string(), 80)
                ))
            })
        }
    }
}

/// The manifest goes out as it was written, so that the API server judges all of it.
async fn create(session: &Session, object: &Value) -> Result<Execution, Error> {
    let path = Kind::Execution.request(Some(&session.namespace)).url_path;
    let request = http::Request::post(format!("{path}?fieldValidation=Strict&fieldManager={FIELD_MANAGER}"));
    let request = request.header(http::header::CONTENT_TYPE, "application/json").body(object.to_string().into_bytes());
    session.client.request(request.map_err(Error::of)?).await.map_err(|error| match error {
        kube::Error::Api(status) if status.is_already_exists() => {
            Error::of(format!("{}; choose another with --name", status.message))
        }
        other => session.explain(other),
    })
}
