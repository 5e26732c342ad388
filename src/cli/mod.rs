//! The `redrive` command. Each subcommand has a file of its own, and beside them are the parts that they share:
//! connecting to the cluster, finding objects, reading files and printing.

mod access;
mod bulk;
mod error;
mod history;
mod input;
mod listing;
mod logs;
pub(crate) mod manifest;
mod operator;
mod output;
mod reload;
mod retry;
mod run;
mod send;
mod skip;
mod stuck;
mod test;
mod throttling;
mod ui;
mod validate;
mod watch;
mod why;

use std::{panic, process::ExitCode, thread};

use clap::{CommandFactory, Parser, Subcommand};

use self::{access::ClusterFlags, error::CliError};
use crate::{
    actions::{BulkAction, Retrier},
    api, connect, engine,
};

/// A Kubernetes operator for work that must finish, or else stop costing anything and say why
#[derive(Parser)]
#[command(name = "redrive", version)]
pub(crate) struct Cli {
    // As with kubectl, these may stand before the subcommand or after it.
    #[command(flatten)]
    access: ClusterFlags,
    #[command(subcommand)]
    command: Command,
}

/// The subcommands.
#[derive(Subcommand)]
enum Command {
    /// List what is blocked, is tombstoned or has failed lately, grouped by cause
    Stuck(stuck::StuckArgs),
    /// Show what holds up an Execution, a PackReconcile or a Webhook, and what to type
    Why(why::WhyArgs),
    /// Search the runs that have ended, also those that have been deleted
    History(history::HistoryArgs),
    /// Serve the web console
    Ui(ui::UiArgs),
    /// Print the logs of an Execution's Jobs
    Logs(logs::LogsArgs),
    /// Start an Execution from a file or a template
    Run(run::RunArgs),
    /// Append an event to an Execution
    Send(send::SendArgs),
    /// Have blocked or tombstoned work tried again now
    Wake(bulk::BulkArgs),
    /// Go on from the step that failed, in a new Execution that keeps what has succeeded
    Retry(retry::RetryArgs),
    /// Count a step as succeeded without running it, so that its Execution goes on
    Skip(skip::SkipArgs),
    /// Repeat every step, in a new Execution with the same params and the template as it is now
    Rerun(bulk::BulkArgsWithHistory),
    /// Have a PackReconcile's trigger load packs again
    Reload(reload::ReloadArgs),
    /// Start nothing new, and poll nothing
    Suspend(bulk::BulkArgs),
    /// Undo suspend
    Resume(bulk::BulkArgs),
    /// Stop an Execution's running steps, run its undos and its finally, and end it
    Cancel(bulk::BulkArgs),
    /// Check manifests, with no cluster
    Validate(validate::ValidateArgs),
    /// Run workflows against scripted results on a simulated clock, with no cluster
    Test(test::TestArgs),
    /// Run the operator against the cluster that kubectl would use
    Operator(Box<crate::operator::OperatorConfig>),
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
        command.map_err(CliError::from).and_then(|thread| thread.join().unwrap_or_else(|it| panic::resume_unwind(it)));
    result.unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::FAILURE
    })
}

fn dispatch(Cli { access, command }: Cli) -> Result<ExitCode, CliError> {
    match command {
        Command::Stuck(args) => block_on(stuck::run(args, access)),
        Command::Why(args) => block_on(why::run(args, access)),
        Command::History(args) => block_on(history::run(args, access)),
        Command::Ui(args) => ui::run(args, access),
        Command::Logs(args) => block_on(logs::run(args, access)),
        Command::Run(args) => block_on(run::run(args, access)),
        Command::Send(args) => block_on(send::run(args, access)),
        Command::Wake(args) => block_on(bulk::run(BulkAction::Wake, args, access)),
        Command::Retry(args) => block_on(retry::run(args, access)),
        Command::Skip(args) => block_on(skip::run(args, access)),
        Command::Rerun(args) => block_on(bulk::run_with_history(BulkAction::Rerun, &Retrier::default(), args, access)),
        Command::Reload(args) => block_on(reload::run(args, access)),
        Command::Suspend(args) => block_on(bulk::run(BulkAction::Suspend, args, access)),
        Command::Resume(args) => block_on(bulk::run(BulkAction::Resume, args, access)),
        Command::Cancel(args) => block_on(bulk::run(BulkAction::Cancel, args, access)),
        Command::Validate(args) => validate::run(&args),
        Command::Test(args) => test::run(&args),
        Command::Operator(_) if access != ClusterFlags::default() => Err(CliError::ClusterFlagsForOperator),
        Command::Operator(config) => {
            operator::run(*config).map(|()| ExitCode::SUCCESS).map_err(|error| CliError::Operator(error.into()))
        }
        Command::Crds => {
            for crd in api::crds() {
                output::print(&format!("---\n{}", serde_saphyr::to_string(&crd)?))?;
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

fn block_on(command: impl Future<Output = Result<ExitCode, CliError>>) -> Result<ExitCode, CliError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
