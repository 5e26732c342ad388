//! `redrive send`: appends an event to an Execution.

use std::process::ExitCode;

use serde_json::{Value, json};

use super::{
    access::ClusterFlags,
    error::CliError,
    input,
    listing::ObjectName,
    output::{self, OutputFlags},
};
use crate::{
    actions::{self, ActionError},
    api::Event,
    engine::json,
    runtime::{Appended, CheckedEvent},
    view::clean,
};

/// The arguments of `redrive send`.
#[derive(clap::Args)]
#[group(skip)]
pub struct SendArgs {
    /// The Execution
    #[arg(value_parser = ObjectName::of_execution)]
    name: String,
    /// What happened, such as payment.settled
    #[arg(long = "type", value_name = "TYPE", allow_hyphen_values = true)]
    type_: String,
    /// The same id again changes nothing [default: a random one]
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// The id of the event before this one
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    prev: Option<String>,
    /// Any JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    data: Option<String>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    access: ClusterFlags,
}

pub async fn run(
    SendArgs { name, type_, id, prev, data, output, access }: SendArgs,
    outer: ClusterFlags,
) -> Result<ExitCode, CliError> {
    let id = id.map_or_else(actions::random_event_id, Ok)?;
    let data = data.as_deref().map(read_data).transpose()?.flatten();
    let event = CheckedEvent::new(Event { id, type_, prev, data, ..Event::default() }).map_err(ActionError::Append)?;
    let cluster = access.connect(outer).await?;
    let by = cluster.own_name().await?;
    if by.is_none() {
        output::warn(&"the cluster does not say who you are, so the event has no `by`");
    }
    let Appended { id, is_new, .. } = actions::send(&cluster, &name, None, &event.sent_by(by)).await?;
    if output.is_json() {
        output::print_json(&json!({"id": id, "duplicate": !is_new}))?;
    } else {
        let outcome = if is_new { "appended" } else { "was there already, and stays as it was" };
        output::print(&format!("execution/{name}: event {} {outcome}", clean(&id)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn read_data(argument: &str) -> Result<Option<Value>, CliError> {
    let text = input::text_or_file(argument)?;
    json::parse(text.as_bytes()).map(|data| (!data.is_null()).then_some(data)).map_err(CliError::DataNotJson)
}
