//! `redrive why`: what holds one object up, and what to type.

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    access::Access,
    listing::Name,
    output::{self, Error},
};
use crate::view;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// NAME, or KIND/NAME
    name: Name,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Mermaid,
}

pub async fn run(Args { name, output, access }: Args, outer: Access) -> Result<ExitCode, Error> {
    let session = access.connect(outer).await?;
    let (object, now): (Value, _) = (name.get(&session).await?, Timestamp::now());
    let explanation = match (object["kind"] == "Execution", output) {
        (true, Format::Mermaid) => {
            return output::print(&view::mermaid(&decode(object)?)).map(|()| ExitCode::SUCCESS);
        }
        (false, Format::Mermaid) => return Err(Error::of("a PackReconcile has no steps to draw")),
        (true, _) => view::execution(&decode(object)?, &session.access, now),
        (false, _) => view::pack(&decode(object)?, &session.access, now),
    };
    if output == Format::Json { output::print_json(&explanation) } else { output::print(&explanation.to_string()) }?;
    Ok(ExitCode::SUCCESS)
}

fn decode<T: serde::de::DeserializeOwned>(object: Value) -> Result<T, Error> {
    serde_path_to_error::deserialize(object)
        .map_err(|error| Error::of(format!("this version of redrive cannot read {error}")))
}
