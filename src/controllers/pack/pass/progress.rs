//! Counts what a pass does while it runs. The reconcile reads the counts to show progress, and at the end they become
//! the pass's report.

use parking_lot::Mutex;

use crate::{
    api::{PackReason, Problem, Tally, text},
    controllers::pack::{PackError, catalog::RowState, metrics::PackMetrics},
};

const MAX_PROBLEMS: usize = 10;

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
            RowState::Archived => {}
        }
    }

    /// Counts a pack whose row has just been written.
    pub(super) fn count_written(&self, key: &str, state: RowState, reason: &str) {
        self.count_unchanged(key, state, reason);
        self.metrics.pack(&self.namespace, state.as_str());
        let tally = &mut self.counts.lock().tally;
        *match state {
            RowState::Indexed => &mut tally.indexed,
            RowState::Rejected => &mut tally.rejected,
            RowState::Archived => &mut tally.archived,
            RowState::Missing => &mut tally.missing,
        } += 1;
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
        let problems = counts.failures.iter().chain(&counts.rejections).take(MAX_PROBLEMS).cloned().collect();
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
