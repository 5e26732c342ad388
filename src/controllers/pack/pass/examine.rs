//! Looks at one object, and says what its row should be.

use std::ops::Range;

use bytes::Bytes;
use serde_json::json;

use super::{Candidate, FoundBy, Session, is_directory_marker};
use crate::{
    api::PackReason,
    connect::s3::{Head, Miss},
    controllers::pack::{
        Failure,
        catalog::{Known, Row, State},
        format::{self, Index, Reader, Rejection, Reserved},
    },
};

/// Most footers fit, which makes one GET enough.
const TAIL_BYTES: u64 = 64 << 10;
/// How often an object that is overwritten while it is read is read again.
const READS: usize = 3;
/// After so many requests in a row without an answer, the bucket itself is asked. If it is silent
/// too, waiting out a timeout for each remaining pack would only delay the next pass.
const MAX_SILENCES: usize = 64;

/// A row to write, and the share of the footer budget that its entries take up until then.
pub(super) struct Change {
    pub row: Row,
    pub reserved: Option<Reserved>,
}

enum NoIndex {
    Rejected(Rejection),
    Miss(Miss),
}

impl Session<'_> {
    /// A pack's own failure goes into the ledger. Only one that dooms the whole pass is returned.
    pub(super) async fn examine(&self, candidate: Candidate, version: i64) -> Result<Option<Change>, Failure> {
        let mut result = self.look(&candidate, version).await;
        for _ in 1..READS {
            if matches!(result, Err(Miss::Changed)) {
                result = self.look(&candidate, self.catalog.clock().await?).await;
            }
        }
        if matches!(result, Err(Miss::Gone))
            && candidate.found_by == FoundBy::Notification
            && !self.store.has_bucket().await.unwrap_or(false)
        {
            result = Err(Miss::Refused(Failure::new(
                PackReason::HeadFailed,
                "HEAD says 404, and so does the bucket itself",
            )));
        }
        let silences = self.ledger.silences(matches!(result, Err(Miss::Silent(_))));
        let failure = match result {
            Ok(change) => return Ok(change),
            Err(Miss::Gone) => {
                let row =
                    candidate.row.filter(|row| candidate.found_by != FoundBy::Listing && row.state != State::Missing);
                return Ok(row.map(|row| Change { row: missing(row, version), reserved: None }));
            }
            Err(Miss::Changed) => {
                Failure::new(PackReason::IndexFailed, "it was overwritten each time that it was read")
            }
            Err(Miss::Archived) => Failure::new(PackReason::HeadFailed, "HEAD says that it is archived"),
            Err(Miss::Refused(failure) | Miss::Silent(failure)) => failure,
        };
        self.ledger.failed(&candidate.key, &failure);
        let is_store_down =
            silences > 0 && silences.is_multiple_of(MAX_SILENCES) && self.store.has_bucket().await.is_none();
        if is_store_down { Err(failure) } else { Ok(None) }
    }

    async fn look(&self, candidate: &Candidate, version: i64) -> Result<Option<Change>, Miss> {
        let (head, format) = (self.store.head(&candidate.key).await?, self.spec.format);
        if is_directory_marker(&head.key, head.size) {
            return Err(Miss::Gone);
        }
        if let Some(row) =
            candidate.row.as_ref().filter(|row| row.is_settled_for(head.etag(), head.size, head.last_modified, format))
        {
            self.ledger.stands(&row.key, row.state, &row.reason);
            return Ok(None);
        }
        let read = match format::reader(format) {
            Some(reader) => {
                self.read_footer(reader, &head).await.map(|(index, reserved)| (Some(index), Some(reserved)))
            }
            None => Ok((None, None)),
        };
        let (state, reason, (index, reserved)) = match read {
            Ok(read) => (State::Indexed, String::new(), read),
            Err(NoIndex::Rejected(rejection)) => (State::Rejected, rejection.to_string(), (None, None)),
            Err(NoIndex::Miss(Miss::Archived)) => (State::Archived, String::new(), (None, None)),
            Err(NoIndex::Miss(miss)) => return Err(miss),
        };
        let known = Known {
            key: head.key.clone(),
            etag: head.etag().to_owned(),
            size: head.size,
            last_modified: head.last_modified,
            state,
            reason,
            format: format.as_str().to_owned(),
        };
        if candidate.row.as_ref() == Some(&known) {
            return Ok(None);
        }
        let mut metadata = json!({"user": head.user_metadata});
        let (records, entries) = index.map_or((None, Vec::new()), |Index { records, summary, entries }| {
            summary.into_iter().for_each(|(name, value)| metadata[name] = value);
            (Some(records), entries)
        });
        Ok(Some(Change {
            row: Row { known, records, metadata: format::storable(&metadata), entries, version },
            reserved,
        }))
    }

    async fn read_footer(&self, reader: &'static dyn Reader, head: &Head) -> Result<(Index, Reserved), NoIndex> {
        let read = async |range: Range<u64>| match range.is_empty() {
            true => Ok(Bytes::new()),
            false => self.store.read(head, range).await.map_err(NoIndex::Miss),
        };
        let tail_start = head.size.saturating_sub(TAIL_BYTES);
        let tail = read(tail_start..head.size).await?;
        let place = format::locate(reader, head, &tail).map_err(NoIndex::Rejected)?;
        let (footer, _downloaded) = match place.start.checked_sub(tail_start) {
            Some(start) => (tail.slice(start as usize..(place.end - tail_start) as usize), None),
            None => {
                let downloaded = self.footers.download(place.end - place.start).await;
                (read(place).await?, Some(downloaded))
            }
        };
        let (head, reserved) = (head.clone(), self.footers.decode(footer.len() as u64).await);
        let decoded = tokio::task::spawn_blocking(move || {
            reader.decode(&head, &footer, &tail).map(|index| {
                let kept = index.keep(reserved);
                (index, kept)
            })
        });
        decoded.await.unwrap_or_else(|_| Err(Rejection::corrupt("it cannot be decoded"))).map_err(NoIndex::Rejected)
    }
}

fn missing(row: Known, version: i64) -> Row {
    let known = Known { state: State::Missing, reason: String::new(), ..row };
    Row { known, records: None, metadata: "{}".to_owned(), entries: Vec::new(), version }
}
