//! A pass brings the catalog up to date with the bucket. It is a pipeline, in which listing, comparing, reading and
//! writing all go on at once.
//!
//! ```text
//! list ─► compare with the catalog ─► HEAD and read the footer ─► write in batches
//!              └─ rows that were not listed ─► (once the listing is complete) HEAD ─┘
//! ```
//!
//! Each arrow is a bounded channel, so memory does not grow with the bucket.

mod archive;
mod directory;
mod examine;
mod listing;
mod progress;
mod write;
mod writer;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::{archive::ArchivePolicy, listing::BucketListing};
pub use self::{
    archive::ArchiveSchedule,
    listing::ListingSplits,
    progress::{NO_PACKS, PackTotals, PassProgress, PassReport},
    writer::RowWriter,
};
use super::{
    PackError,
    catalog::{CatalogClient, RowState, RowSummary},
    format::FooterBudget,
    keys::KeyFilter,
};
use crate::{api::PackReconcileSpec, connect::s3::BucketClient};

/// Objects that are examined at once.
const CONCURRENCY: usize = 32;
/// Objects that share one reading of the catalog's clock.
const PER_VERSION: usize = 64;
const QUEUE: usize = 1000;

/// All that one pass or one notification works with: an open bucket, an open catalog, and where progress is counted.
pub struct IndexingContext<'a> {
    pub spec: &'a PackReconcileSpec,
    pub filter: KeyFilter,
    pub writer: RowWriter,
    pub store: BucketClient,
    pub catalog: Box<dyn CatalogClient>,
    pub footers: FooterBudget<'a>,
    pub progress: &'a PassProgress,
}

/// A key whose row may be out of date.
struct CandidateKey {
    key: String,
    row: Option<RowSummary>,
    found_by: FoundBy,
}

/// How a key came up, which decides what a 404 for it shows.
#[derive(Clone, Copy, PartialEq)]
enum FoundBy {
    /// The listing named it. A 404 shows nothing yet, because the listing is not complete.
    Listing { is_archived: bool },
    /// A complete listing lacked it, so a 404 shows that it is gone.
    Absence,
    /// A notification named it. A 404 shows that it is gone only if the bucket itself is there.
    Notification,
}

impl IndexingContext<'_> {
    /// Runs a whole pass, and returns a note for the status. A pack that fails is counted in `progress`, and does not
    /// stop the others.
    pub async fn pass(&self, ranges: &Mutex<ListingSplits>, checks_archive: bool) -> Result<String, PackError> {
        let archive = ArchivePolicy::new(self.store.lists_restores(), checks_archive);
        let mut splits = ranges.lock().take_splits();
        let mut unlisted_before = usize::MAX;
        loop {
            self.progress.begin_listing();
            let listing = BucketListing::new(self, archive);
            self.process(|candidates| listing.run(&splits, candidates)).await?;
            let found = listing.finish();
            if !found.is_ordered && !splits.is_empty() {
                // Key ranges mean nothing to this store.
                splits.clear();
                continue;
            }
            ranges.lock().update(splits.is_empty(), &found);
            self.progress.complete_listing();
            if !found.is_ordered {
                return Ok("the store does not list keys in order, so passes mark no row as missing".to_owned());
            }
            // Each further listing must find less to do, or the pass would never end, and never be given up on.
            if found.unlisted_bytes >= unlisted_before {
                return Err(PackError::catalog(
                    "rows that were marked as missing have not changed; check whether their version is ahead of the \
                     database's clock",
                ));
            }
            unlisted_before = found.unlisted_bytes;
            let missing_before = self.progress.tally().missing;
            let absent =
                |row: RowSummary| CandidateKey { key: row.key.clone(), row: Some(row), found_by: FoundBy::Absence };
            self.process_all(found.unlisted.into_iter().map(absent)).await?;
            if !found.has_more_unlisted || self.progress.tally().missing == missing_before {
                return Ok(self.progress.note(self.spec));
            }
        }
    }

    /// Brings the rows of the keys that a notification named up to date.
    pub async fn look_at(&self, mut keys: Vec<String>) -> Result<(), PackError> {
        keys.retain(|key| self.filter.covers(key));
        let mut rows = self.catalog.lookup(&keys).await?;
        self.process_all(keys.into_iter().map(|key| CandidateKey {
            row: rows.remove(&key),
            key,
            found_by: FoundBy::Notification,
        }))
        .await
    }

    /// Whether reading this object again could not change its row.
    fn is_up_to_date(&self, row: &RowSummary, etag: &str, size: u64, last_modified: i64) -> bool {
        let has_same_role = (row.state == RowState::Marker) == self.spec.is_marker(&row.key);
        row.is_up_to_date(etag, size, last_modified, self.spec.format) && has_same_role
    }

    /// Processes the candidates, and then looks once more at those that it marked as missing. The same bytes may have
    /// been uploaded again meanwhile, and whoever was notified of that found the row correct and wrote nothing.
    async fn process_all(&self, all: impl Iterator<Item = CandidateKey>) -> Result<(), PackError> {
        self.process_each(all).await?;
        let marked = self.progress.take_marked_missing().into_iter();
        self.process_each(marked.map(|key| CandidateKey { key, row: None, found_by: FoundBy::Absence })).await
    }

    async fn process_each(&self, all: impl Iterator<Item = CandidateKey>) -> Result<(), PackError> {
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
    async fn process<F>(&self, find: impl FnOnce(mpsc::Sender<CandidateKey>) -> F) -> Result<(), PackError>
    where
        F: Future<Output = Result<(), PackError>>,
    {
        let (found, candidates) = mpsc::channel(QUEUE);
        let (changed, changes) = mpsc::channel(QUEUE);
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
        tokio::try_join!(
            async { Ok(find.await) },
            self.assign_versions(candidates, versioned),
            examine,
            self.write_all(changes)
        )?
        .0
    }

    /// Gives each candidate a version from before its HEAD, so that a writer who saw the object earlier loses.
    async fn assign_versions(
        &self,
        mut candidates: mpsc::Receiver<CandidateKey>,
        versioned: mpsc::Sender<(CandidateKey, i64)>,
    ) -> Result<(), PackError> {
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
