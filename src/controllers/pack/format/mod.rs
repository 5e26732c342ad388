//! Pack formats: from the end of a file to its entries. Pure, and wary: any bytes give an index or a rejection.

mod budget;
mod dmi;
mod parquet;
mod parquet_bounds;
mod parquet_shape;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde_json::{Map, Value};

pub use self::budget::{FooterBudget, Reserved};
use crate::{
    api::{Format, text},
    connect::s3::Head,
};

const MAX_FOOTER_BYTES: u64 = 64 << 20;
/// How many times its own size a footer may take once it is decoded.
const EXPANSION: u64 = 32;

/// A format whose index is in a footer.
pub trait Reader: Send + Sync {
    /// Where the footer lies in the object, given the object's last bytes.
    fn locate(&self, head: &Head, tail: &[u8]) -> Result<Range<u64>, Rejection>;

    fn decode(&self, head: &Head, footer: &[u8], tail: &[u8]) -> Result<Index, Rejection>;
}

/// `None` for a format of which nothing is read.
pub fn reader(format: Format) -> Option<&'static dyn Reader> {
    match format {
        Format::Parquet => Some(&parquet::Parquet),
        Format::DmiPack => Some(&dmi::DmiPack),
        Format::Opaque => None,
    }
}

/// [`Reader::locate`], with the checks that all formats share.
pub fn locate(reader: &dyn Reader, head: &Head, tail: &[u8]) -> Result<Range<u64>, Rejection> {
    if head.size == 0 {
        return Err(Rejection::new(Fault::Empty, "the object has no bytes"));
    }
    let place = reader.locate(head, tail)?;
    match place.end - place.start {
        ..=MAX_FOOTER_BYTES => Ok(place),
        bytes => {
            Err(Rejection::new(Fault::FooterTooLarge, format!("the footer has {bytes} bytes, and the limit is 64 MiB")))
        }
    }
}

#[derive(Debug)]
pub struct Index {
    pub records: u64,
    /// For the pack's `metadata`.
    pub summary: Map<String, Value>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub byte_offset: u64,
    pub byte_length: u64,
    pub records: u64,
    /// JSON.
    pub attributes: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Empty,
    BadMagic,
    BadChecksum,
    BadMetadata,
    BadFooter,
    FooterTooLarge,
    Unsupported,
}

/// Why no pass could index a pack.
#[derive(Debug, thiserror::Error)]
#[error("{fault:?}: {problem}")]
pub struct Rejection {
    fault: Fault,
    problem: String,
}

impl Rejection {
    fn new(fault: Fault, problem: impl AsRef<str>) -> Self {
        Self { fault, problem: text::excerpt(problem.as_ref(), 300) }
    }

    /// `reason` is a rejection as the catalog has it.
    pub fn blames_user_metadata(reason: &str) -> bool {
        reason.starts_with(&format!("{:?}:", Fault::BadMetadata))
    }

    pub fn corrupt(problem: impl AsRef<str>) -> Self {
        Self::new(Fault::BadFooter, problem)
    }
}

/// JSON text that every catalog takes: PostgreSQL's `jsonb` refuses U+0000, so that becomes U+FFFD.
pub fn storable(value: &Value) -> String {
    // Splitting at escaped backslashes leaves only real escapes in the pieces.
    value.to_string().split(r"\\").map(|piece| piece.replace(r"\u0000", "\u{fffd}")).collect::<Vec<_>>().join(r"\\")
}
