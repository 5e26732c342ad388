//! `redrive why`: shows what holds one object up, and what to type next.

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    access::{ClusterFlags, OperatorFlags},
    error::CliError,
    listing::{ObjectName, SelectionFlags},
    output,
};
use crate::{
    actions::{self, ActionError, ClusterClient, FoundRun},
    view::{self, ObjectSummary, WorkKind},
};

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
    #[command(flatten)]
    operator: OperatorFlags,
}

/// The output formats of `redrive why`, which can also draw the graph.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum WhyFormat {
    Text,
    Json,
    Mermaid,
}

pub async fn run(
    WhyArgs { name, output, access, operator }: WhyArgs,
    outer: ClusterFlags,
) -> Result<ExitCode, CliError> {
    let cluster = access.connect_with(outer, operator).await?;
    let FoundRun { object, is_deleted } = name.fetch_or_find_deleted(&cluster).await?;
    let commands = cluster.commands.clone();
    let now = Timestamp::now();
    let explanation = match (object["kind"] == "Execution", output) {
        (true, WhyFormat::Mermaid) => {
            return output::print(&view::mermaid(&decode(object)?)).map(|()| ExitCode::SUCCESS);
        }
        (false, WhyFormat::Mermaid) => return Err(CliError::NoStepsToDraw),
        (true, _) => {
            let execution = decode(object)?;
            let explanation = view::explain_execution(&execution, &commands, now).deleted(is_deleted);
            match actions::find_cause(&cluster, &execution, |key| holder_of(&cluster, key)).await {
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

async fn holder_of(cluster: &ClusterClient, key: String) -> Option<String> {
    let mut holder = None;
    let visit = |other: ObjectSummary| {
        if other.held_key() == Some(&key) {
            holder.get_or_insert(other.metadata.name);
        }
    };
    SelectionFlags::default().for_each(cluster, &[WorkKind::Execution], visit).await.ok()?;
    holder
}

fn decode<T: serde::de::DeserializeOwned>(object: Value) -> Result<T, ActionError> {
    Ok(serde_path_to_error::deserialize(object)?)
}
