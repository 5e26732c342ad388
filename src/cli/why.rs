//! `redrive why`: shows what holds one object up, and what to type next.

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::Value;

use super::{access::ClusterFlags, error::CliError, listing::ObjectName, output};
use crate::view;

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
        (true, _) => view::explain_execution(&decode(object)?, &commands, now),
        (false, _) => view::explain_pack(&decode(object)?, &commands, now),
    };
    if output == WhyFormat::Json { output::print_json(&explanation) } else { output::print(&explanation.to_string()) }?;
    Ok(ExitCode::SUCCESS)
}

fn decode<T: serde::de::DeserializeOwned>(object: Value) -> Result<T, CliError> {
    Ok(serde_path_to_error::deserialize(object)?)
}
