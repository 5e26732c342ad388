//! The stage of a pass that looks at one object. It sends a HEAD, reads and decodes the footer if the object has
//! changed, and returns the row that the catalog should have.

use std::ops::Range;

use bytes::Bytes;
use serde_json::json;

use super::{CandidateKey, FoundBy, IndexingContext, is_directory_marker};
use crate::{
    api::{Format, PackReason},
    connect::s3::{ObjectError, ObjectHead, S3Error},
    controllers::pack::{
        PackError,
        catalog::{CatalogRow, RowState, RowSummary},
        format::{self, FooterReader, PackIndex, PackRejection},
    },
    limits::Reservation,
};

/// Most footers fit, which makes one GET enough.
const TAIL_BYTES: u64 = 64 << 10;
/// How often an object that is overwritten while it is read is read again.
const READS: usize = 3;
/// After so many requests in a row without an answer, the bucket itself is asked. If it is silent
/// too, waiting out a timeout for each remaining pack would only delay the next pass.
const MAX_UNANSWERED: usize = 64;

/// A row to write, and the share of the footer budget that its entries take up until then.
pub(super) struct RowChange {
    pub row: CatalogRow,
    pub reserved: Option<Reservation>,
}

/// Why a footer gave no index: it is not valid, or it could not be read.
enum FooterError {
    Rejected(PackRejection),
    Unreadable(ObjectError),
}

impl IndexingContext<'_> {
    /// Returns the row to write, if it has changed. A failure of this one pack is only counted. An error is returned
    /// when the whole pass cannot go on.
    pub(super) async fn examine(&self, candidate: CandidateKey, version: i64) -> Result<Option<RowChange>, PackError> {
        let mut result = self.read_row(&candidate, version).await;
        for _ in 1..READS {
            if matches!(result, Err(ObjectError::Changed)) {
                result = self.read_row(&candidate, self.catalog.clock().await?).await;
            }
        }
        if matches!(result, Err(ObjectError::Gone))
            && candidate.found_by == FoundBy::Notification
            && !self.store.has_bucket().await.unwrap_or(false)
        {
            result = Err(ObjectError::Refused(S3Error::NoBucket));
        }
        let unanswered = self.progress.count_unanswered(matches!(result, Err(ObjectError::NoAnswer(_))));
        let failure = match result {
            Ok(change) => return Ok(change.inspect(|change| self.note_conflict(candidate.row.as_ref(), &change.row))),
            Err(ObjectError::Gone) => {
                let row = candidate.row.filter(|row| {
                    !matches!(candidate.found_by, FoundBy::Listing { .. }) && row.state != RowState::Missing
                });
                return Ok(row.map(|stored| {
                    let row = missing(RowSummary { writer: self.writer.to_string(), ..stored.clone() }, version);
                    self.note_conflict(Some(&stored), &row);
                    RowChange { row, reserved: None }
                }));
            }
            Err(ObjectError::Changed) => {
                PackError::new(PackReason::IndexFailed, "it was overwritten each time that it was read")
            }
            Err(ObjectError::Archived) => PackError::new(PackReason::HeadFailed, "HEAD says that it is archived"),
            Err(ObjectError::Refused(error) | ObjectError::NoAnswer(error)) => error.into(),
        };
        self.progress.count_failed(&candidate.key, &failure);
        let is_store_down =
            unanswered > 0 && unanswered.is_multiple_of(MAX_UNANSWERED) && self.store.has_bucket().await.is_none();
        if is_store_down { Err(failure) } else { Ok(None) }
    }

    fn note_conflict(&self, stored: Option<&RowSummary>, CatalogRow { summary, .. }: &CatalogRow) {
        if let Some(conflict) = stored.and_then(|stored| self.writer.conflict(stored, summary)) {
            self.progress.count_conflict(&summary.key, &conflict);
        }
    }

    async fn read_row(&self, candidate: &CandidateKey, version: i64) -> Result<Option<RowChange>, ObjectError> {
        let head = self.store.head(&candidate.key).await?;
        let (format, is_marker) = (self.spec.format, self.spec.is_marker(&head.key));
        if is_directory_marker(&head.key, head.size) {
            return Err(ObjectError::Gone);
        }
        // Nothing is read of an opaque pack, so no refusal would show that it is archived.
        // Some stores give the storage class only in listings, and then only reading a byte can show a restore.
        let was_archived = candidate.row.as_ref().is_some_and(|row| row.state == RowState::Archived);
        let may_be_cold =
            (was_archived || candidate.found_by == FoundBy::Listing { is_archived: true }) && head.size > 0;
        let is_archived = !is_marker
            && format == Format::Opaque
            && (head.is_archived || may_be_cold)
            && !self.is_readable(&head).await?;
        if let Some(row) =
            candidate.row.as_ref().filter(|row| self.is_up_to_date(row, head.etag(), head.size, head.last_modified))
            && !is_archived
        {
            self.progress.count_unchanged(&row.key, row.state, &row.reason);
            return Ok(None);
        }
        let read = match format::reader(format).filter(|_| !is_marker) {
            Some(reader) => {
                self.read_footer(reader, &head).await.map(|(index, reserved)| (Some(index), Some(reserved)))
            }
            None if is_archived => Err(FooterError::Unreadable(ObjectError::Archived)),
            None => Ok((None, None)),
        };
        let (state, reason, (index, reserved)) = match read {
            Ok(read) if is_marker => (RowState::Marker, String::new(), read),
            Ok(read) => (RowState::Indexed, String::new(), read),
            Err(FooterError::Rejected(rejection)) => (RowState::Rejected, rejection.to_string(), (None, None)),
            Err(FooterError::Unreadable(ObjectError::Archived)) => (RowState::Archived, String::new(), (None, None)),
            Err(FooterError::Unreadable(miss)) => return Err(miss),
        };
        let summary = RowSummary {
            key: head.key.clone(),
            etag: head.etag().to_owned(),
            size: head.size,
            last_modified: head.last_modified,
            state,
            reason,
            format: format.as_str().to_owned(),
            writer: self.writer.to_string(),
        };
        let is_same = |row: &RowSummary| RowSummary { writer: summary.writer.clone(), ..row.clone() } == summary;
        if candidate.row.as_ref().is_some_and(is_same) {
            return Ok(None);
        }
        let mut metadata = json!({"user": head.user_metadata});
        let (records, entries) = index.map_or((None, Vec::new()), |PackIndex { records, summary: fields, entries }| {
            fields.into_iter().for_each(|(name, value)| metadata[name] = value);
            (Some(records), entries)
        });
        Ok(Some(RowChange {
            row: CatalogRow { summary, records, metadata: format::storable(&metadata), entries, version },
            reserved,
        }))
    }

    /// Some stores give the name of an archival class to objects that can be read at once.
    async fn is_readable(&self, head: &ObjectHead) -> Result<bool, ObjectError> {
        if head.size == 0 {
            return Ok(false);
        }
        match self.store.read(head, 0..1).await {
            Err(ObjectError::Archived) => Ok(false),
            other => other.map(|_| true),
        }
    }

    async fn read_footer(
        &self,
        reader: &'static dyn FooterReader,
        head: &ObjectHead,
    ) -> Result<(PackIndex, Reservation), FooterError> {
        let read = async |range: Range<u64>| match range.is_empty() {
            true => Ok(Bytes::new()),
            false => self.store.read(head, range).await.map_err(FooterError::Unreadable),
        };
        let tail_start = head.size.saturating_sub(TAIL_BYTES);
        let tail = read(tail_start..head.size).await?;
        let place = format::locate(reader, head, &tail).map_err(FooterError::Rejected)?;
        let (footer, _downloaded) = match place.start.checked_sub(tail_start) {
            Some(start) => (tail.slice(start as usize..(place.end - tail_start) as usize), None),
            None => {
                let downloaded = self.footers.download(place.end - place.start).await;
                (read(place).await?, Some(downloaded))
            }
        };
        let head = head.clone();
        let reserved = self.footers.decode(footer.len() as u64).await;
        let decoded = tokio::task::spawn_blocking(move || {
            reader.decode(&head, &footer, &tail).map(|index| {
                let kept = index.keep(reserved);
                (index, kept)
            })
        });
        decoded
            .await
            .unwrap_or_else(|_| Err(PackRejection::corrupt("it cannot be decoded")))
            .map_err(FooterError::Rejected)
    }
}

fn missing(row: RowSummary, version: i64) -> CatalogRow {
    let summary = RowSummary { state: RowState::Missing, reason: String::new(), ..row };
    CatalogRow { summary, records: None, metadata: "{}".to_owned(), entries: Vec::new(), version }
}
