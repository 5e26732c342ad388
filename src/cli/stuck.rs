//! `redrive stuck`: what is blocked or tombstoned, grouped by cause.

use std::{cmp::Reverse, collections::BTreeMap, process::ExitCode};

use console::style;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    access::{Access, Session},
    listing::{Kind, Row, Selection},
    output::{self, Error, Output, clean},
};

/// How many causes are shown with an example and with commands.
const EXAMPLES: usize = 3;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    kind: Kind,
    reason: String,
    step: String,
    count: usize,
    tombstoned: usize,
    /// When the one that has been longest in its phase was blocked or tombstoned.
    oldest_since: Option<Timestamp>,
    /// That of the first object.
    message: String,
    objects: Vec<Object>,
}

#[derive(Serialize)]
struct Object {
    namespace: String,
    name: String,
}

pub async fn run(args: Args, outer: Access) -> Result<ExitCode, Error> {
    let (session, mut groups) = (args.access.connect(outer).await?, BTreeMap::new());
    args.selection.each(&session, Kind::BOTH, |row| add(&mut groups, row)).await?;
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    if args.output.is_json() {
        output::print_json(&serde_json::json!({"groups": groups}))?;
    } else if groups.is_empty() {
        let place = args
            .selection
            .namespace(&session)
            .map_or("any namespace".to_owned(), |name| format!("the namespace {name}"));
        output::note(&format!("Nothing is stuck in {}.", clean(&place)));
    } else {
        output::print(&describe(&groups, &args.selection, &session))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn add(groups: &mut BTreeMap<(Kind, String, String), Group>, row: Row) {
    if !row.is_stuck() {
        return;
    }
    let Row { kind, metadata, status, .. } = row;
    let (reason, step, message) = (status.reason, status.step, status.message);
    let key = (kind, reason.clone(), step.clone());
    let group = groups.entry(key).or_insert(Group { kind, reason, step, message, ..Group::default() });
    group.count += 1;
    group.tombstoned += usize::from(status.tombstoned_at.is_some());
    group.oldest_since = group.oldest_since.into_iter().chain(status.tombstoned_at.or(status.budget.since())).min();
    group.objects.push(Object { namespace: metadata.namespace, name: metadata.name });
}

fn describe(groups: &[Group], selection: &Selection, session: &Session) -> String {
    let now = Timestamp::now();
    let row = |group: &Group| {
        let (Group { kind, reason, step, count, tombstoned, .. }, example) = (group, &group.objects[0]);
        let oldest = group.oldest_since.map(|since| output::span(since, now)).unwrap_or_default();
        let namespace = if selection.all_namespaces { format!("{}/", example.namespace) } else { String::new() };
        let (count, tombstoned, example) = (count.to_string(), tombstoned.to_string(), namespace + &example.name);
        vec![count, tombstoned, format!("{kind:?}"), reason.clone(), step.clone(), oldest, example]
    };
    let mut text =
        output::table(&["COUNT", "TOMBSTONED", "KIND", "REASON", "STEP", "OLDEST", "EXAMPLE"], groups.iter().map(row));
    for Group { kind, reason, message, objects, .. } in groups.iter().take(EXAMPLES) {
        let (name, access) = (format!("{}/{}", kind.word(), objects[0].name), &session.access);
        text += &format!("\n\n{}: {}", style(clean(reason)).bold(), clean(message));
        text += &format!("\n  look:        {}", access.own_command(&["why", &name], Some(&objects[0].namespace)));
        if super::explain::waking_helps(reason) {
            let labels = selection.selector.iter().flat_map(|labels| ["-l", labels]);
            let words: Vec<_> = ["wake", "--reason", reason].into_iter().chain(labels).collect();
            text += &format!("\n  once mended: {}", access.own_command(&words, selection.namespace(session)));
        }
    }
    text
}
