//! `redrive wake`, `rerun`, `suspend`, `resume` and `cancel`: one change to each of some objects, at a steady pace.

use std::{process::ExitCode, time::Duration};

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    access::{Access, Session},
    action::Change,
    listing::{Name, Row, Selection},
    output::{self, Error, Output},
};

const REQUESTS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("which").args(["names", "all", "selector", "reason", "step"]).required(true).multiple(true))]
pub struct Args {
    /// Each as NAME or KIND/NAME
    #[arg(value_name = "NAME", conflicts_with_all = ["all", "all_namespaces", "selector", "reason", "step"])]
    names: Vec<Name>,
    /// Every object that this would change; --dry-run lists them
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    selection: Selection,
    /// Only print what would be changed
    #[arg(long)]
    dry_run: bool,
    /// Objects a second
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

pub async fn run(change: Change, mut args: Args, outer: Access) -> Result<ExitCode, Error> {
    let session = std::mem::take(&mut args.access).connect(outer).await?;
    // All are listed before any is changed: a paced run outlasts a list's continuation, and must not meet its own reruns.
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    if args.names.is_empty() {
        args.selection.each(&session, change.kinds(), |row| rows.extend(change.selects(&row).then_some(row))).await?;
    }
    for name in &args.names {
        match name.get(&session).await {
            Ok(row) => rows.push(row),
            Err(error) => {
                output::error(&error);
                failed.push(json!({"namespace": session.namespace, "name": name.as_str(), "error": error.to_string()}));
            }
        }
    }
    if rows.is_empty() && failed.is_empty() {
        output::note(&format!("Nothing that is selected can be {}.", change.done()));
    }

    let (bar, mut changed) = (progress_bar(rows.len()), Vec::new());
    let mut results = std::pin::pin!(paced(change, &args, &session, &rows));
    while let Some((Row { kind, metadata, .. }, result)) = results.next().await {
        let place = if args.selection.all_namespaces { format!(" in {}", metadata.namespace) } else { String::new() };
        let name = format!("{}/{}{place}", kind.word(), metadata.name);
        let mut entry = json!({"kind": kind, "namespace": metadata.namespace, "name": metadata.name});
        bar.inc(1);
        match result {
            Ok(started) => {
                let detail = started
                    .as_ref()
                    .map_or(if args.dry_run { " (dry run)" } else { "" }.to_owned(), |new| format!(" as {new}"));
                if !args.output.is_json() {
                    bar.suspend(|| output::print(&format!("{name} {}{detail}", change.done())))?;
                }
                started.into_iter().for_each(|new| entry["started"] = new.into());
                changed.push(entry);
            }
            Err(error) => {
                bar.suspend(|| output::error(&format!("{name} was not {}: {error}", change.done())));
                entry["error"] = error.to_string().into();
                failed.push(entry);
            }
        }
    }
    bar.finish_and_clear();
    if change == Change::Rerun && !changed.is_empty() && rows.iter().any(|row| row.status.phase == "Tombstoned") {
        output::warn(&"a tombstoned Execution can still resume beside its rerun; cancel it if it must not");
    }
    if args.output.is_json() {
        output::print_json(&json!({"dryRun": args.dry_run, "changed": changed, "failed": failed}))?;
    } else if changed.len() + failed.len() > 1 && !args.dry_run {
        output::note(&format!("{} of {} {}", changed.len(), changed.len() + failed.len(), change.done()));
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn paced<'a>(
    change: Change,
    args: &'a Args,
    session: &'a Session,
    rows: &'a [Row],
) -> impl futures::Stream<Item = (&'a Row, Result<Option<String>, Error>)> + use<'a> {
    let (mut ticks, is_dry_run) = (interval(Duration::from_secs(1) / args.rate), args.dry_run);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let turns = stream::poll_fn(
        move |context| if is_dry_run { Some(()).into() } else { ticks.poll_tick(context).map(|_| Some(())) },
    );
    let is_wanted = move |row: &Row| {
        if args.names.is_empty() {
            args.selection.fits(row) && change.selects(row)
        } else {
            change.obstacle(row).is_none()
        }
    };
    let apply = move |(row, ())| async move {
        let result = match change.obstacle(row) {
            Some(obstacle) => Err(Error::of(obstacle)),
            None if is_dry_run => Ok(None),
            None => change.apply(session, row, is_wanted).await,
        };
        (row, result)
    };
    stream::iter(rows).zip(turns).map(apply).buffered(REQUESTS_AT_ONCE)
}

/// It draws only on a terminal.
fn progress_bar(count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left").expect("the template is valid");
    if count > 1 { ProgressBar::new(count as u64).with_style(style) } else { ProgressBar::hidden() }
}
