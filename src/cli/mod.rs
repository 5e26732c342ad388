//! The command line: one file a subcommand.

mod crds;
mod operator;

use std::{error::Error, process::ExitCode};

use clap::Parser;

/// A Kubernetes operator for work that must finish, or else stop costing anything and say why
#[derive(Parser)]
#[command(name = "redrive", version)]
enum Command {
    /// Run the operator against the cluster that kubectl would use
    Operator(Box<crate::operator::Config>),
    /// Print the CustomResourceDefinitions as YAML
    Crds,
}

/// Runs the `redrive` command with the arguments of this process.
pub fn run() -> ExitCode {
    let result: Result<(), Box<dyn Error>> = match Command::parse() {
        Command::Operator(config) => operator::run(*config).map_err(Into::into),
        Command::Crds => crds::run(),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
