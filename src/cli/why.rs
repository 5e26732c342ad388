//! `redrive why`: shows what holds one object up, and what to type next.

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    access::{ClusterClient, ClusterFlags},
    error::CliError,
    listing::{self, ObjectName, SelectionFlags},
    output,
};
use crate::{
    api::Execution,
    view::{self, ObjectSummary, WorkKind},
};

/// More than the deepest tree has levels, with room for retries on the way. Keys can lead in a circle.
const MAX_HOPS: usize = 32;

/// The arguments of `redrive why`.
#[derive(clap::Args)]
#[group(skip)]
pub struct WhyArgs {
    /// NAME, or KIND/NAME
    name: ObjectName,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: WhyFormat,
    #[command(flatten)]
    access: ClusterFlags,
}

/// The output formats of `redrive why`, which can also draw the graph.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum WhyFormat {
    Text,
    Json,
    Mermaid,
}

pub async fn run(WhyArgs { name, output, access }: WhyArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let cluster = access.connect(outer).await?;
    let object: Value = name.fetch(&cluster).await?;
    let commands = cluster.flags.commands();
    let now = Timestamp::now();
    let explanation = match (object["kind"] == "Execution", output) {
        (true, WhyFormat::Mermaid) => {
            return output::print(&view::mermaid(&decode(object)?)).map(|()| ExitCode::SUCCESS);
        }
        (false, WhyFormat::Mermaid) => return Err(CliError::NoStepsToDraw),
        (true, _) => {
            let execution = decode(object)?;
            let explanation = view::explain_execution(&execution, &commands, now);
            match find_cause(&cluster, &execution).await {
                Some(cause) => explanation.caused_by(&cause, &commands, now),
                None => explanation,
            }
        }
        (false, _) if object["kind"] == "Webhook" => view::explain_webhook(&decode(object)?, &commands, now),
        (false, _) => view::explain_pack(&decode(object)?, &commands, now),
    };
    if output == WhyFormat::Json { output::print_json(&explanation) } else { output::print(&explanation.to_string()) }?;
    Ok(ExitCode::SUCCESS)
}

/// Follows children, their retries and the holders of concurrency keys to the Execution in which the real cause is. It
/// stops at one that it cannot read, since the first Execution's own message still says much.
async fn find_cause(cluster: &ClusterClient, execution: &Execution) -> Option<Execution> {
    let mut cause: Option<Execution> = None;
    for _ in 0..MAX_HOPS {
        let last = cause.as_ref().unwrap_or(execution);
        let name = match cause.as_ref().and_then(Execution::successor).or(last.child_at_fault()) {
            Some(name) => Some(name.to_owned()),
            None => holder_of_key(cluster, last).await,
        };
        let Some(name) = name else { break };
        let Ok(next) = listing::get(cluster, WorkKind::Execution, &cluster.namespace, &name).await else { break };
        cause = Some(next);
    }
    cause
}

/// A message names the Execution that was ahead when this one joined the queue, which may have ended since.
async fn holder_of_key(cluster: &ClusterClient, execution: &Execution) -> Option<String> {
    let key = &execution.concurrency_status().filter(|status| !status.acquired && !execution.has_ended())?.key;
    let mut holder = None;
    let visit = |other: ObjectSummary| {
        if other.key(true) == Some(key) {
            holder.get_or_insert(other.metadata.name);
        }
    };
    SelectionFlags::default().for_each(cluster, &[WorkKind::Execution], visit).await.ok()?;
    holder
}

fn decode<T: serde::de::DeserializeOwned>(object: Value) -> Result<T, CliError> {
    Ok(serde_path_to_error::deserialize(object)?)
}
