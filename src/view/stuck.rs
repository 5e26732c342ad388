//! Groups stuck objects by their cause, so that a thousand objects with one problem are reported once.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use serde::Serialize;

use super::{ObjectSummary, WorkKind};

/// Collects objects one at a time, as the pages of a list arrive, and sorts the stuck ones into groups.
#[derive(Default)]
pub struct StuckGrouper {
    /// The groups by kind, reason and step.
    groups: BTreeMap<(WorkKind, String, String), StuckGroup>,
}

/// The objects of one kind that are stuck at the same step for the same reason. Its fields are those of `-o json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckGroup {
    pub kind: WorkKind,
    pub reason: String,
    pub step: String,
    pub count: usize,
    pub tombstoned: usize,
    /// The earliest time at which one of the objects was blocked or tombstoned.
    pub oldest_since: Option<Timestamp>,
    /// The most common message. The first of `objects` has it, and so serves as the example.
    pub message: String,
    /// How many objects have that message.
    pub message_count: usize,
    /// The members of the group. There is at least one.
    pub objects: Vec<StuckObject>,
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
    /// Adds the object to its group, or ignores it if it is not stuck.
    pub fn add(&mut self, summary: ObjectSummary) {
        if !summary.is_stuck() {
            return;
        }
        let ObjectSummary { kind, metadata, status, .. } = summary;
        let key = (kind, status.reason.clone(), status.step.clone());
        let empty = StuckGroup { kind, reason: status.reason, step: status.step, ..StuckGroup::default() };
        let group = self.groups.entry(key).or_insert(empty);
        group.count += 1;
        group.tombstoned += usize::from(status.tombstoned_at.is_some());
        group.oldest_since = group.oldest_since.into_iter().chain(status.tombstoned_at.or(status.budget.since())).min();
        group.objects.push(StuckObject { namespace: metadata.namespace, name: metadata.name, message: status.message });
    }

    /// The groups, with the largest first.
    pub fn finish(self) -> Vec<StuckGroup> {
        let mut groups: Vec<_> = self.groups.into_values().collect();
        groups.iter_mut().for_each(StuckGroup::lead_with_commonest_message);
        groups.sort_by_key(|group| Reverse(group.count));
        groups
    }
}

impl StuckGroup {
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
