//! `redrive skip`: has a step count as succeeded without doing its work, by appending to `spec.overrides`.

use std::process::ExitCode;

use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    access::{ClusterFlags, FIELD_MANAGER},
    error::CliError,
    input,
    listing::ObjectName,
    output::{self, OutputFormat},
};
use crate::{
    api::{Execution, NoSuchWork, Override, StepKey},
    engine::{InvalidSpec, ignored_overrides, json, sizes},
    view::{self, clean},
};

/// The arguments of `redrive skip`.
#[derive(clap::Args)]
#[group(skip)]
pub struct SkipArgs {
    /// The Execution
    #[arg(value_parser = ObjectName::of_execution)]
    name: String,
    /// A step such as ship, an item such as 'ship[3]', or an undo such as reserve.undo
    #[arg(long)]
    step: String,
    /// What later steps read as its output: any JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    output: Option<String>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
    /// How to print the result
    #[arg(short = 'o', value_name = "FORMAT", default_value = "text")]
    format: OutputFormat,
    #[command(flatten)]
    access: ClusterFlags,
}

/// Why a step is not skipped.
#[derive(Debug, thiserror::Error)]
pub enum SkipError {
    #[error("the Execution has ended; retry --skip {0} goes on without that step")]
    ExecutionEnded(String),
    #[error("a retry has taken the Execution's place; skip the step in {0}")]
    Retried(String),
    #[error("the Execution has no steps yet; redrive why says what it waits for")]
    NoSteps,
    #[error(transparent)]
    NoSuchWork(#[from] NoSuchWork),
    /// This holds what the operator would report.
    #[error("{0}")]
    NoEffect(String),
    #[error("{0} has been skipped already, with another output or note")]
    SkippedOtherwise(String),
    #[error("--output is not JSON ({0}); text needs its quotes, as in '\"ok\"'")]
    NotJson(serde_json::Error),
    #[error("with this override, {0}")]
    SpecTooLarge(#[from] InvalidSpec),
}

pub async fn run(args: SkipArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let SkipArgs { name, step, output, note, format, access } = args;
    let text = output.as_deref().map(input::text_or_file).transpose()?;
    let value = text.map(|text| json::parse(text.as_bytes())).transpose().map_err(SkipError::NotJson)?;
    let entry = Override { step, output: value.filter(|value| !value.is_null()), note };
    let cluster = access.connect(outer).await?;
    let api = cluster.api::<Execution>();
    let execution = api.get(&name).await.map_err(|error| cluster.explain(error))?;
    let is_new = !execution.spec.overrides.contains(&entry);
    if is_new {
        let key = check(&execution, &entry)?;
        // If the step ends before the operator sees this, that reports the override as ignored.
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": execution.metadata.uid},
            {"op": "add", "path": "/spec/overrides/-", "value": entry},
        ]);
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let patch = Patch::<Value>::Json(serde_json::from_value(operations)?);
        api.patch_metadata(&name, &params, &patch).await.map_err(|error| cluster.explain(error))?;
        missing_output(&execution, key).filter(|_| output.is_none()).iter().for_each(output::warn);
    }
    if format == OutputFormat::Json {
        output::print_json(&json!({"step": entry.step, "duplicate": !is_new}))?;
    } else {
        let outcome = if is_new { "skipped" } else { "was skipped already" };
        output::print(&format!("execution/{name}: step {} {outcome}", clean(&entry.step)))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Checks that the operator would act on this override, and returns what it names.
fn check(execution: &Execution, entry: &Override) -> Result<StepKey, SkipError> {
    if let Some(successor) = execution.successor() {
        return Err(SkipError::Retried(successor.to_owned()));
    }
    if execution.sections().0.is_empty() && !execution.has_ended() {
        return Err(SkipError::NoSteps);
    }
    let key = execution.find_work(&entry.step)?;
    if execution.has_ended() {
        return Err(SkipError::ExecutionEnded(entry.step.clone()));
    }
    if execution.spec.overrides.iter().any(|other| execution.find_work(&other.step).is_ok_and(|other| other == key)) {
        return Err(SkipError::SkippedOtherwise(entry.step.clone()));
    }
    let mut changed = execution.clone();
    changed.spec.overrides.insert(0, entry.clone());
    sizes::check_bytes(sizes::spec_bytes(&changed))?;
    changed.spec.overrides.truncate(1);
    ignored_overrides(&changed).pop().map_or(Ok(key), |why| Err(SkipError::NoEffect(why)))
}

/// A warning for a step that is skipped with no output, if another step reads that.
pub fn missing_output(execution: &Execution, key: StepKey) -> Option<String> {
    let name = &execution.step(key.step).name;
    // A retry keeps the output of a step whose undo is in doubt, and of items that have succeeded.
    let has_output =
        key.find(execution.stored_steps()).is_some_and(|work| work.output.is_some() && work.started_at.is_none());
    (view::is_output_read(execution, key.step) && !has_output)
        .then(|| format!("other steps read the output of {name:?}, and will find null"))
}
