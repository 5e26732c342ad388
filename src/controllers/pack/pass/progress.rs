//! Counts what a pass does while it runs. The reconcile reads the counts to show progress, and at the end they become
//! the pass's report.

use parking_lot::Mutex;

use crate::{
    api::{PackReason, PackReconcileSpec, Problem, Tally, text},
    controllers::pack::{PackError, catalog::RowState, keys::LeftOutBy, metrics::PackMetrics},
};

const MAX_PROBLEMS: usize = 10;
/// How the note of a pass that has found nothing begins.
pub const NO_PACKS: &str = "no packs";

/// How a pass ended.
pub struct PassReport {
    pub tally: Tally,
    /// Known only after a complete listing.
    pub totals: Option<PackTotals>,
    pub problems: Vec<Problem>,
    /// A note, or why the pass is owed.
    pub result: Result<String, PackError>,
}

/// How many of the listed packs the catalog has as indexed, and how many as rejected.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PackTotals {
    pub packs: u64,
    pub rejected: u64,
}

/// The progress of one pass, shared between the stages that add to it and the reconcile that reads it.
pub struct PassProgress {
    metrics: PackMetrics,
    namespace: String,
    counts: Mutex<PassCounts>,
}

/// The part of [`PassProgress`] that changes, kept under one lock.
#[derive(Default)]
struct PassCounts {
    tally: Tally,
    totals: PackTotals,
    is_listing_complete: bool,
    failures: Vec<Problem>,
    rejections: Vec<Problem>,
    /// Rows that another PackReconcile had written differently.
    conflicts: Vec<Problem>,
    /// How many of the listed objects each field has left out, and the first of them.
    left_out: Vec<(LeftOutBy, u64, String)>,
    marked_missing: Vec<String>,
    /// Requests in a row that the store did not answer.
    unanswered: usize,
}

impl PassProgress {
    pub fn new(metrics: PackMetrics, namespace: String) -> Self {
        Self { metrics, namespace, counts: Mutex::default() }
    }

    pub fn tally(&self) -> Tally {
        self.counts.lock().tally
    }

    /// A pass may list more than once, and each listing meets every pack again.
    pub(super) fn begin_listing(&self) {
        let mut counts = self.counts.lock();
        *counts = PassCounts { tally: Tally { listed: 0, failed: 0, ..counts.tally }, ..PassCounts::default() };
    }

    pub(super) fn complete_listing(&self) {
        self.counts.lock().is_listing_complete = true;
    }

    pub(super) fn count_listed(&self, count: usize) {
        self.counts.lock().tally.listed += count as u64;
    }

    /// Counts a pack whose row is up to date.
    pub(super) fn count_unchanged(&self, key: &str, state: RowState, reason: &str) {
        let mut counts = self.counts.lock();
        match state {
            RowState::Indexed => counts.totals.packs += 1,
            RowState::Rejected => {
                counts.totals.rejected += 1;
                keep_first(&mut counts.rejections, key, PackReason::Rejected, reason);
            }
            RowState::Missing => counts.marked_missing.push(key.to_owned()),
            RowState::Archived | RowState::Marker => {}
        }
    }

    /// Counts a pack whose row has just been written.
    pub(super) fn count_written(&self, key: &str, state: RowState, reason: &str) {
        self.count_unchanged(key, state, reason);
        let tally = &mut self.counts.lock().tally;
        *match state {
            RowState::Indexed => &mut tally.indexed,
            RowState::Rejected => &mut tally.rejected,
            RowState::Archived => &mut tally.archived,
            RowState::Missing => &mut tally.missing,
            RowState::Marker => return,
        } += 1;
        self.metrics.pack(&self.namespace, state.as_str());
    }

    pub(super) fn count_left_out(&self, key: &str, field: LeftOutBy) {
        let left_out = &mut self.counts.lock().left_out;
        match left_out.iter_mut().find(|(other, ..)| *other == field) {
            Some((_, count, first)) => {
                *count += 1;
                if key < first.as_str() {
                    key.clone_into(first);
                }
            }
            None => left_out.push((field, 1, key.to_owned())),
        }
    }

    pub(super) fn count_conflict(&self, key: &str, message: &str) {
        keep_first(&mut self.counts.lock().conflicts, key, PackReason::Conflict, message);
    }

    /// What a finished pass has to say: that it has met another writer, or why it has found no pack.
    pub(super) fn note(&self, spec: &PackReconcileSpec) -> String {
        let counts = self.counts.lock();
        if let Some(Problem { key, message, .. }) = counts.conflicts.first() {
            return format!("pack {}: {message}", quoted(key));
        }
        if counts.tally.listed > 0 {
            return String::new();
        }
        let prefix = &spec.source.prefix;
        let place = if prefix.is_empty() { String::new() } else { format!(" under the prefix {}", quoted(prefix)) };
        let why = |(field, count, first): &(LeftOutBy, u64, String)| {
            let cause = match field {
                LeftOutBy::Prefix => "the prefix".to_owned(),
                LeftOutBy::Suffix => format!("the suffix {}", quoted(spec.suffix())),
                LeftOutBy::Include => "source.include".to_owned(),
                LeftOutBy::Exclude => "source.exclude".to_owned(),
            };
            format!("; {cause} leaves out {count}, such as {:?}", text::excerpt(first, 80))
        };
        let hint = if prefix.contains('*') || spec.suffix().contains('*') {
            "; a prefix and a suffix are plain text, and globs belong in source.include"
        } else if prefix.starts_with('/') {
            "; keys seldom begin with a slash"
        } else {
            ""
        };
        let listed: u64 = counts.left_out.iter().map(|(_, count, _)| count).sum();
        let objects = if listed == 1 { "object was" } else { "objects were" };
        format!(
            "{NO_PACKS}: {listed} {objects} listed{place}{}{hint}",
            String::from_iter(counts.left_out.iter().map(why))
        )
    }

    pub(super) fn take_marked_missing(&self) -> Vec<String> {
        std::mem::take(&mut self.counts.lock().marked_missing)
    }

    pub(super) fn count_failed(&self, key: &str, failure: &PackError) {
        self.metrics.pack(&self.namespace, "failed");
        let mut counts = self.counts.lock();
        counts.tally.failed += 1;
        keep_first(&mut counts.failures, key, failure.reason, &failure.message);
    }

    /// Notes whether the store answered, and returns how many times in a row it has not.
    pub(super) fn count_unanswered(&self, was_unanswered: bool) -> usize {
        let mut counts = self.counts.lock();
        counts.unanswered = if was_unanswered { counts.unanswered + 1 } else { 0 };
        counts.unanswered
    }

    /// One pack that failed is enough to leave the pass unfinished.
    pub fn report(&self, result: Result<String, PackError>) -> PassReport {
        let counts = self.counts.lock();
        let result = result.and_then(|note| match (counts.failures.first(), counts.tally.failed) {
            (None, _) => Ok(note),
            (Some(first), 1) => {
                Err(PackError::new(first.reason, format!("pack {}: {}", quoted(&first.key), first.message)))
            }
            (Some(first), count) => Err(PackError::new(
                first.reason,
                format!("{count} packs failed, such as {}: {}", quoted(&first.key), first.message),
            )),
        });
        let problems = counts
            .failures
            .iter()
            .chain(&counts.conflicts)
            .chain(&counts.rejections)
            .take(MAX_PROBLEMS)
            .cloned()
            .collect();
        PassReport {
            tally: counts.tally,
            totals: counts.is_listing_complete.then_some(counts.totals),
            problems,
            result,
        }
    }
}

fn quoted(key: &str) -> String {
    format!("{:?}", text::excerpt(key, 160))
}

/// Keeps the problems with the lowest keys, so that the status does not depend on the order in which they were met.
fn keep_first(problems: &mut Vec<Problem>, key: &str, reason: PackReason, message: &str) {
    let position = problems.partition_point(|problem| problem.key.as_str() < key);
    if position < MAX_PROBLEMS {
        problems.insert(position, Problem { key: key.to_owned(), reason, message: text::message(message) });
        problems.truncate(MAX_PROBLEMS);
    }
}
