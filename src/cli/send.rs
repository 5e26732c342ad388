//! `redrive send`: appends an event to an Execution. It writes to the API server directly, so it needs no operator.

use std::process::ExitCode;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::PostParams};
use serde_json::{Value, json};

use super::{
    access::ClusterFlags,
    error::CliError,
    input,
    listing::ObjectName,
    output::{self, OutputFlags},
};
use crate::{
    api::{Event, Execution},
    engine::json,
    runtime::{self, AppendError, Appended, CheckedEvent},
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
    let id = id
        .map_or_else(|| getrandom::u64().map(|random| format!("sent-{random:016x}")), Ok)
        .map_err(CliError::Random)?;
    let data = data.as_deref().map(read_data).transpose()?.flatten();
    let event = CheckedEvent::new(Event { id, type_, prev, data, ..Event::default() }).map_err(CliError::Append)?;
    let cluster = access.connect(outer).await?;
    let by = own_name(cluster.api::<Execution>().into_client()).await.map_err(|error| cluster.explain(error))?;
    let event = event.sent_by(by);
    let Appended { id, is_new, .. } =
        runtime::append(&cluster.api(), &name, None, &event).await.map_err(|error| match error {
            AppendError::Request(error) => cluster.explain(error).into(),
            other => CliError::Append(other),
        })?;
    if output.is_json() {
        output::print_json(&json!({"id": id, "duplicate": !is_new}))?;
    } else {
        let outcome = if is_new { "appended" } else { "was there already, and stays as it was" };
        output::print(&format!("execution/{name}: event {} {outcome}", clean(&id)))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Who the API server takes this user for. Every user may ask that, unless the cluster has been set up otherwise.
async fn own_name(client: Client) -> kube::Result<Option<String>> {
    match Api::all(client).create(&PostParams::default(), &SelfSubjectReview::default()).await {
        Ok(review) => Ok(review.status.and_then(|status| status.user_info?.username)),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
            output::warn(&"the cluster does not say who you are, so the event has no `by`");
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn read_data(argument: &str) -> Result<Option<Value>, CliError> {
    let text = input::text_or_file(argument)?;
    json::parse(text.as_bytes()).map(|data| (!data.is_null()).then_some(data)).map_err(CliError::DataNotJson)
}
