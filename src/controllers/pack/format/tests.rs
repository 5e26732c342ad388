#[path = "../../../../tests/operator/packs/samples.rs"]
mod samples;

use std::{collections::BTreeMap, sync::Arc};

use ::parquet::{
    data_type::ByteArray,
    file::{metadata::ColumnChunkMetaData, statistics::Statistics},
    schema::{parser::parse_message_type, types::SchemaDescriptor},
};
use proptest::{collection::vec, prelude::*, sample};
use serde_json::json;

use super::*;
use crate::simulate::seeded;

fn index(format: Format, bytes: &[u8], user_metadata: BTreeMap<String, String>) -> Result<PackIndex, PackRejection> {
    let head = ObjectHead {
        key: format!("a=b/{}.dmi-pack", samples::DMI_ID),
        size: bytes.len() as u64,
        user_metadata,
        ..ObjectHead::default()
    };
    let reader = reader(format).unwrap();
    let place = locate(reader, &head, bytes)?;
    reader.decode(&head, &bytes[place.start as usize..place.end as usize], bytes)
}

fn parquet_refusal(bytes: &[u8]) -> String {
    index(Format::Parquet, bytes, BTreeMap::new()).unwrap_err().to_string()
}

fn with_footer(footer: &[u8]) -> Vec<u8> {
    [b"PAR1", footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[test]
fn row_groups_give_adjoining_byte_ranges_and_their_bounds() {
    let index = index(Format::Parquet, &samples::parquet(&[&[3, -1, 2], &[9]]), BTreeMap::new()).unwrap();
    let [first, second] = &index.entries[..] else { panic!("{index:?}") };
    assert_eq!((index.records, first.records, first.byte_offset, second.byte_offset), (4, 3, 4, 4 + first.byte_length));
    assert_eq!(first.attributes, r#"{"n":{"max":3,"min":-1,"null_count":0}}"#);
    assert_eq!(index.summary["schema"], json!([{"name": "n", "type": "int64"}]));
}

#[test]
fn bounds_follow_the_logical_type_and_unsound_ones_are_left_out() {
    let int32 = |min, max| Statistics::int32(Some(min), Some(max), None, None, false);
    let int64 = |min, max| Statistics::int64(Some(min), Some(max), None, None, false);
    let bytes = |min: &[u8], max: &[u8], is_old| {
        Statistics::byte_array(Some(ByteArray::from(min)), Some(ByteArray::from(max)), None, None, is_old)
    };
    let fixed = |min: &[u8], max: &[u8]| {
        Statistics::fixed_len_byte_array(Some(min.to_vec().into()), Some(max.to_vec().into()), None, None, false)
    };
    let cut = match bytes(b"a", b"b", false) {
        Statistics::ByteArray(statistics) => Statistics::ByteArray(statistics.with_max_is_exact(false)),
        other => other,
    };
    let uuids = json!({"min": "00000000-0000-0000-0000-000000000000", "max": "abababab-abab-abab-abab-abababababab"});
    for (column, statistics, expected) in [
        ("int32 c (UINT_32)", int32(1, -1), json!({"min": 1, "max": u32::MAX})),
        ("int64 c (INTEGER(64,false))", int64(1, -1), json!({"min": 1, "max": u64::MAX})),
        ("int32 c (DECIMAL(9,2))", int32(-5, 1234), json!({"min": "-0.05", "max": "12.34"})),
        ("fixed_len_byte_array(2) c (DECIMAL(4,0))", fixed(&[0xff, 0], &[1, 0]), json!({"min": "-256", "max": "256"})),
        ("int32 c (UINT_32)", int32(3_000_000_000_u32.cast_signed(), 5), json!({})),
        ("int64 c (UINT_64)", int64(-1, 5), json!({})),
        ("int64 c", int64(2, 1), json!({})),
        ("fixed_len_byte_array(2) c (DECIMAL(4,0))", fixed(&[0, 1], &[0xff, 0]), json!({})),
        ("binary c (STRING)", bytes("é".as_bytes(), b"a", false), json!({})),
        ("double c", Statistics::double(Some(2.0), Some(1.0), None, None, false), json!({})),
        (
            "float c",
            Statistics::float(Some(0.1), Some(0.7), None, None, false),
            json!({"min": 0.10000000149011612, "max": 0.699999988079071}),
        ),
        ("int32 c (DATE)", int32(-1, 20_000), json!({"min": "1969-12-31", "max": "2024-10-04"})),
        ("int32 c (TIME(MILLIS,true))", int32(0, 3_600_001), json!({"min": "00:00:00.000", "max": "01:00:00.001"})),
        (
            "int64 c (TIMESTAMP(MICROS,true))",
            int64(-1, 0),
            json!({"min": "1969-12-31T23:59:59.999999Z", "max": "1970-01-01T00:00:00.000000Z"}),
        ),
        (
            "int64 c (TIMESTAMP(MILLIS,false))",
            int64(0, 1),
            json!({"min": "1970-01-01T00:00:00.000", "max": "1970-01-01T00:00:00.001"}),
        ),
        ("int64 c (TIMESTAMP(MILLIS,true))", int64(0, i64::MAX), json!({})),
        ("binary c (STRING)", bytes(b"a", "é".as_bytes(), false), json!({"min": "a", "max": "é"})),
        ("binary c (STRING)", cut, json!({"min": "a", "max": "b", "inexact": true})),
        ("binary c (STRING)", bytes(b"a", b"b", true), json!({})),
        ("binary c (STRING)", bytes(b"\0", b"b", false), json!({})),
        ("binary c", bytes(b"\0", b"\xff", false), json!({"min": "00", "max": "ff"})),
        ("fixed_len_byte_array(16) c (UUID)", fixed(&[0; 16], &[0xab; 16]), uuids),
        ("fixed_len_byte_array(2) c (FLOAT16)", fixed(&[0, 0xc0], &[0, 0x3e]), json!({"min": -2.0, "max": 1.5})),
        ("double c", Statistics::double(Some(1.0), Some(f64::NAN), None, Some(2), false), json!({"null_count": 2})),
    ] {
        let schema = SchemaDescriptor::new(Arc::new(
            parse_message_type(&format!("message m {{ required {column}; }}")).unwrap(),
        ));
        let chunk = ColumnChunkMetaData::builder(schema.column(0)).set_statistics(statistics).build().unwrap();
        assert_eq!(parquet_bounds::of(&chunk), expected, "{column}");
    }
}

#[test]
fn a_broken_parquet_file_is_rejected_with_its_reason() {
    let good = samples::parquet(&[&[1]]);
    let footer =
        locate(&parquet::ParquetReader, &ObjectHead { size: good.len() as u64, ..ObjectHead::default() }, &good)
            .unwrap();
    // A schema of 100,000 groups, each the only child of the one before.
    let nested =
        [&b"\x15\x02\x19\xfc\xa1\x8d\x06"[..], &b"\x35\x00\x18\x01g\x15\x02\x00".repeat(100_000), b"\x48\x01c\x00\x00"]
            .concat();
    let empty_row_groups = [&b"\x49\xfc\xc0\x84\x3d"[..], &[0; 1_000_001]].concat();
    for (bytes, expected) in [
        (Vec::new(), "Empty: "),
        (good[..good.len() - 1].to_vec(), "BadMagic: "),
        (b"PAR1\xff\xff\xff\x7fPAR1".to_vec(), "BadFooter: the footer is said to be longer"),
        ([b"PAR1", &good[footer.start as usize..]].concat(), "BadFooter: row group 0"),
        (with_footer(b""), "BadFooter: "),
        (with_footer(&nested), "BadFooter: the schema is nested"),
        (with_footer(b"\x29\x1c\x48\x01g\x15\xfe\xff\xff\xff\x0f\x00\x00"), "BadFooter: a group of the schema claims"),
        (with_footer(b"\x49\xfc\xff\xff\xff\xff\x07\x00"), "BadFooter: the footer is not valid"),
        (with_footer(b"\x28\x01x\x00"), "BadFooter: "),
        (with_footer(&[&b"\x1c"[..], &[0x1c; 1000]].concat()), "BadFooter: the footer is nested"),
        (with_footer(b"\x1b\xff\xff\xff\xff\xff\xff\xff\x7f\x11\x01"), "BadFooter: the footer is not valid"),
        (with_footer(&[0xfc; 1000]), "BadFooter: the footer is nested"),
        (with_footer(&empty_row_groups), "FooterTooLarge: "),
    ] {
        assert!(parquet_refusal(&bytes).starts_with(expected), "{expected}: {}", parquet_refusal(&bytes));
    }
    let huge =
        locate(&parquet::ParquetReader, &ObjectHead { size: 1 << 40, ..ObjectHead::default() }, b"\x01\0\0\x04PAR1");
    assert!(huge.unwrap_err().to_string().starts_with("FooterTooLarge"));
}

#[test]
fn a_field_of_an_unexpected_type_is_passed_over_wherever_it_stands() {
    // One column with one row. `more` stands in the column's metadata between its last required field, which has the id
    // 9, and its statistics, which state their id as `distance` from the field before them.
    let file = |more: &[u8], distance: u8| {
        let schema = b"\x15\x02\x19\x2c\x48\x01m\x15\x02\x00\x15\x02\x25\x00\x18\x01n\x00";
        let column = b"\x16\x02\x19\x1c\x19\x1c\x26\x00\x1c\x15\x02\x19\x15\x00\x19\x18\x01n\x15\x00\x16\x02\x16\x00\x16\x00\x26\x00";
        let statistics = b"\x58\x04\x07\0\0\0\x18\x04\x03\0\0\0\x00";
        // The id 15 is the length of a Bloom filter. One writer used it for a list before it had that meaning.
        let end = b"\x39\x1c\x15\x02\x00\x00\x00\x16\x00\x16\x02\x00\x00";
        with_footer(&[&schema[..], column, more, &[distance << 4 | 12], statistics, end].concat())
    };
    for (more, distance) in [
        (&b""[..], 3),
        (b"\x18\x02ab", 2),
        (b"\x11\x1c\x15\x02\x00", 1),
        (b"\x1b\x01\x81\x01k\x01", 2),
        (&[&b"\x2d"[..], &[7; 16]].concat()[..], 1),
    ] {
        let index = index(Format::Parquet, &file(more, distance), BTreeMap::new()).unwrap();
        let bounds: Value = serde_json::from_str(&index.entries[0].attributes).unwrap();
        assert_eq!((index.records, &bounds["n"]["min"], &bounds["n"]["max"]), (1, &json!(3), &json!(7)), "{more:?}");
    }
}

#[test]
fn a_dmi_pack_gives_its_tensors_in_json_that_any_catalog_takes() {
    let (bytes, user) = samples::dmi(|_| ());
    let index = index(Format::DmiPack, &bytes, user).unwrap();
    assert_eq!(
        Vec::from_iter(index.entries.iter().map(|entry| (entry.byte_offset, entry.byte_length))),
        [(64, 16), (128, 16)]
    );
    assert_eq!(serde_json::from_str::<Value>(&index.entries[0].attributes).unwrap()["note"], "a\u{fffd}b\\u0000");
}

#[test]
fn each_fault_of_a_dmi_pack_is_rejected() {
    let refusal = |(bytes, user): (Vec<u8>, _)| index(Format::DmiPack, &bytes, user).unwrap_err().to_string();
    for (pointer, value, words) in [
        ("/major_version", json!(2), "Unsupported"),
        ("/pack_id", json!("other"), "BadMetadata"),
        ("/records", json!([]), "BadMetadata"),
        ("/records/1/offset", json!(70), "overlaps"),
        ("/records/0/offset", json!(0), "outside"),
        ("/records/1/offset", json!(u64::MAX), "outside"),
        ("/records/1/offset", json!(180), "outside"),
        ("/records/1/metadata/capture_id", json!("first"), "repeats"),
        ("/records/0/codec", json!("zstd"), "codec"),
        ("/records/0/decoded_length", json!(17), "product"),
        ("/records/0/metadata/shape", json!([u64::MAX, 2]), "product"),
        ("/records/0/metadata/dtype", json!("quaternion"), "unknown"),
    ] {
        let refusal = refusal(samples::dmi(|footer| *footer.pointer_mut(pointer).unwrap() = value));
        assert!(refusal.contains(words), "{pointer}: {refusal}");
    }
    for (from_end, words) in [(64, "BadMagic"), (56, "Unsupported"), (44, "ending at the trailer"), (70, "BadChecksum")]
    {
        let (mut bytes, user) = samples::dmi(|_| ());
        *bytes.iter_mut().nth_back(from_end - 1).unwrap() ^= 2;
        assert!(refusal((bytes, user)).contains(words), "{words}");
    }
    for name in ["dmi-format", "dmi-pack-id", "dmi-record-count", "dmi-sha256"] {
        let (bytes, mut user) = samples::dmi(|_| ());
        user.insert(name.to_owned(), "0".to_owned());
        assert!(refusal((bytes, user)).contains(name));
    }
}

fn damage(mut bytes: Vec<u8>, edits: &[(sample::Index, u8, bool)]) -> Vec<u8> {
    for (place, byte, inserts) in edits {
        let place = place.index(bytes.len());
        if *inserts { bytes.insert(place, *byte) } else { bytes[place] = *byte }
    }
    bytes
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn no_damage_to_a_parquet_footer_panics_or_yields_a_range_outside_the_file(edits in vec(any::<(sample::Index, u8, bool)>(), 1..4)) {
        let good = samples::parquet(&[&[1, 2], &[3]]);
        let place = locate(&parquet::ParquetReader, &ObjectHead { size: good.len() as u64, ..ObjectHead::default() }, &good).unwrap();
        let (data, footer) = good[..place.end as usize].split_at(place.start as usize);
        let bytes = [data, &with_footer(&damage(footer.to_vec(), &edits))[4..]].concat();
        for entry in index(Format::Parquet, &bytes, BTreeMap::new()).into_iter().flat_map(|index| index.entries) {
            prop_assert!(entry.byte_offset + entry.byte_length <= place.start);
        }
    }

    #[test]
    fn no_damage_to_a_dmi_pack_panics_or_yields_a_range_outside_the_file(edits in vec(any::<(sample::Index, u8, bool)>(), 1..4), length in any::<u64>()) {
        let (bytes, user) = samples::dmi(|_| ());
        let forged = samples::dmi(|footer| footer["records"][1]["stored_length"] = length.into()).0;
        for bytes in [damage(bytes, &edits), forged] {
            for entry in index(Format::DmiPack, &bytes, user.clone()).into_iter().flat_map(|index| index.entries) {
                prop_assert!(entry.byte_offset + entry.byte_length <= 192);
            }
        }
    }
}

#[test]
fn a_summary_counts_towards_the_memory_that_a_waiting_row_takes() {
    let summary = Map::from_iter([("schema".to_owned(), json!(vec!["a column"; 10_000]))]);
    assert!(PackIndex { records: 0, summary, entries: Vec::new() }.row_bytes() > 100_000);
}
