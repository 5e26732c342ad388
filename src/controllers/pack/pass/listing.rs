//! Lists the bucket, and compares each page with the catalog's rows for the same keys.
//!
//! Key ranges can be listed side by side only if the store lists in byte order, and only a listing
//! from end to end can show that it does. So such a listing comes first, and again from time to
//! time; it also finds where to split, so that the ranges are equal whatever the keys look like.

use std::{collections::HashMap, iter};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

use super::{ArchivePolicy, CandidateKey, FoundBy, IndexingContext, is_directory_marker};
use crate::{
    api::PackReason,
    connect::s3::ListedObject,
    controllers::pack::{
        PackError,
        catalog::{RowState, RowSummary, SCAN_ROWS},
    },
};

const MAX_RANGES: usize = 16;
/// Each range reads one page past its end, so smaller ones would not pay.
const MIN_PAGES_PER_RANGE: usize = 2;
const PASSES_IN_RANGES: u32 = 9;
const MAX_SPLIT_CANDIDATES: usize = 128;
/// Rows that were not listed are held until the listing is complete. Past this, the pass lists again for the rest.
const MAX_UNLISTED_BYTES: usize = 8 << 20;
/// A store may skip over many deleted keys without finding one, but a listing whose tokens form a cycle must end.
const MAX_IDLE_PAGES: usize = 10_000;

/// The keys at which the next listings of one bucket are split into ranges. It is kept between passes, in memory only.
#[derive(Default)]
pub struct ListingSplits {
    splits: Vec<String>,
    uses_left: u32,
}

impl ListingSplits {
    pub(super) fn take_splits(&mut self) -> Vec<String> {
        let Some(left) = self.uses_left.checked_sub(1) else { return Vec::new() };
        self.uses_left = left;
        self.splits.clone()
    }

    /// Chooses new splits, if the listing went from end to end.
    pub(super) fn update(&mut self, was_end_to_end: bool, found: &ListingResult) {
        if was_end_to_end {
            let split_candidates = if found.is_ordered { found.split_candidates.as_slice() } else { &[] };
            let count = MAX_RANGES.min(split_candidates.len() / MIN_PAGES_PER_RANGE);
            self.splits =
                (1..count).map(|range| split_candidates[range * split_candidates.len() / count - 1].clone()).collect();
            self.uses_left = PASSES_IN_RANGES;
        }
    }
}

/// What a listing found, besides the candidates that it sent on.
pub(super) struct ListingResult {
    pub is_ordered: bool,
    /// Rows whose keys it did not meet.
    pub unlisted: Vec<RowSummary>,
    pub has_more_unlisted: bool,
    /// The size of all such rows, including those for which `unlisted` had no room.
    pub unlisted_bytes: usize,
    /// The last key of every `stride`th page.
    split_candidates: Vec<String>,
    stride: usize,
    pages: usize,
}

impl ListingResult {
    fn note_page(&mut self, last_key: &str) {
        self.pages += 1;
        if self.pages.is_multiple_of(self.stride) {
            self.split_candidates.push(last_key.to_owned());
        }
        if self.split_candidates.len() == MAX_SPLIT_CANDIDATES {
            self.split_candidates = self.split_candidates.drain(..).skip(1).step_by(2).collect();
            self.stride *= 2;
        }
    }

    fn note_unlisted(&mut self, row: RowSummary) {
        self.unlisted_bytes +=
            size_of::<RowSummary>() + row.key.len() + row.etag.len() + row.reason.len() + row.writer.len();
        self.has_more_unlisted = self.unlisted_bytes > MAX_UNLISTED_BYTES;
        if !self.has_more_unlisted {
            self.unlisted.push(row);
        }
    }
}

/// One listing of a bucket, as a whole or in key ranges that run side by side.
pub(super) struct BucketListing<'a> {
    context: &'a IndexingContext<'a>,
    archive: ArchivePolicy,
    found: Mutex<ListingResult>,
}

impl<'a> BucketListing<'a> {
    pub fn new(context: &'a IndexingContext<'a>, archive: ArchivePolicy) -> Self {
        let found = ListingResult {
            is_ordered: true,
            unlisted: Vec::new(),
            has_more_unlisted: false,
            unlisted_bytes: 0,
            split_candidates: Vec::new(),
            stride: 1,
            pages: 0,
        };
        Self { context, archive, found: Mutex::new(found) }
    }

    pub fn finish(self) -> ListingResult {
        self.found.into_inner()
    }

    pub async fn run(&self, splits: &[String], candidates: Sender<CandidateKey>) -> Result<(), PackError> {
        let bounds: Vec<_> =
            iter::once(None).chain(splits.iter().map(|split| Some(split.as_str()))).chain([None]).collect();
        let ranges = bounds.array_windows().map(|[after, through]| self.range(*after, *through, &candidates));
        join_all(ranges).await.into_iter().collect()
    }

    /// Lists the keys after `after`, up to and including `through`.
    async fn range(
        &self,
        after: Option<&str>,
        through: Option<&str>,
        candidates: &Sender<CandidateKey>,
    ) -> Result<(), PackError> {
        let IndexingContext { spec, filter, store, progress, .. } = self.context;
        let prefix = &spec.source.prefix;
        let is_whole = after.is_none() && through.is_none();
        let mut page = store.list(prefix, after, None).await?;
        let mut reached = after.unwrap_or_default().to_owned();
        let mut highest = String::new();
        let mut idle_pages = 0;
        loop {
            let keys = iter::once(&reached).chain(page.objects.iter().map(|object| &object.key));
            let is_ordered = {
                let mut found = self.found.lock();
                found.is_ordered &= keys.is_sorted_by(|a, b| a < b);
                page.objects.last().inspect(|last| found.note_page(&last.key));
                found.is_ordered
            };
            if !is_ordered && !is_whole {
                return Ok(());
            }
            idle_pages += 1;
            if let Some(key) = page.objects.iter().map(|object| &object.key).max().filter(|key| **key > highest) {
                highest = key.clone();
                idle_pages = 0;
            }
            if idle_pages > MAX_IDLE_PAGES {
                return Err(PackError::new(
                    PackReason::ListFailed,
                    "the store gives pages without end, and no new key",
                ));
            }

            let last = page.objects.last().map_or_else(|| reached.clone(), |object| object.key.clone());
            let token = page.next.filter(|_| through.is_none_or(|through| last.as_str() < through));
            let upto = if token.is_some() { Some(last.as_str()) } else { through };
            let mut objects = page.objects;
            objects.retain(|object| {
                let is_in_range = through.is_none_or(|through| object.key.as_str() <= through);
                if !is_in_range || is_directory_marker(&object.key, object.size) {
                    return false;
                }
                filter.left_out_by(&object.key).map(|field| progress.count_left_out(&object.key, field)).is_none()
            });
            let next = async {
                match &token {
                    Some(token) => Some(store.list(prefix, None, Some(token)).await),
                    None => None,
                }
            };
            let (next, compared) =
                tokio::join!(next, self.compare(objects, is_ordered.then_some((&reached, upto)), candidates));
            compared?;
            let Some(next) = next else { return Ok(()) };
            page = next?;
            reached = last;
        }
    }

    /// Sends on what is new or changed. `span` is the keys that the page accounts for, if it is in order.
    async fn compare(
        &self,
        objects: Vec<ListedObject>,
        span: Option<(&str, Option<&str>)>,
        candidates: &Sender<CandidateKey>,
    ) -> Result<(), PackError> {
        let IndexingContext { spec, catalog, progress, .. } = self.context;
        let mut rows = match span {
            Some((after, upto)) => self.rows_in(after, upto, &objects).await?,
            None => catalog.lookup(&objects.iter().map(|object| object.key.clone()).collect::<Vec<_>>()).await?,
        };
        let old_rows = Vec::from_iter(rows.values().filter(|row| row.lacks_partition()));
        if !old_rows.is_empty() {
            catalog.fill_partitions(&old_rows, &self.context.writer.to_string()).await?;
        }
        progress.count_listed(objects.iter().filter(|object| !spec.is_marker(&object.key)).count());
        for object in objects {
            let row = rows.remove(&object.key);
            let archive_keeps = row.as_ref().and_then(|row| self.archive.keeps(row, &object, spec.format));
            let ListedObject { key, etag, size, last_modified, is_archived } = object;
            match row {
                Some(row)
                    if archive_keeps
                        .unwrap_or_else(|| self.context.is_up_to_date(&row, &etag, size, last_modified)) =>
                {
                    progress.count_unchanged(&key, row.state, &row.reason)
                }
                row => _ = candidates.send(CandidateKey { key, row, found_by: FoundBy::Listing { is_archived } }).await,
            }
        }
        Ok(())
    }

    /// The rows of the listed objects. The other rows in the span are noted as unlisted.
    async fn rows_in(
        &self,
        after: &str,
        upto: Option<&str>,
        objects: &[ListedObject],
    ) -> Result<HashMap<String, RowSummary>, PackError> {
        let IndexingContext { spec, filter, catalog, .. } = self.context;
        let mut after = after.to_owned();
        let mut listed = HashMap::new();
        loop {
            let rows = catalog.scan(&spec.source.prefix, &after, upto).await?;
            let more_after = rows.get(SCAN_ROWS - 1).map(|last| last.key.clone());
            for row in rows {
                if objects.binary_search_by(|object| object.key.cmp(&row.key)).is_ok() {
                    listed.insert(row.key.clone(), row);
                } else if row.state != RowState::Missing && filter.covers(&row.key) {
                    self.found.lock().note_unlisted(row);
                }
            }
            let Some(last) = more_after else { return Ok(listed) };
            after = last;
        }
    }
}
