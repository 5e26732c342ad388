//! `redrive stuck`: lists what is blocked or tombstoned, and what has failed lately, grouped by cause.

use std::process::ExitCode;

use console::style;
use jiff::Timestamp;

use super::{
    access::ClusterFlags,
    error::CliError,
    listing::{SelectionFlags, Since},
    output::{self, OutputFlags},
};
use crate::{
    actions::ClusterClient,
    view::{self, GroupCure, StuckGroup, StuckGrouper, StuckReport, WorkKind, clean},
};

/// How many groups of stuck work are shown with an example and with commands. Every group of failures is.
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

pub async fn run(
    StuckArgs { selection, output, access }: StuckArgs,
    outer: ClusterFlags,
) -> Result<ExitCode, CliError> {
    let cluster = access.connect(outer).await?;
    let recent = selection.since.clone().unwrap_or_else(|| view::RECENT_FAILURES.parse().expect("it is a duration"));
    let mut grouper = StuckGrouper::new(recent.moment);
    // A selector may leave out the Execution that would stand for the same cause.
    let add = |summary: view::ObjectSummary| {
        if selection.is_narrowed() || summary.is_in_full_report() {
            grouper.add(&summary);
        }
    };
    selection.for_each(&cluster, WorkKind::ALL, add).await?;
    let report = grouper.finish();
    if output.is_json() {
        return output::print_json(&report).map(|()| ExitCode::SUCCESS);
    }
    if report.groups.is_empty() {
        let place =
            selection.namespace(&cluster).map_or("any namespace".to_owned(), |name| format!("the namespace {name}"));
        let which = if selection.is_narrowed() { " that is selected" } else { "" };
        output::note(&format!("Nothing{which} is stuck in {}.", clean(&place)));
    }
    let paragraphs = StuckText { selection: &selection, cluster: &cluster, recent: &recent }.paragraphs(&report);
    if !paragraphs.is_empty() {
        output::print(&paragraphs.join("\n\n"))?;
    }
    if report.older_failures > 0 {
        output::note(&format!(
            "Older failures that have not been retried: {}. --since shows them.",
            report.older_failures
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// Puts a report into words.
struct StuckText<'a> {
    selection: &'a SelectionFlags,
    cluster: &'a ClusterClient,
    recent: &'a Since,
}

impl StuckText<'_> {
    fn paragraphs(&self, StuckReport { groups, failures, .. }: &StuckReport) -> Vec<String> {
        let mut paragraphs = Vec::new();
        if !groups.is_empty() {
            paragraphs.push(self.table(groups, &[]));
        }
        for group in groups.iter().take(EXAMPLES) {
            let is_shared = groups.iter().filter(|other| other.reason == group.reason).count() > 1;
            let since = self.selection.since.as_ref();
            let command = group.cure().map(|cure| match cure {
                GroupCure::Retry => self.command("retry", group, true, since),
                GroupCure::Wake => self.command("wake", group, is_shared || self.selection.divides_reasons(), since),
            });
            paragraphs.push(self.example(group, command));
        }
        if !failures.is_empty() {
            let heading = format!("Failed {}, and not retried:", self.recent.in_words());
            paragraphs.push(format!("{}\n{}", style(heading).bold(), self.table(failures, &["TOMBSTONED", "KIND"])));
        }
        for group in failures {
            let command = group.cure().map(|_| self.command("retry", group, true, Some(self.recent)));
            paragraphs.push(self.example(group, command));
        }
        paragraphs
    }

    /// QUEUED, CAUSE and TEMPLATE are shown only if some group has one.
    fn table(&self, groups: &[StuckGroup], left_out: &[&str]) -> String {
        let now = Timestamp::now();
        let example = |group: &StuckGroup| {
            let example = &group.objects[0];
            let place =
                if self.selection.all_namespaces { format!(" -n {}", example.namespace) } else { String::new() };
            example.name.clone() + &place
        };
        let column = |cell: &dyn Fn(&StuckGroup) -> String| Vec::from_iter(groups.iter().map(cell));
        let mut columns = vec![
            ("COUNT", column(&|group| group.count.to_string())),
            ("TOMBSTONED", column(&|group| group.tombstoned.to_string())),
            ("QUEUED", column(&|group| group.queued.map(|count| count.to_string()).unwrap_or_default())),
            ("KIND", column(&|group| format!("{:?}", group.kind))),
            ("REASON", column(&|group| group.reason.clone())),
            ("CAUSE", column(&|group| group.cause.clone())),
            ("TEMPLATE", column(&|group| group.template.clone())),
            ("STEP", column(&|group| group.step.clone())),
            ("OLDEST", column(&|group| group.oldest_since.map(|since| view::elapsed(since, now)).unwrap_or_default())),
            ("EXAMPLE", column(&example)),
        ];
        columns.retain(|(title, cells)| {
            let is_unused = matches!(*title, "QUEUED" | "CAUSE" | "TEMPLATE") && cells.iter().all(String::is_empty);
            !is_unused && !left_out.contains(title)
        });
        let row = |at: usize| Vec::from_iter(columns.iter().map(|(_, cells)| cells[at].clone()));
        output::table(&Vec::from_iter(columns.iter().map(|(title, _)| *title)), (0..groups.len()).map(row))
    }

    /// A group's commonest message, and its commands.
    fn example(&self, group: &StuckGroup, cure: Option<String>) -> String {
        let StuckGroup { kind, reason, count, message, message_count, objects, .. } = group;
        let name = format!("{}/{}", kind.word(), objects[0].name);
        let share =
            if message_count < count { format!(" ({message_count} of {count} say this)") } else { String::new() };
        let look = self.cluster.commands.redrive(&["why", &name], Some(&objects[0].namespace));
        let cure = cure.map(|command| format!("\n  once mended: {command}")).unwrap_or_default();
        format!("{}{share}: {}\n  look:        {look}{cure}", style(clean(reason)).bold(), clean(message))
    }

    /// A bulk command for all that have the group's reason, or if `is_exact`, for the group alone.
    fn command(&self, verb: &str, group: &StuckGroup, is_exact: bool, since: Option<&Since>) -> String {
        let mut words = vec![verb, "--reason", &group.reason];
        if is_exact {
            if !group.cause.is_empty() {
                words.extend(["--cause", &group.cause]);
            }
            match group.template.as_str() {
                "" => words.push("--no-template"),
                template => words.extend(["--template", template]),
            }
            words.extend(["--step", &group.step]);
        }
        words.extend(self.selection.selector.iter().flat_map(|labels| ["-l", labels]));
        words.extend(since.iter().flat_map(|since| ["--since", &since.text]));
        self.cluster.commands.redrive(&words, self.selection.namespace(self.cluster))
    }
}
