//! A pass, as a stream in which listing, comparing, reading and writing overlap.
//!
//! ```text
//! list ─► compare with the catalog ─► HEAD and read the footer ─► write in batches
//!              └─ rows that were not listed ─► (once the listing is complete) HEAD ─┘
//! ```
//!
//! Each arrow is bounded, so memory does not grow with the bucket.

mod examine;
mod listing;
mod progress;
mod write;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::listing::Listing;
pub use self::{
    listing::Ranges,
    progress::{Ledger, Report},
};
use super::{
    Failure,
    catalog::{Catalog, Known},
    format::FooterBudget,
};
use crate::{api::PackReconcileSpec, connect::s3::Store};

/// Objects that are examined at once.
const CONCURRENCY: usize = 32;
/// Objects that share one reading of the catalog's clock.
const PER_VERSION: usize = 64;
const QUEUE: usize = 1000;

/// A bucket and a catalog, open for one pass or one notification.
pub struct Session<'a> {
    pub spec: &'a PackReconcileSpec,
    pub store: Store,
    pub catalog: Box<dyn Catalog>,
    pub footers: &'a FooterBudget,
    pub ledger: &'a Ledger,
}

/// A key whose row may be out of date.
struct Candidate {
    key: String,
    row: Option<Known>,
    found_by: FoundBy,
}

/// How a key came up, which decides what a 404 for it shows.
#[derive(Clone, Copy, PartialEq)]
enum FoundBy {
    /// Nothing yet: the listing is not complete.
    Listing,
    /// That it is gone: a complete listing lacked it.
    Absence,
    /// That it is gone, unless it is the bucket that is. No listing has shown the bucket to be there.
    Notification,
}

impl Session<'_> {
    /// Gives a note for the status. Packs that failed are in the ledger, and do not stop the others.
    pub async fn pass(&self, ranges: &Mutex<Ranges>) -> Result<String, Failure> {
        let mut splits = ranges.lock().take_splits();
        loop {
            self.ledger.begin_listing();
            let listing = Listing::new(self);
            self.process(|candidates| listing.run(&splits, candidates)).await?;
            let found = listing.finish();
            if !found.is_ordered && !splits.is_empty() {
                // Key ranges mean nothing to this store.
                splits.clear();
                continue;
            }
            ranges.lock().learn(splits.is_empty(), &found);
            self.ledger.complete_listing();
            if !found.is_ordered {
                return Ok("the store does not list keys in order, so passes mark no row as missing".to_owned());
            }
            let missing_before = self.ledger.tally().missing;
            let absent = |row: Known| Candidate { key: row.key.clone(), row: Some(row), found_by: FoundBy::Absence };
            self.process_all(found.unlisted.into_iter().map(absent)).await?;
            if !found.has_more_unlisted || self.ledger.tally().missing == missing_before {
                return Ok(String::new());
            }
        }
    }

    pub async fn look_at(&self, keys: Vec<String>) -> Result<(), Failure> {
        let mut rows = self.catalog.lookup(&keys).await?;
        self.process_all(keys.into_iter().map(|key| Candidate {
            row: rows.remove(&key),
            key,
            found_by: FoundBy::Notification,
        }))
        .await
    }

    /// Those that this marks as missing are looked at once more. The same bytes may have been
    /// uploaded again meanwhile, by someone who then found the row right and so wrote nothing.
    async fn process_all(&self, all: impl Iterator<Item = Candidate>) -> Result<(), Failure> {
        self.process_each(all).await?;
        let marked = self.ledger.take_marked_missing().into_iter();
        self.process_each(marked.map(|key| Candidate { key, row: None, found_by: FoundBy::Absence })).await
    }

    async fn process_each(&self, all: impl Iterator<Item = Candidate>) -> Result<(), Failure> {
        let send = |candidates: mpsc::Sender<_>| async move {
            for candidate in all {
                _ = candidates.send(candidate).await;
            }
            Ok(())
        };
        self.process(send).await
    }

    /// Examines what `find` sends, and writes what has changed. If `find` fails, what it had sent
    /// by then is still indexed.
    async fn process<F>(&self, find: impl FnOnce(mpsc::Sender<Candidate>) -> F) -> Result<(), Failure>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        let ((found, candidates), (changed, changes)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let (versioned, mut to_examine) = mpsc::channel(CONCURRENCY);
        let examine = async move {
            let changed = &changed;
            let all = stream::poll_fn(|context| to_examine.poll_recv(context)).map(Ok);
            all.try_for_each_concurrent(CONCURRENCY, |(candidate, version)| async move {
                if let Some(change) = self.examine(candidate, version).await? {
                    _ = changed.send(change).await;
                }
                Ok(())
            })
            .await
        };
        let find = find(found);
        tokio::try_join!(async { Ok(find.await) }, self.stamp(candidates, versioned), examine, self.write_all(changes))?
            .0
    }

    /// Gives each candidate a version from before its HEAD, so that a writer who saw the object earlier loses.
    async fn stamp(
        &self,
        mut candidates: mpsc::Receiver<Candidate>,
        versioned: mpsc::Sender<(Candidate, i64)>,
    ) -> Result<(), Failure> {
        let mut some = Vec::new();
        while candidates.recv_many(&mut some, PER_VERSION).await > 0 {
            let version = self.catalog.clock().await?;
            for candidate in some.drain(..) {
                _ = versioned.send((candidate, version)).await;
            }
        }
        Ok(())
    }
}

/// The empty objects with which consoles and Hadoop stand in for directories.
fn is_directory_marker(key: &str, size: u64) -> bool {
    size == 0 && (key.ends_with('/') || key.ends_with("_$folder$"))
}
