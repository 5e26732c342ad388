//! Reads the capture format of the ProjectDMX/DMI project. A pack has a header, payloads, a JSON footer and a 64-byte
//! trailer. Each record of the footer becomes one entry.

use std::{collections::HashSet, ops::Range};

use bytes::Buf;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{FooterReader, PackEntry, PackIndex, PackRejection, RejectionKind, storable};
use crate::connect::s3::ObjectHead;

const HEADER_BYTES: u64 = 64;
const TRAILER_BYTES: usize = 64;
const MAX_RECORDS: usize = 1_000_000;
const MAX_METADATA_BYTES: usize = 1 << 20;

/// The reader for `format: DmiPack`.
pub struct DmiReader;

/// What the last 64 bytes of a pack say: where the footer is, and its CRC-32.
struct DmiTrailer {
    footer: Range<u64>,
    checksum: u32,
}

/// The JSON footer of a pack.
#[derive(Deserialize)]
struct DmiFooter<'a> {
    format: String,
    major_version: u16,
    minor_version: u16,
    pack_id: String,
    created_at_ns: u64,
    #[serde(borrow)]
    records: Vec<DmiRecord<'a>>,
}

/// One payload, as the footer describes it.
#[derive(Deserialize)]
struct DmiRecord<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
    offset: u64,
    stored_length: u64,
    decoded_length: u64,
    codec: String,
}

/// The fields of a record's metadata that are checked against its length.
#[derive(Deserialize)]
struct DmiTensor {
    capture_id: String,
    dtype: String,
    shape: Vec<u64>,
}

/// What is wrong with one record of a footer.
#[derive(Debug, thiserror::Error)]
enum DmiRecordError {
    #[error("it overlaps another, is out of order, or lies outside the payloads")]
    Misplaced,
    #[error("its codec is {0:?}, and only \"none\" is read")]
    UnknownCodec(String),
    #[error("its metadata is larger than 1 MiB")]
    MetadataTooLarge,
    #[error(transparent)]
    UnparsableMetadata(serde_json::Error),
    #[error("its metadata: {0}")]
    NotATensor(serde_json::Error),
    #[error("its dtype {0:?} is unknown")]
    UnknownDtype(String),
    #[error("its length is not the product of its shape and its dtype's width")]
    WrongLength,
    #[error("its capture_id repeats")]
    RepeatedId,
}

impl FooterReader for DmiReader {
    fn locate(&self, head: &ObjectHead, tail: &[u8]) -> Result<Range<u64>, PackRejection> {
        let trailer = trailer(head, tail)?;
        declared(head)?;
        Ok(trailer.footer)
    }

    fn decode(&self, head: &ObjectHead, footer: &[u8], tail: &[u8]) -> Result<PackIndex, PackRejection> {
        let trailer = trailer(head, tail)?;
        let (id, count) = declared(head)?;
        if crc32fast::hash(footer) != trailer.checksum {
            return Err(PackRejection::new(RejectionKind::BadChecksum, "the footer's CRC-32 is not the trailer's"));
        }
        let footer: DmiFooter =
            serde_json::from_slice(footer).map_err(|error| PackRejection::corrupt(error.to_string()))?;
        if (footer.format.as_str(), footer.major_version, footer.minor_version) != ("dmi-pack", 1, 0) {
            return Err(PackRejection::new(RejectionKind::Unsupported, "the footer is not that of dmi-pack 1.0"));
        }
        if (footer.pack_id.as_str(), footer.records.len()) != (id, count) {
            return Err(PackRejection::new(
                RejectionKind::BadMetadata,
                "the footer's id or record count is not that of the user metadata",
            ));
        }

        let mut free = HEADER_BYTES..trailer.footer.start;
        let mut captures = HashSet::new();
        let entries = footer.records.iter().enumerate().map(|(ordinal, record)| {
            entry(record, &mut free, &mut captures)
                .map_err(|problem| PackRejection::corrupt(format!("record {ordinal}: {problem}")))
        });
        let entries = entries.collect::<Result<_, _>>()?;
        let summary = Map::from_iter([
            ("pack_id".to_owned(), id.into()),
            ("created_at_ns".to_owned(), footer.created_at_ns.into()),
        ]);
        Ok(PackIndex { records: count as u64, summary, entries })
    }
}

fn trailer(head: &ObjectHead, tail: &[u8]) -> Result<DmiTrailer, PackRejection> {
    let fields = tail.last_chunk::<TRAILER_BYTES>().and_then(|trailer| trailer.strip_prefix(b"DMIFTR\0\0"));
    let mut fields =
        fields.ok_or_else(|| PackRejection::new(RejectionKind::BadMagic, "it does not end with a DMI trailer"))?;
    let major = fields.get_u16_le();
    let minor = fields.get_u16_le();
    if (major, minor) != (1, 0) {
        return Err(PackRejection::new(
            RejectionKind::Unsupported,
            format!("its version is {major}.{minor}, and only 1.0 is read"),
        ));
    }
    let start = fields.get_u64_le();
    let length = fields.get_u64_le();
    let checksum = fields.get_u32_le();
    let end = head.size.saturating_sub(TRAILER_BYTES as u64);
    if start < HEADER_BYTES || start.checked_add(length) != Some(end) {
        return Err(PackRejection::corrupt(
            "the footer does not lie between the header and the trailer, ending at the trailer",
        ));
    }
    Ok(DmiTrailer { footer: start..end, checksum })
}

/// The pack's id and record count, as its user metadata declares them.
fn declared(head: &ObjectHead) -> Result<(&str, usize), PackRejection> {
    let stem = head.key.rsplit('/').next().map(|name| name.strip_suffix(".dmi-pack").unwrap_or(name));
    let field = |name: &str, wanted: &str, is_valid: &dyn Fn(&str) -> bool| {
        let value = head.user_metadata.get(name).map(String::as_str).filter(|value| is_valid(value));
        value.ok_or_else(|| {
            PackRejection::new(RejectionKind::BadMetadata, format!("the user metadata {name} must be {wanted}"))
        })
    };
    field("dmi-format", "dmi-pack-v1", &|format| format == "dmi-pack-v1")?;
    field("dmi-sha256", "64 hex digits", &|hash| {
        hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
    })?;
    let count = field("dmi-record-count", "1 to 1,000,000", &|count| {
        count.parse().is_ok_and(|count| (1..=MAX_RECORDS).contains(&count))
    })?;
    Ok((field("dmi-pack-id", "the file's stem", &|id| Some(id) == stem)?, count.parse().unwrap_or_default()))
}

/// `free` is the part of the payload area that lies after the records so far.
fn entry(
    record: &DmiRecord,
    free: &mut Range<u64>,
    captures: &mut HashSet<String>,
) -> Result<PackEntry, DmiRecordError> {
    let end =
        record.offset.checked_add(record.stored_length).filter(|end| record.offset >= free.start && *end <= free.end);
    free.start = end.ok_or(DmiRecordError::Misplaced)?;
    if record.codec != "none" {
        return Err(DmiRecordError::UnknownCodec(record.codec.clone()));
    }
    if record.metadata.get().len() > MAX_METADATA_BYTES {
        return Err(DmiRecordError::MetadataTooLarge);
    }
    let metadata: Value = serde_json::from_str(record.metadata.get()).map_err(DmiRecordError::UnparsableMetadata)?;
    let tensor = DmiTensor::deserialize(&metadata).map_err(DmiRecordError::NotATensor)?;
    let width = width(&tensor.dtype).ok_or_else(|| DmiRecordError::UnknownDtype(tensor.dtype.clone()))?;
    let length = tensor.shape.iter().try_fold(width, |product, extent| product.checked_mul(*extent));
    if length != Some(record.stored_length) || length != Some(record.decoded_length) {
        return Err(DmiRecordError::WrongLength);
    }
    if !captures.insert(tensor.capture_id) {
        return Err(DmiRecordError::RepeatedId);
    }
    Ok(PackEntry {
        byte_offset: record.offset,
        byte_length: record.stored_length,
        records: 1,
        attributes: storable(&metadata),
    })
}

fn width(dtype: &str) -> Option<u64> {
    match dtype {
        "bool" | "int8" | "uint8" => Some(1),
        "int16" | "uint16" | "float16" | "bfloat16" => Some(2),
        "int32" | "uint32" | "float32" => Some(4),
        "int64" | "uint64" | "float64" | "complex64" => Some(8),
        "complex128" => Some(16),
        _ => dtype.starts_with("float8").then_some(1),
    }
}
