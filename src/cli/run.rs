//! `redrive run`: starts an Execution from a file or a template.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    access::{self, ClusterFlags},
    error::CliError,
    input::InputError,
    manifest,
    output::{self, OutputFlags},
    watch,
};
use crate::{
    actions::{self, ActionError, param_value, split_param},
    api::ExecutionTemplate,
    engine::checks,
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

pub async fn run(args: RunArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let params: Vec<_> = args.params.iter().map(|param| split_param(param)).collect::<Result<_, _>>()?;
    let mut object = match (&args.file, &args.template) {
        (Some(file), _) => from_file(file)?,
        (None, template) => actions::from_template(template.as_deref().unwrap_or_default()),
    };
    let has_namespace_flag = args.access.namespace().or(outer.namespace()).is_some();
    let mut cluster = args.access.connect(outer).await?;
    if let Some(own) = object["metadata"]["namespace"].as_str().filter(|_| !has_namespace_flag) {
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
    actions::check_params(&object, shared)?;
    checks::in_manifest(&object).iter().for_each(|mistake| output::warn(&mistake.fault));

    let execution = actions::create(&cluster, &object).await.map_err(|error| match error {
        ActionError::NameTaken(message) => CliError::NameTaken(message),
        other => other.into(),
    })?;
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
