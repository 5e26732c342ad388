//! Groups stuck and failed objects by their cause, so that a thousand objects with one problem are reported once.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use serde::Serialize;

use super::{Cure, ObjectSummary, WorkKind};
use crate::api::Duration;

/// How far back failures are shown, unless the user says otherwise.
pub const RECENT_FAILURES: &str = "24h";

/// The time since which a failure needs attention.
pub fn recent_failures(now: Timestamp) -> Timestamp {
    let recent: Duration = RECENT_FAILURES.parse().expect("it is a duration");
    now - std::time::Duration::from(recent)
}

/// The groups by kind, reason, cause, template and step.
type Groups = BTreeMap<(WorkKind, [String; 4]), StuckGroup>;

/// Collects objects one at a time, as the pages of a list arrive, and sorts the stuck and the failed ones into groups.
pub struct StuckGrouper {
    failed_since: Timestamp,
    stuck: Groups,
    failed: Groups,
    older_failures: usize,
    /// By namespace and concurrency key, how many Executions wait for it.
    queued: BTreeMap<(String, String), usize>,
}

/// All that needs attention, with the largest groups first. Its fields are those of `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckReport {
    /// What is blocked or tombstoned.
    pub groups: Vec<StuckGroup>,
    /// The recent failures that have been neither retried nor rerun.
    pub failures: Vec<StuckGroup>,
    /// How many such failures are not recent.
    pub older_failures: usize,
}

/// The objects of one kind and template that are stuck, or have failed, at the same step for the same reason and cause.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckGroup {
    pub kind: WorkKind,
    pub reason: String,
    pub cause: String,
    pub template: String,
    pub step: String,
    /// Whether its members have failed, and are not merely stuck.
    #[serde(skip)]
    pub has_failed: bool,
    pub count: usize,
    pub tombstoned: usize,
    /// How many Executions wait for the concurrency keys that these hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued: Option<usize>,
    #[serde(skip)]
    keys: BTreeSet<(String, String)>,
    /// The earliest time at which one of the objects was blocked or tombstoned, or failed.
    pub oldest_since: Option<Timestamp>,
    /// The most common message. The first of `objects` has it, and so serves as the example.
    pub message: String,
    /// How many objects have that message.
    pub message_count: usize,
    /// The members of the group. There is at least one.
    pub objects: Vec<StuckObject>,
}

/// What mends all members of a group, once the cause has been seen to.
#[derive(Clone, Copy, PartialEq)]
pub enum GroupCure {
    Wake,
    Retry,
}

/// One member of a [`StuckGroup`].
#[derive(Serialize)]
pub struct StuckObject {
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    message: String,
}

impl StuckGrouper {
    /// Failures from before `failed_since` are only counted.
    pub fn new(failed_since: Timestamp) -> Self {
        Self { failed_since, stuck: Groups::new(), failed: Groups::new(), older_failures: 0, queued: BTreeMap::new() }
    }

    /// Adds the object to its group, or ignores it if it needs no attention.
    pub fn add(&mut self, summary: &ObjectSummary) {
        let [awaited_key, held_key] = [summary.awaited_key(), summary.held_key()]
            .map(|key| Some((summary.metadata.namespace.clone(), key?.to_owned())));
        awaited_key.into_iter().for_each(|key| *self.queued.entry(key).or_default() += 1);
        // A Webhook keeps its last error for good, though later deliveries succeed.
        if summary.rule_failed_at().is_some_and(|at| at < self.failed_since) {
            return;
        }
        let since = summary.since();
        let groups = match (summary.is_stuck(), summary.is_open_failure()) {
            (true, _) => &mut self.stuck,
            (_, true) if since >= self.failed_since => &mut self.failed,
            (_, is_failure) => return self.older_failures += usize::from(is_failure),
        };
        let ObjectSummary { kind, metadata, status, .. } = summary;
        let key = (*kind, [status.reason.clone(), summary.cause(), summary.template().to_owned(), status.step.clone()]);
        let group = groups.entry(key).or_insert_with_key(|(kind, key)| {
            let [reason, cause, template, step] = key.clone();
            StuckGroup {
                kind: *kind,
                reason,
                cause,
                template,
                step,
                has_failed: !summary.is_stuck(),
                ..Default::default()
            }
        });
        group.count += 1;
        group.keys.extend(held_key);
        group.tombstoned += usize::from(status.tombstoned_at.is_some());
        group.oldest_since = group.oldest_since.into_iter().chain([since]).min();
        let (namespace, name, message) = (metadata.namespace.clone(), metadata.name.clone(), status.message.clone());
        group.objects.push(StuckObject { namespace, name, message });
    }

    pub fn finish(self) -> StuckReport {
        let sorted = |groups: Groups| {
            let mut groups: Vec<_> = groups.into_values().collect();
            for group in &mut groups {
                group.lead_with_commonest_message();
                group.queued = group.keys.iter().filter_map(|key| self.queued.get(key).copied()).reduce(|a, b| a + b);
            }
            groups.sort_by_key(|group| Reverse(group.count));
            groups
        };
        StuckReport { groups: sorted(self.stuck), failures: sorted(self.failed), older_failures: self.older_failures }
    }
}

impl StuckGroup {
    pub fn cure(&self) -> Option<GroupCure> {
        match Cure::of_word(&self.reason) {
            cure if self.has_failed => cure.is_retrying_of_use().then_some(GroupCure::Retry),
            _ if self.kind == WorkKind::Webhook => None,
            Cure::Definition if self.kind == WorkKind::Execution => Some(GroupCure::Retry),
            cure => cure.is_waking_of_use().then_some(GroupCure::Wake),
        }
    }

    fn lead_with_commonest_message(&mut self) {
        let mut counts = BTreeMap::<_, (usize, Reverse<usize>)>::new();
        for (at, object) in self.objects.iter().enumerate() {
            counts.entry(&object.message).or_insert((0, Reverse(at))).0 += 1;
        }
        let Some((count, Reverse(first))) = counts.into_values().max() else { return };
        self.objects[..=first].rotate_right(1);
        self.message = self.objects[0].message.clone();
        self.message_count = count;
    }
}
