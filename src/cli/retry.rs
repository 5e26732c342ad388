//! `redrive retry`: starts an Execution that goes on from where another one stopped.

use std::process::ExitCode;

use super::{
    access::ClusterFlags,
    bulk::{self, BulkArgsWithHistory},
    error::CliError,
};
use crate::actions::{BulkAction, Retrier, RetryChanges};

/// The arguments of `redrive retry`.
#[derive(clap::Args)]
#[group(skip)]
pub struct RetryArgs {
    /// Correct a param: NAME=TEXT, or NAME:=JSON; repeatable
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Count this step or item as succeeded, without running it; repeatable
    #[arg(long, value_name = "STEP")]
    skip: Vec<String>,
    /// Run this step again although it has succeeded, with all that need it; repeatable
    #[arg(long, value_name = "STEP")]
    from: Vec<String>,
    #[command(flatten)]
    bulk: BulkArgsWithHistory,
}

pub async fn run(RetryArgs { params, skip, from, bulk }: RetryArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let retrier = Retrier::new(RetryChanges { params, skip, from })?;
    bulk::run_with_history(BulkAction::Retry, &retrier, bulk, outer).await
}
