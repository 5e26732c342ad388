//! `redrive wake`, `retry`, `rerun`, `suspend`, `resume` and `cancel`: each applies one action to many objects, at a steady pace.

use std::{collections::HashSet, process::ExitCode};

use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::{
    access::{ClusterFlags, OperatorFlags},
    error::CliError,
    listing::{ObjectName, SelectionFlags},
    output::{self, OutputFlags},
};
use crate::{
    actions::{self, ActionError, Applied, BulkAction, Retrier},
    view::ObjectSummary,
};

/// The arguments of a bulk command that can take a run from the history.
#[derive(clap::Args)]
#[group(skip)]
pub struct BulkArgsWithHistory {
    #[command(flatten)]
    bulk: BulkArgs,
    #[command(flatten)]
    operator: OperatorFlags,
}

/// The arguments that all the bulk commands share.
#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("which").args(["names", "all"]).args(SelectionFlags::IDS).required(true).multiple(true))]
pub struct BulkArgs {
    /// Each as NAME or KIND/NAME
    #[arg(value_name = "NAME", conflicts_with_all = ["all", "all_namespaces"], conflicts_with_all = SelectionFlags::IDS)]
    names: Vec<ObjectName>,
    /// Every object that this would change; --dry-run lists them
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    selection: SelectionFlags,
    /// Only print what would be changed
    #[arg(long)]
    dry_run: bool,
    /// Objects a second
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    access: ClusterFlags,
}

impl BulkArgs {
    /// Whether the action is, or still is, meant for this object.
    fn is_for(&self, action: BulkAction, summary: &ObjectSummary) -> bool {
        if self.names.is_empty() {
            self.selection.matches(summary) && action.selects(summary, self.selection.reason.is_some())
        } else {
            action.obstacle(summary).is_none()
        }
    }
}

pub async fn run(action: BulkAction, bulk: BulkArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    run_with_history(
        action,
        &Retrier::default(),
        BulkArgsWithHistory { bulk, operator: OperatorFlags::default() },
        outer,
    )
    .await
}

pub async fn run_with_history(
    action: BulkAction,
    retrier: &Retrier,
    args: BulkArgsWithHistory,
    outer: ClusterFlags,
) -> Result<ExitCode, CliError> {
    let BulkArgsWithHistory { bulk: mut args, operator } = args;
    let cluster = std::mem::take(&mut args.access).connect_with(outer, operator).await?;
    // List everything before changing anything. A paced command can outlast the list's continue token, and it must not
    // come across its own reruns and retries.
    let mut summaries = Vec::new();
    let mut failed = Vec::new();
    if args.names.is_empty() {
        args.selection
            .for_each(&cluster, action.kinds(), |summary| {
                summaries.extend(args.is_for(action, &summary).then_some(summary))
            })
            .await?;
    }
    for name in &args.names {
        let fetched = match action.starts_a_run() {
            true => name.fetch_or_find_deleted(&cluster).await.and_then(|found| found.summary()),
            false => name.fetch(&cluster).await.map_err(ActionError::from),
        };
        match fetched {
            Ok(summary) => summaries.push(summary),
            Err(error) => {
                output::error(&error);
                failed.push(json!({"namespace": cluster.namespace, "name": name.as_str(), "error": error.to_string()}));
            }
        }
    }
    if summaries.is_empty() && failed.is_empty() {
        output::note(&format!("Nothing that is selected can be {}.", action.past_tense()));
    }

    let bar = progress_bar(summaries.len());
    let mut changed = Vec::new();
    let mut warned = HashSet::new();
    let (args, cluster) = (&args, &cluster);
    let apply = |summary| async move {
        (summary, action.apply(cluster, retrier, summary, |summary| args.is_for(action, summary), args.dry_run).await)
    };
    let rate = Some(args.rate).filter(|_| !args.dry_run);
    let mut results = std::pin::pin!(actions::paced(summaries.iter().collect(), rate, apply));
    while let Some((ObjectSummary { kind, metadata, .. }, result)) = results.next().await {
        let place = if args.selection.all_namespaces { format!(" in {}", metadata.namespace) } else { String::new() };
        let name = format!("{}/{}{place}", kind.word(), metadata.name);
        let mut entry = json!({"kind": kind, "namespace": metadata.namespace, "name": metadata.name});
        bar.inc(1);
        match result {
            Ok(Applied { started, warnings }) => {
                let detail = started
                    .as_ref()
                    .map_or(if args.dry_run { " (dry run)" } else { "" }.to_owned(), |new| format!(" as {new}"));
                if !args.output.is_json() {
                    bar.suspend(|| output::print(&format!("{name} {}{detail}", action.past_tense())))?;
                }
                // A thousand runs of one template have the same warnings, so each is given once.
                for warning in warnings.iter().filter(|warning| warned.insert(warning.to_string())) {
                    bar.suspend(|| output::warn(warning));
                }
                started.into_iter().for_each(|new| entry["started"] = new.into());
                if !warnings.is_empty() {
                    entry["warnings"] = warnings.into();
                }
                changed.push(entry);
            }
            Err(error) => {
                bar.suspend(|| output::error(&format!("{name} was not {}: {error}", action.past_tense())));
                entry["error"] = error.to_string().into();
                failed.push(entry);
            }
        }
    }
    bar.finish_and_clear();
    if args.output.is_json() {
        output::print_json(&json!({"dryRun": args.dry_run, "changed": changed, "failed": failed}))?;
    } else if changed.len() + failed.len() > 1 && !args.dry_run {
        output::note(&format!("{} of {} {}", changed.len(), changed.len() + failed.len(), action.past_tense()));
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A progress bar, which is drawn only on a terminal.
fn progress_bar(count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left").expect("the template is valid");
    if count > 1 { ProgressBar::new(count as u64).with_style(style) } else { ProgressBar::hidden() }
}
