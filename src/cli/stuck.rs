//! `redrive stuck`: lists what is blocked or tombstoned, grouped by cause.

use std::process::ExitCode;

use console::style;
use jiff::Timestamp;

use super::{
    access::{ClusterClient, ClusterFlags},
    error::CliError,
    listing::SelectionFlags,
    output::{self, OutputFlags},
};
use crate::view::{self, StuckGroup, StuckGrouper, WorkKind, clean};

/// How many causes are shown with an example and with commands.
const EXAMPLES: usize = 3;

/// The arguments of `redrive stuck`.
#[derive(clap::Args)]
#[group(skip)]
pub struct StuckArgs {
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    access: ClusterFlags,
}

pub async fn run(args: StuckArgs, outer: ClusterFlags) -> Result<ExitCode, CliError> {
    let cluster = args.access.connect(outer).await?;
    let mut grouper = StuckGrouper::default();
    args.selection.for_each(&cluster, WorkKind::BOTH, |summary| grouper.add(summary)).await?;
    let groups = grouper.finish();
    if args.output.is_json() {
        output::print_json(&serde_json::json!({"groups": groups}))?;
    } else if groups.is_empty() {
        let place = args
            .selection
            .namespace(&cluster)
            .map_or("any namespace".to_owned(), |name| format!("the namespace {name}"));
        let which = if args.selection.is_narrowed() { " that is selected" } else { "" };
        output::note(&format!("Nothing{which} is stuck in {}.", clean(&place)));
    } else {
        output::print(&describe(&groups, &args.selection, &cluster))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The table of all groups, followed by a message and commands for the largest ones.
fn describe(groups: &[StuckGroup], selection: &SelectionFlags, cluster: &ClusterClient) -> String {
    let now = Timestamp::now();
    let commands = cluster.flags.commands();
    let row = |group: &StuckGroup| {
        let StuckGroup { kind, reason, step, count, tombstoned, .. } = group;
        let example = &group.objects[0];
        let oldest = group.oldest_since.map(|since| view::elapsed(since, now)).unwrap_or_default();
        let place = if selection.all_namespaces { format!(" -n {}", example.namespace) } else { String::new() };
        let example = example.name.clone() + &place;
        vec![
            count.to_string(),
            tombstoned.to_string(),
            format!("{kind:?}"),
            reason.clone(),
            step.clone(),
            oldest,
            example,
        ]
    };
    let mut text =
        output::table(&["COUNT", "TOMBSTONED", "KIND", "REASON", "STEP", "OLDEST", "EXAMPLE"], groups.iter().map(row));
    for StuckGroup { kind, reason, step, count, message, message_count, objects, .. } in groups.iter().take(EXAMPLES) {
        let name = format!("{}/{}", kind.word(), objects[0].name);
        let share =
            if message_count < count { format!(" ({message_count} of {count} say this)") } else { String::new() };
        text += &format!("\n\n{}{share}: {}", style(clean(reason)).bold(), clean(message));
        text += &format!("\n  look:        {}", commands.redrive(&["why", &name], Some(&objects[0].namespace)));
        if view::waking_helps(reason) {
            let labels = selection.selector.iter().flat_map(|labels| ["-l", labels]);
            let is_shared = selection.step.is_some() || groups.iter().filter(|it| it.reason == *reason).count() > 1;
            let step = (is_shared && !step.is_empty()).then_some(["--step", step]).into_iter().flatten();
            let words: Vec<_> = ["wake", "--reason", reason].into_iter().chain(step).chain(labels).collect();
            text += &format!("\n  once mended: {}", commands.redrive(&words, selection.namespace(cluster)));
        }
    }
    text
}
