//! Keeps count of what a pass does, and turns that into its report.

use parking_lot::Mutex;

use crate::{
    api::{PackReason, Problem, Tally, text},
    controllers::pack::{Failure, catalog::State, metrics::PackMetrics},
};

const MAX_PROBLEMS: usize = 10;

/// How a pass ended.
pub struct Report {
    pub tally: Tally,
    /// Known only after a complete listing.
    pub totals: Option<Totals>,
    pub problems: Vec<Problem>,
    /// A note, or why the pass is owed.
    pub result: Result<String, Failure>,
}

/// How the listed packs stand in the catalog.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub packs: u64,
    pub rejected: u64,
}

pub struct Ledger {
    metrics: PackMetrics,
    namespace: String,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    tally: Tally,
    totals: Totals,
    is_listing_complete: bool,
    failures: Vec<Problem>,
    rejections: Vec<Problem>,
    marked_missing: Vec<String>,
    /// Requests in a row that the store did not answer.
    silences: usize,
}

impl Ledger {
    pub fn new(metrics: PackMetrics, namespace: String) -> Self {
        Self { metrics, namespace, book: Mutex::default() }
    }

    pub fn tally(&self) -> Tally {
        self.book.lock().tally
    }

    /// A pass may list more than once, and each listing meets every pack again.
    pub(super) fn begin_listing(&self) {
        let mut book = self.book.lock();
        *book = Book { tally: Tally { listed: 0, failed: 0, ..book.tally }, ..Book::default() };
    }

    pub(super) fn complete_listing(&self) {
        self.book.lock().is_listing_complete = true;
    }

    pub(super) fn listed(&self, count: usize) {
        self.book.lock().tally.listed += count as u64;
    }

    /// A pack whose row is up to date.
    pub(super) fn stands(&self, key: &str, state: State, reason: &str) {
        let mut book = self.book.lock();
        match state {
            State::Indexed => book.totals.packs += 1,
            State::Rejected => {
                book.totals.rejected += 1;
                keep_first(&mut book.rejections, key, PackReason::Rejected, reason);
            }
            State::Missing => book.marked_missing.push(key.to_owned()),
            State::Archived => {}
        }
    }

    pub(super) fn wrote(&self, key: &str, state: State, reason: &str) {
        self.stands(key, state, reason);
        self.metrics.pack(&self.namespace, state.as_str());
        let tally = &mut self.book.lock().tally;
        *match state {
            State::Indexed => &mut tally.indexed,
            State::Rejected => &mut tally.rejected,
            State::Archived => &mut tally.archived,
            State::Missing => &mut tally.missing,
        } += 1;
    }

    pub(super) fn take_marked_missing(&self) -> Vec<String> {
        std::mem::take(&mut self.book.lock().marked_missing)
    }

    pub(super) fn failed(&self, key: &str, failure: &Failure) {
        self.metrics.pack(&self.namespace, "failed");
        let mut book = self.book.lock();
        book.tally.failed += 1;
        keep_first(&mut book.failures, key, failure.reason, &failure.message);
    }

    /// Notes whether the store answered, and gives how many times in a row it has not.
    pub(super) fn silences(&self, was_silent: bool) -> usize {
        let mut book = self.book.lock();
        book.silences = if was_silent { book.silences + 1 } else { 0 };
        book.silences
    }

    /// One pack that failed is enough to leave the pass unfinished.
    pub fn report(&self, result: Result<String, Failure>) -> Report {
        let book = self.book.lock();
        let result = result.and_then(|note| match (book.failures.first(), book.tally.failed) {
            (None, _) => Ok(note),
            (Some(first), 1) => {
                Err(Failure::new(first.reason, format!("pack {}: {}", shown(&first.key), first.message)))
            }
            (Some(first), count) => Err(Failure::new(
                first.reason,
                format!("{count} packs failed, such as {}: {}", shown(&first.key), first.message),
            )),
        });
        let problems = book.failures.iter().chain(&book.rejections).take(MAX_PROBLEMS).cloned().collect();
        Report { tally: book.tally, totals: book.is_listing_complete.then_some(book.totals), problems, result }
    }
}

fn shown(key: &str) -> String {
    format!("{:?}", text::excerpt(key, 160))
}

/// The first by key, so that the same problems give the same status in whatever order they are met.
fn keep_first(problems: &mut Vec<Problem>, key: &str, reason: PackReason, message: &str) {
    let position = problems.partition_point(|problem| problem.key.as_str() < key);
    if position < MAX_PROBLEMS {
        problems.insert(position, Problem { key: key.to_owned(), reason, message: text::message(message) });
        problems.truncate(MAX_PROBLEMS);
    }
}
