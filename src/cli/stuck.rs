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
    /// The commonest, which the first object has.
    message: String,
    /// How many objects have that message.
    message_count: usize,
    objects: Vec<Object>,
}

#[derive(Serialize)]
struct Object {
    namespace: String,
    name: String,
    #[serde(skip)]
    message: String,
}

impl Group {
    fn lead_with_commonest_message(&mut self) {
        let mut counts = BTreeMap::<_, (usize, Reverse<usize>)>::new();
        for (at, object) in self.objects.iter().enumerate() {
            counts.entry(&object.message).or_insert((0, Reverse(at))).0 += 1;
        }
        let Some((count, Reverse(first))) = counts.into_values().max() else { return };
        self.objects[..=first].rotate_right(1);
        (self.message, self.message_count) = (self.objects[0].message.clone(), count);
    }
}

pub async fn run(args: Args, outer: Access) -> Result<ExitCode, Error> {
    let (session, mut groups) = (args.access.connect(outer).await?, BTreeMap::new());
    args.selection.each(&session, Kind::BOTH, |row| add(&mut groups, row)).await?;
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(Group::lead_with_commonest_message);
    groups.sort_by_key(|group| Reverse(group.count));
    if args.output.is_json() {
        output::print_json(&serde_json::json!({"groups": groups}))?;
    } else if groups.is_empty() {
        let place = args
            .selection
            .namespace(&session)
            .map_or("any namespace".to_owned(), |name| format!("the namespace {name}"));
        let which = if args.selection.is_narrowed() { " that is selected" } else { "" };
        output::note(&format!("Nothing{which} is stuck in {}.", clean(&place)));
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
    let group = groups.entry(key).or_insert(Group { kind, reason, step, ..Group::default() });
    group.count += 1;
    group.tombstoned += usize::from(status.tombstoned_at.is_some());
    group.oldest_since = group.oldest_since.into_iter().chain(status.tombstoned_at.or(status.budget.since())).min();
    group.objects.push(Object { namespace: metadata.namespace, name: metadata.name, message });
}

fn describe(groups: &[Group], selection: &Selection, session: &Session) -> String {
    let now = Timestamp::now();
    let row = |group: &Group| {
        let (Group { kind, reason, step, count, tombstoned, .. }, example) = (group, &group.objects[0]);
        let oldest = group.oldest_since.map(|since| output::span(since, now)).unwrap_or_default();
        let place = if selection.all_namespaces { format!(" -n {}", example.namespace) } else { String::new() };
        let (count, tombstoned, example) = (count.to_string(), tombstoned.to_string(), example.name.clone() + &place);
        vec![count, tombstoned, format!("{kind:?}"), reason.clone(), step.clone(), oldest, example]
    };
    let mut text =
        output::table(&["COUNT", "TOMBSTONED", "KIND", "REASON", "STEP", "OLDEST", "EXAMPLE"], groups.iter().map(row));
    for Group { kind, reason, step, count, message, message_count, objects, .. } in groups.iter().take(EXAMPLES) {
        let (name, access) = (format!("{}/{}", kind.word(), objects[0].name), &session.access);
        let share =
            if message_count < count { format!(" ({message_count} of {count} say this)") } else { String::new() };
        text += &format!("\n\n{}{share}: {}", style(clean(reason)).bold(), clean(message));
        text += &format!("\n  look:        {}", access.own_command(&["why", &name], Some(&objects[0].namespace)));
        if crate::view::waking_helps(reason) {
            let labels = selection.selector.iter().flat_map(|labels| ["-l", labels]);
            let is_shared = selection.step.is_some() || groups.iter().filter(|it| it.reason == *reason).count() > 1;
            let step = (is_shared && !step.is_empty()).then_some(["--step", step]).into_iter().flatten();
            let words: Vec<_> = ["wake", "--reason", reason].into_iter().chain(step).chain(labels).collect();
            text += &format!("\n  once mended: {}", access.own_command(&words, selection.namespace(session)));
        }
    }
    text
}
