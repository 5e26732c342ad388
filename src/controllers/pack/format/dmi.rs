//! The capture format of the ProjectDMX/DMI project: payloads, a JSON footer and a 64-byte trailer.

use std::{collections::HashSet, ops::Range};

use bytes::Buf;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{Entry, Fault, Index, Reader, Rejection, storable};
use crate::connect::s3::Head;

const HEADER_BYTES: u64 = 64;
const TRAILER_BYTES: usize = 64;
const MAX_RECORDS: usize = 1_000_000;
const MAX_METADATA_BYTES: usize = 1 << 20;

pub struct DmiPack;

struct Trailer {
    footer: Range<u64>,
    checksum: u32,
}

#[derive(Deserialize)]
struct Footer<'a> {
    format: String,
    major_version: u16,
    minor_version: u16,
    pack_id: String,
    created_at_ns: u64,
    #[serde(borrow)]
    records: Vec<Record<'a>>,
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
    offset: u64,
    stored_length: u64,
    decoded_length: u64,
    codec: String,
}

#[derive(Deserialize)]
struct Tensor {
    capture_id: String,
    dtype: String,
    shape: Vec<u64>,
}

impl Reader for DmiPack {
    fn locate(&self, head: &Head, tail: &[u8]) -> Result<Range<u64>, Rejection> {
        let trailer = trailer(head, tail)?;
        declared(head)?;
        Ok(trailer.footer)
    }

    fn decode(&self, head: &Head, footer: &[u8], tail: &[u8]) -> Result<Index, Rejection> {
        let (trailer, (id, count)) = (trailer(head, tail)?, declared(head)?);
        if crc32fast::hash(footer) != trailer.checksum {
            return Err(Rejection::new(Fault::BadChecksum, "the footer's CRC-32 is not the trailer's"));
        }
        let footer: Footer = serde_json::from_slice(footer).map_err(|error| Rejection::corrupt(error.to_string()))?;
        if (footer.format.as_str(), footer.major_version, footer.minor_version) != ("dmi-pack", 1, 0) {
            return Err(Rejection::new(Fault::Unsupported, "the footer is not that of dmi-pack 1.0"));
        }
        if (footer.pack_id.as_str(), footer.records.len()) != (id, count) {
            return Err(Rejection::new(
                Fault::BadMetadata,
                "the footer's id or record count is not that of the user metadata",
            ));
        }

        let (mut free, mut captures) = (HEADER_BYTES..trailer.footer.start, HashSet::new());
        let entries = footer.records.iter().enumerate().map(|(ordinal, record)| {
            entry(record, &mut free, &mut captures)
                .map_err(|problem| Rejection::corrupt(format!("record {ordinal}: {problem}")))
        });
        let entries = entries.collect::<Result<_, _>>()?;
        let summary = Map::from_iter([
            ("pack_id".to_owned(), id.into()),
            ("created_at_ns".to_owned(), footer.created_at_ns.into()),
        ]);
        Ok(Index { records: count as u64, summary, entries })
    }
}

fn trailer(head: &Head, tail: &[u8]) -> Result<Trailer, Rejection> {
    let fields = tail.last_chunk::<TRAILER_BYTES>().and_then(|trailer| trailer.strip_prefix(b"DMIFTR\0\0"));
    let mut fields = fields.ok_or_else(|| Rejection::new(Fault::BadMagic, "it does not end with a DMI trailer"))?;
    let (major, minor) = (fields.get_u16_le(), fields.get_u16_le());
    if (major, minor) != (1, 0) {
        return Err(Rejection::new(
            Fault::Unsupported,
            format!("its version is {major}.{minor}, and only 1.0 is read"),
        ));
    }
    let (start, length, checksum) = (fields.get_u64_le(), fields.get_u64_le(), fields.get_u32_le());
    let end = head.size.saturating_sub(TRAILER_BYTES as u64);
    if start < HEADER_BYTES || start.checked_add(length) != Some(end) {
        return Err(Rejection::corrupt(
            "the footer does not lie between the header and the trailer, ending at the trailer",
        ));
    }
    Ok(Trailer { footer: start..end, checksum })
}

/// The pack's id and record count, as its user metadata declares them.
fn declared(head: &Head) -> Result<(&str, usize), Rejection> {
    let stem = head.key.rsplit('/').next().map(|name| name.strip_suffix(".dmi-pack").unwrap_or(name));
    let field = |name: &str, wanted: &str, is_valid: &dyn Fn(&str) -> bool| {
        let value = head.user_metadata.get(name).map(String::as_str).filter(|value| is_valid(value));
        value.ok_or_else(|| Rejection::new(Fault::BadMetadata, format!("the user metadata {name} must be {wanted}")))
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
fn entry(record: &Record, free: &mut Range<u64>, captures: &mut HashSet<String>) -> Result<Entry, String> {
    let end =
        record.offset.checked_add(record.stored_length).filter(|end| record.offset >= free.start && *end <= free.end);
    free.start = end.ok_or("it overlaps another, is out of order, or lies outside the payloads")?;
    if record.codec != "none" {
        return Err(format!("its codec is {:?}, and only \"none\" is read", record.codec));
    }
    if record.metadata.get().len() > MAX_METADATA_BYTES {
        return Err("its metadata is larger than 1 MiB".to_owned());
    }
    let metadata: Value = serde_json::from_str(record.metadata.get()).map_err(|error| error.to_string())?;
    let tensor = Tensor::deserialize(&metadata).map_err(|error| format!("its metadata: {error}"))?;
    let width = width(&tensor.dtype).ok_or_else(|| format!("its dtype {:?} is unknown", tensor.dtype))?;
    let length = tensor.shape.iter().try_fold(width, |product, extent| product.checked_mul(*extent));
    if length != Some(record.stored_length) || length != Some(record.decoded_length) {
        return Err("its length is not the product of its shape and its dtype's width".to_owned());
    }
    if !captures.insert(tensor.capture_id) {
        return Err("its capture_id repeats".to_owned());
    }
    Ok(Entry {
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
