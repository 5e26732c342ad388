//! `redrive skip`: has a step count as succeeded without doing its work, by appending to `spec.overrides`.

use std::process::ExitCode;

use serde_json::json;

use super::{
    access::ClusterFlags,
    error::CliError,
    input,
    listing::ObjectName,
    output::{self, OutputFormat},
};
use crate::{
    actions,
    api::{Execution, Override},
    engine::json,
    view::clean,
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

pub async fn run(args: SkipArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let SkipArgs { name, step, output, note, format, access } = args;
    let text = output.as_deref().map(input::text_or_file).transpose()?;
    let value = text.map(|text| json::parse(text.as_bytes())).transpose().map_err(CliError::OutputNotJson)?;
    let entry = Override { step, output: value.filter(|value| !value.is_null()), note };
    let cluster = access.connect(outer).await?;
    let execution = cluster.api::<Execution>().get(&name).await.map_err(|error| cluster.explain(error))?;
    let applied = actions::skip(&cluster, &execution, &entry).await?;
    let is_new = applied.is_some();
    applied.iter().flat_map(|applied| &applied.warnings).filter(|_| output.is_none()).for_each(output::warn);
    if format == OutputFormat::Json {
        output::print_json(&json!({"step": entry.step, "duplicate": !is_new}))?;
    } else {
        let outcome = if is_new { "skipped" } else { "was skipped already" };
        output::print(&format!("execution/{name}: step {} {outcome}", clean(&entry.step)))?;
    }
    Ok(ExitCode::SUCCESS)
}
