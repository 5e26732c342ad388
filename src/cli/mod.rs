//! The command line: one file a subcommand, and beside them what they share.

pub(crate) mod access;
mod action;
mod bulk;
pub(crate) mod listing;
mod manifest;
mod operator;
pub(crate) mod output;
mod run;
mod send;
mod stuck;
mod validate;
mod watch;
mod why;

use std::{panic, process::ExitCode, thread};

use clap::{CommandFactory, Parser, Subcommand};

use self::{access::Access, action::Change, output::Error};
use crate::{api, connect, engine};

/// A Kubernetes operator for work that must finish, or else stop costing anything and say why
#[derive(Parser)]
#[command(name = "redrive", version)]
struct Cli {
    // As with kubectl, these may stand before the subcommand or after it.
    #[command(flatten)]
    access: Access,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List what is blocked or tombstoned, grouped by cause
    Stuck(stuck::Args),
    /// Show what holds up an Execution or a PackReconcile, and what to type
    Why(why::Args),
    /// Start an Execution from a file or a template
    Run(run::Args),
    /// Append an event to an Execution
    Send(send::Args),
    /// Have blocked or tombstoned work tried again now
    Wake(bulk::Args),
    /// Start a new Execution with the same params, and the template as it is now
    Rerun(bulk::Args),
    /// Start nothing new, and poll nothing
    Suspend(bulk::Args),
    /// Undo suspend
    Resume(bulk::Args),
    /// Stop an Execution's running steps, run its finally, and end it
    Cancel(bulk::Args),
    /// Check manifests, with no cluster
    Validate(validate::Args),
    /// Run the operator against the cluster that kubectl would use
    Operator(Box<crate::operator::Config>),
    /// Print the CustomResourceDefinitions as YAML
    Crds,
    /// Print a script that completes this command in a shell
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

/// Runs the `redrive` command with the arguments of this process.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    connect::tls::install_provider();
    let command = thread::Builder::new().stack_size(engine::STACK_BYTES).spawn(|| dispatch(cli));
    let result =
        command.map_err(Error::of).and_then(|thread| thread.join().unwrap_or_else(|it| panic::resume_unwind(it)));
    result.unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::FAILURE
    })
}

fn dispatch(Cli { access, command }: Cli) -> Result<ExitCode, Error> {
    match command {
        Command::Stuck(args) => block_on(stuck::run(args, access)),
        Command::Why(args) => block_on(why::run(args, access)),
        Command::Run(args) => block_on(run::run(args, access)),
        Command::Send(args) => block_on(send::run(args, access)),
        Command::Wake(args) => block_on(bulk::run(Change::Wake, args, access)),
        Command::Rerun(args) => block_on(bulk::run(Change::Rerun, args, access)),
        Command::Suspend(args) => block_on(bulk::run(Change::Suspend, args, access)),
        Command::Resume(args) => block_on(bulk::run(Change::Resume, args, access)),
        Command::Cancel(args) => block_on(bulk::run(Change::Cancel, args, access)),
        Command::Validate(args) => validate::run(&args),
        Command::Operator(_) if access != Access::default() => {
            Err(Error::of("the operator takes its flags after its name, and its cluster from KUBECONFIG"))
        }
        Command::Operator(config) => operator::run(*config).map(|()| ExitCode::SUCCESS).map_err(Error::of),
        Command::Crds => {
            for crd in api::crds() {
                output::print(&format!("---\n{}", serde_saphyr::to_string(&crd).map_err(Error::of)?))?;
            }
            Ok(ExitCode::SUCCESS)
        }
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "redrive", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
    }
}

fn block_on(command: impl Future<Output = Result<ExitCode, Error>>) -> Result<ExitCode, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::of)?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
