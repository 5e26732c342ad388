//! `redrive wake`, `rerun`, `suspend`, `resume` and `cancel`: one change to each of some objects, at a steady pace.

use std::{process::ExitCode, time::Duration};

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    access::{Access, Session},
    listing::{Kind, Name, Row, Selection},
    output::{self, Error, Output},
};
use crate::api::{Execution, ExecutionSpec, REQUESTED_AT, marks};

const REQUESTS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Each as NAME or KIND/NAME
    #[arg(
        value_name = "NAME",
        conflicts_with_all = ["all", "all_namespaces", "selector", "reason"],
        required_unless_present_any = ["all", "selector", "reason"],
    )]
    names: Vec<Name>,
    /// Every object that this applies to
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

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Wake,
    Rerun,
    Suspend,
    Resume,
    Cancel,
}

impl Change {
    fn kinds(self) -> &'static [Kind] {
        if matches!(self, Self::Rerun | Self::Cancel) { &[Kind::Execution] } else { Kind::BOTH }
    }

    fn done(self) -> &'static str {
        match self {
            Self::Wake => "woken",
            Self::Rerun => "rerun",
            Self::Suspend => "suspended",
            Self::Resume => "resumed",
            Self::Cancel => "cancelled",
        }
    }

    fn obstacle(self, row: &Row) -> Option<&'static str> {
        let has_ended = row.status.finished_at.is_some();
        match self {
            _ if !self.kinds().contains(&row.kind) => Some("this is for Executions only"),
            Self::Rerun => {
                (!has_ended && row.status.phase != "Tombstoned").then_some("it is under way; cancel it first")
            }
            _ if has_ended => Some("it has ended; rerun starts it anew"),
            Self::Wake if row.spec.suspend => Some("it is suspended; resume it"),
            _ => None,
        }
    }

    /// A selector leaves out what the change would do nothing for.
    fn selects(self, row: &Row) -> bool {
        let is_wanted = match self {
            Self::Wake => row.is_stuck(),
            Self::Suspend => !row.spec.suspend,
            Self::Resume => row.spec.suspend,
            Self::Rerun | Self::Cancel => true,
        };
        is_wanted && self.obstacle(row).is_none()
    }

    /// Gives the name of the Execution that it has started, if any.
    async fn apply(self, session: &Session, Row { kind, metadata, .. }: &Row) -> kube::Result<Option<String>> {
        let field_manager = Some("redrive-cli".to_owned());
        let mut patch = match self {
            Self::Wake => json!({"metadata": {"annotations": {REQUESTED_AT: Timestamp::now()}}}),
            Self::Suspend | Self::Resume => json!({"spec": {"suspend": self == Self::Suspend}}),
            Self::Cancel => json!({"spec": {"cancel": true}}),
            Self::Rerun => {
                let api = Api::<Execution>::namespaced(session.client.clone(), &metadata.namespace);
                let again = rerun_of(api.get(&metadata.name).await?);
                return Ok(api.create(&PostParams { field_manager, dry_run: false }, &again).await?.metadata.name);
            }
        };
        // Not a later object of the same name.
        patch["metadata"]["uid"] = metadata.uid.as_str().into();
        let (params, patch) = (PatchParams { field_manager, ..PatchParams::default() }, Patch::Merge(patch));
        let request = kind.request(Some(&metadata.namespace)).patch_metadata(&metadata.name, &params, &patch);
        session.client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?).await.map(|_| None)
    }
}

/// It keeps its scheduled time, but no schedule or trigger counts it as its own.
fn rerun_of(earlier: Execution) -> Execution {
    let mut again =
        Execution::new("", ExecutionSpec { events: Vec::new(), suspend: false, cancel: false, ..earlier.spec.clone() });
    let first = earlier.annotations().get(marks::RERUN_OF).cloned().unwrap_or_else(|| earlier.name_any());
    (again.metadata.name, again.metadata.generate_name) = (None, Some(super::run::prefix(&first)));
    *again.labels_mut() = earlier.labels().clone();
    again.labels_mut().retain(|label, _| ![marks::SCHEDULE, marks::TRIGGER].contains(&label.as_str()));
    let scheduled_at = earlier.annotations().get_key_value(marks::SCHEDULED_AT);
    again.annotations_mut().extend(scheduled_at.map(|(name, at)| (name.clone(), at.clone())));
    again.annotations_mut().insert(marks::RERUN_OF.to_owned(), first);
    again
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
                failed.push(json!({"error": error.to_string()}));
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
    if args.output.is_json() {
        output::print_json(&json!({"dryRun": args.dry_run, "changed": changed, "failed": failed}))?;
    } else if changed.len() + failed.len() > 1 && !args.dry_run {
        output::note(&format!("{} of {} {}", changed.len(), changed.len() + failed.len(), change.done()));
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn paced<'a>(
    change: Change,
    args: &Args,
    session: &'a Session,
    rows: &'a [Row],
) -> impl futures::Stream<Item = (&'a Row, Result<Option<String>, Error>)> + use<'a> {
    let (mut ticks, is_dry_run) = (interval(Duration::from_secs(1) / args.rate), args.dry_run);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let turns = stream::poll_fn(
        move |context| if is_dry_run { Some(()).into() } else { ticks.poll_tick(context).map(|_| Some(())) },
    );
    let apply = move |(row, ())| async move {
        let result = match change.obstacle(row) {
            Some(obstacle) => Err(Error::of(obstacle)),
            None if is_dry_run => Ok(None),
            None => change.apply(session, row).await.map_err(|error| session.explain(error)),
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
