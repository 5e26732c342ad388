//! Reads the footer of a Parquet file. Each row group becomes one entry, with its byte range and the bounds of each
//! column.

use std::ops::Range;

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};
use serde_json::{Map, Value, json};

use super::{
    FooterReader, PackEntry, PackIndex, PackRejection, RejectionKind, parquet_bounds, parquet_shape, storable,
};
use crate::{api::text, connect::s3::ObjectHead};

const MAGIC: &[u8; 4] = b"PAR1";
/// The footer's length, and the magic.
const TRAILER_BYTES: u64 = 8;

/// The reader for `format: Parquet`.
pub struct ParquetReader;

impl FooterReader for ParquetReader {
    fn locate(&self, head: &ObjectHead, tail: &[u8]) -> Result<Range<u64>, PackRejection> {
        if tail.ends_with(b"PARE") {
            return Err(PackRejection::new(RejectionKind::Unsupported, "its footer is encrypted"));
        }
        let length = tail.strip_suffix(MAGIC).and_then(<[u8]>::last_chunk);
        let length = length.ok_or_else(|| {
            PackRejection::new(RejectionKind::BadMagic, "it does not end with PAR1: it is cut short, or is not Parquet")
        })?;
        let end = head.size.saturating_sub(TRAILER_BYTES);
        let start = end.checked_sub(u32::from_le_bytes(*length).into()).filter(|start| *start >= MAGIC.len() as u64);
        Ok(start.ok_or_else(|| PackRejection::corrupt("the footer is said to be longer than the file"))?..end)
    }

    fn decode(&self, head: &ObjectHead, footer: &[u8], tail: &[u8]) -> Result<PackIndex, PackRejection> {
        let data_end = self.locate(head, tail)?.start;
        let footer = parquet_shape::check(footer)?;
        // The crate asserts some things about schemas and statistics that a file is free to break.
        let metadata = std::panic::catch_unwind(|| ParquetMetaDataReader::decode_metadata(&footer));
        let metadata = metadata
            .map_err(|_| PackRejection::corrupt("it cannot be decoded"))?
            .map_err(|error| PackRejection::corrupt(error.to_string()))?;

        let file = metadata.file_metadata();
        let columns = file.schema_descr().columns().iter();
        let schema: Vec<_> = columns
            .map(|column| json!({"name": column.path().string(), "type": parquet_bounds::type_name(column)}))
            .collect();
        let created_by = file.created_by().map(|writer| text::excerpt(writer, 256));
        let entries = metadata.row_groups().iter().enumerate().map(|(ordinal, group)| {
            entry(group, data_end).ok_or_else(|| {
                PackRejection::corrupt(format!(
                    "row group {ordinal} has a negative count, or lies outside the file's data"
                ))
            })
        });
        Ok(PackIndex {
            records: file
                .num_rows()
                .try_into()
                .map_err(|_| PackRejection::corrupt("it has a negative number of rows"))?,
            summary: Map::from_iter([
                ("schema".to_owned(), schema.into()),
                ("created_by".to_owned(), created_by.into()),
            ]),
            entries: entries.collect::<Result<_, _>>()?,
        })
    }
}

fn entry(group: &RowGroupMetaData, data_end: u64) -> Option<PackEntry> {
    let chunks: Vec<_> = group.columns().iter().map(chunk_range).collect::<Option<_>>()?;
    let filled = chunks.iter().filter(|chunk| !chunk.is_empty());
    let start = filled.clone().map(|chunk| chunk.start).min().unwrap_or(0);
    let end = Some(filled.map(|chunk| chunk.end).max().unwrap_or(0)).filter(|end| *end <= data_end)?;
    let mut bounds = Map::new();
    for chunk in group.columns() {
        // Where two columns have one path, the bounds of neither hold for it.
        bounds
            .entry(chunk.column_path().string())
            .and_modify(|taken| *taken = json!({}))
            .or_insert_with(|| parquet_bounds::of(chunk));
    }
    let attributes = storable(&Value::Object(bounds));
    Some(PackEntry {
        byte_offset: start,
        byte_length: end - start,
        records: group.num_rows().try_into().ok()?,
        attributes,
    })
}

/// Writers give 0 as the offset of a page that is not there.
fn chunk_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let pages = [chunk.dictionary_page_offset(), Some(chunk.data_page_offset())];
    let start = u64::try_from(pages.into_iter().flatten().filter(|offset| *offset != 0).min().unwrap_or(0)).ok()?;
    Some(start..start.checked_add(chunk.compressed_size().try_into().ok()?)?)
}
