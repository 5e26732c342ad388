//! Makes packs. The unit tests of the formats use this file too.

use std::{collections::BTreeMap, sync::Arc};

use parquet::{data_type::Int64Type, file::writer::SerializedFileWriter, schema::parser::parse_message_type};
use serde_json::{Value, json};

/// A Parquet file with one column `n`, and a row group for each slice.
pub fn parquet(groups: &[&[i64]]) -> Vec<u8> {
    let schema = Arc::new(parse_message_type("message pack { required int64 n; }").unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    for values in groups {
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int64Type>().write_batch(values, None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

pub const DMI_ID: &str = "018f0000-0000-7000-8000-00000000000a";

/// A DMI pack of two tensors and its user metadata, after `edit` has changed its footer.
pub fn dmi(edit: impl FnOnce(&mut Value)) -> (Vec<u8>, BTreeMap<String, String>) {
    let record = |id: &str, offset: u64| {
        let metadata = json!({"capture_id": id, "dtype": "float16", "shape": [2, 4], "note": "a\0b\\u0000"});
        json!({"metadata": metadata, "offset": offset, "stored_length": 16, "decoded_length": 16, "codec": "none", "checksum": "0"})
    };
    let records = [record("first", 64), record("second", 128)];
    let mut footer = json!({"format": "dmi-pack", "major_version": 1, "minor_version": 0, "pack_id": DMI_ID, "created_at_ns": 7, "records": records});
    edit(&mut footer);
    let footer = footer.to_string();

    let mut pack = b"DMIPACK\0\x01\0\0\0\x40\0\0\0".to_vec();
    pack.resize(192, 0);
    pack.extend(footer.as_bytes());
    pack.extend(b"DMIFTR\0\0\x01\0\0\0");
    pack.extend([192, footer.len() as u64].into_iter().flat_map(u64::to_le_bytes));
    pack.extend(crc32fast::hash(footer.as_bytes()).to_le_bytes());
    pack.extend([0; 32]);
    let user = [
        ("dmi-format", "dmi-pack-v1"),
        ("dmi-pack-id", DMI_ID),
        ("dmi-record-count", "2"),
        ("dmi-sha256", &"0".repeat(64)),
    ];
    (pack, user.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect())
}
