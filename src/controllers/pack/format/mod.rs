//! The pack formats. Each finds the footer at the end of a file, and decodes it into entries. The readers are pure, and
//! trust nothing in a file: any bytes give either an index or a rejection, in bounded memory.

mod budget;
mod dmi;
mod parquet;
mod parquet_bounds;
mod parquet_shape;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde_json::{Map, Value};

pub use self::budget::FooterBudget;
use crate::{
    api::{Format, text},
    connect::s3::ObjectHead,
};

const MAX_FOOTER_BYTES: u64 = 64 << 20;
/// How many times its own size a footer may take once it is decoded.
const EXPANSION: u64 = 32;

/// Reads a format whose index is in a footer.
pub trait FooterReader: Send + Sync {
    /// Where the footer lies in the object, given the object's last bytes.
    fn locate(&self, head: &ObjectHead, tail: &[u8]) -> Result<Range<u64>, PackRejection>;

    fn decode(&self, head: &ObjectHead, footer: &[u8], tail: &[u8]) -> Result<PackIndex, PackRejection>;
}

/// `None` for a format of which nothing is read.
pub fn reader(format: Format) -> Option<&'static dyn FooterReader> {
    match format {
        Format::Parquet => Some(&parquet::ParquetReader),
        Format::DmiPack => Some(&dmi::DmiReader),
        Format::Opaque => None,
    }
}

/// [`FooterReader::locate`], with the checks that all formats share.
pub fn locate(reader: &dyn FooterReader, head: &ObjectHead, tail: &[u8]) -> Result<Range<u64>, PackRejection> {
    if head.size == 0 {
        return Err(PackRejection::new(RejectionKind::Empty, "the object has no bytes"));
    }
    let place = reader.locate(head, tail)?;
    match place.end - place.start {
        ..=MAX_FOOTER_BYTES => Ok(place),
        bytes => Err(PackRejection::new(
            RejectionKind::FooterTooLarge,
            format!("the footer has {bytes} bytes, and the limit is 64 MiB"),
        )),
    }
}

/// What a pack's footer says about its contents.
#[derive(Debug)]
pub struct PackIndex {
    pub records: u64,
    /// For the pack's `metadata`.
    pub summary: Map<String, Value>,
    pub entries: Vec<PackEntry>,
}

impl PackIndex {
    /// The memory that its row takes while it waits to be written. A wide schema makes the summary large, even if
    /// there are no entries.
    fn row_bytes(&self) -> usize {
        let entries = self.entries.iter().map(|entry| size_of_val(entry) + entry.attributes.len());
        entries.chain(self.summary.values().map(|value| value.to_string().len())).sum()
    }
}

/// A byte range of a pack that can be read alone, such as a row group of Parquet.
#[derive(Clone, Debug)]
pub struct PackEntry {
    pub byte_offset: u64,
    pub byte_length: u64,
    pub records: u64,
    /// JSON.
    pub attributes: String,
}

/// The word with which a rejected row's `reason` begins. Catalogs store these names, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RejectionKind {
    Empty,
    BadMagic,
    BadChecksum,
    BadMetadata,
    BadFooter,
    FooterTooLarge,
    Unsupported,
}

/// Why a pack is not valid. Reading the same bytes again would not help, so a rejection is stored and not retried.
#[derive(Debug, thiserror::Error)]
#[error("{kind:?}: {problem}")]
pub struct PackRejection {
    kind: RejectionKind,
    problem: String,
}

impl PackRejection {
    fn new(kind: RejectionKind, problem: impl AsRef<str>) -> Self {
        Self { kind, problem: text::excerpt(problem.as_ref(), 300) }
    }

    /// `reason` is a rejection as the catalog has it.
    pub fn blames_user_metadata(reason: &str) -> bool {
        reason.starts_with(&format!("{:?}:", RejectionKind::BadMetadata))
    }

    /// Whether `reason` is one that only version 0.1.0 gave, to some footers that are now accepted.
    pub fn is_outdated(reason: &str) -> bool {
        ["BadFooter: a field of the footer has the wrong type", "BadFooter: the footer is not well-formed Thrift"]
            .contains(&reason)
    }

    pub fn corrupt(problem: impl AsRef<str>) -> Self {
        Self::new(RejectionKind::BadFooter, problem)
    }
}

/// JSON text that every catalog accepts: PostgreSQL's `jsonb` refuses U+0000, so that becomes U+FFFD.
pub fn storable(value: &Value) -> String {
    // Splitting at escaped backslashes leaves only real escapes in the pieces.
    value.to_string().split(r"\\").map(|piece| piece.replace(r"\u0000", "\u{fffd}")).collect::<Vec<_>>().join(r"\\")
}
